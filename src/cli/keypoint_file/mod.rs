//! One object's keypoints on one photo, from a label file in any format.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow, bail};

use crate::annotations::{Annotations, Category, Format, LabelFile, Object};
use crate::scene::{Point, Rect};

/// A file this short is quicker to parse again than it is worth keeping.
const SHORT_FILE_BYTES: u64 = 16 * 1024;
/// A message lists at most this many of a photo's objects.
const MOST_LISTED: usize = 20;

/// The keypoints of one object that are labelled.
#[derive(Clone, Debug, Default)]
pub struct Keypoints {
    pub points: Vec<Point>,
    /// One for each point, or none if the file has no names.
    pub names: Vec<String>,
    pub bbox: Option<Rect>,
    /// The width and height on which they were labelled, if the file says.
    pub labelled_size: Option<[u32; 2]>,
    pub category: Category,
    /// Each point's index among the category's keypoints.
    pub slots: Vec<usize>,
}

/// A parsed file, or the reason why it cannot be read.
type Opened = OnceLock<Result<Arc<LabelFile>, String>>;

/// Opens label files. A long file may serve many photos, so it is parsed only once, however its
/// path is spelled, and even if it is damaged.
#[derive(Default)]
pub struct KeypointReader(Mutex<HashMap<PathBuf, Arc<Opened>>>);

impl KeypointReader {
    /// The keypoints of `photo`. `object` picks one where it has several.
    pub fn read(&self, path: &Path, photo: &Path, object: Option<&str>) -> Result<Keypoints> {
        let file = self.open(path)?;
        Keypoints::of(&file, photo, object).map_err(|cause| {
            anyhow!(
                "cannot read keypoints from {} for {}: {cause}",
                path.display(),
                photo.display()
            )
        })
    }

    pub fn open(&self, path: &Path) -> Result<Arc<LabelFile>> {
        let opened = if path.metadata().is_ok_and(|it| it.is_file() && it.len() < SHORT_FILE_BYTES)
        {
            Arc::default()
        } else {
            let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            known.entry(real_path).or_default().clone()
        };
        let open = || LabelFile::open(path).map(Arc::new).map_err(|error| error.to_string());
        opened.get_or_init(open).clone().map_err(|message| anyhow!(message))
    }
}

impl Keypoints {
    fn of(file: &LabelFile, photo: &Path, wanted: Option<&str>) -> Result<Self> {
        let labels = file.annotations_of(photo)?;
        let object = choose(&labels, wanted)?;
        for problem in &labels.problems {
            tracing::warn!("left out of {problem}");
        }
        let category = labels.categories[object.category].clone();
        let labelled = object.labels().into_iter().enumerate();
        let (slots, points): (Vec<usize>, Vec<Point>) =
            labelled.filter_map(|(slot, point)| Some((slot, point?))).unzip();
        // Where some are absent, an index as a name shows which keypoint each of the rest is.
        let is_named = category.has_names() || points.len() < category.keypoints.len();
        let all_names = category.names_or_indices();
        let names = slots.iter().filter(|_| is_named).map(|&slot| all_names[slot].clone());
        // Our own list has a box only if the user wants that crop.
        let is_list = labels.format == Some(Format::JsonList);
        Ok(Self {
            points,
            names: names.collect(),
            bbox: if is_list { object.bbox } else { object.crop() },
            labelled_size: labels.photos[0].size,
            category,
            slots,
        })
    }
}

/// An object is known by its id or its track or, if it has neither, by its place from 1.
fn choose<'a>(labels: &'a Annotations, wanted: Option<&str>) -> Result<&'a Object> {
    let labelled = labels.photos[0].objects.iter().filter(|object| !object.points().is_empty());
    let with_id = |(place, object): (usize, &'a Object)| {
        let id = object.id.as_ref().or(object.track.as_ref());
        (id.cloned().unwrap_or_else(|| place.to_string()), object)
    };
    let objects = Vec::from_iter((1..).zip(labelled).map(with_id));
    let is_wanted = |(id, object): &&(String, &Object)| {
        wanted.is_none_or(|wanted| id == wanted || object.track.as_deref() == Some(wanted))
    };
    match (&Vec::from_iter(objects.iter().filter(is_wanted))[..], labels.problems.first()) {
        ([(_, object)], _) => Ok(object),
        ([], Some(problem)) => bail!("{}", problem.message),
        _ if objects.is_empty() => bail!("it has no labelled keypoints on this photo"),
        _ => {
            let ids = objects.iter().take(MOST_LISTED).map(|(id, _)| format!("{id:.40}"));
            bail!(
                "the objects on this photo have the ids {}; keep one, or choose it with --source-object or --target-object",
                Vec::from_iter(ids).join(", ")
            )
        }
    }
}
