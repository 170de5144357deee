//! Keypoint files as users have them: a JSON list, a table, LabelMe or COCO.

mod coco;
mod labelme;
mod list;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub use self::table::{SEPARATORS, rows};
use crate::files;
use crate::scene::{Point, Rect};
use crate::train::dataset::coco::Category;

/// One object's keypoints.
#[derive(Clone, Debug, Default)]
pub struct Keypoints {
    pub points: Vec<Point>,
    /// One for each point, or none.
    pub names: Vec<String>,
    pub bbox: Option<Rect>,
    /// The width and height on which they were labelled, where the file says.
    pub labelled_size: Option<[f32; 2]>,
    /// From COCO: the category, and each point's place in its list of keypoints.
    pub category: Option<(Category, Vec<usize>)>,
}

pub enum KeypointFile {
    Plain(Keypoints),
    LabelMe(labelme::File),
    Coco(coco::Index),
}

/// Reads files, and each COCO file only once, as it serves many photos.
#[derive(Default)]
pub struct KeypointReader(Mutex<HashMap<PathBuf, Arc<KeypointFile>>>);

impl KeypointReader {
    /// The keypoints of `photo`. `object` picks one where it has several.
    pub fn read(&self, path: &Path, photo: &Path, object: Option<&str>) -> Result<Keypoints> {
        let read = || self.open(path)?.keypoints(path, photo, object);
        read().with_context(|| {
            format!("cannot read keypoints from {} for {}", path.display(), photo.display())
        })
    }

    fn open(&self, path: &Path) -> Result<Arc<KeypointFile>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = known.get(path) {
            return Ok(file.clone());
        }
        let file = Arc::new(KeypointFile::parse(&files::read_text(path)?)?);
        if matches!(*file, KeypointFile::Coco(_)) {
            known.insert(path.to_owned(), file.clone());
        }
        Ok(file)
    }
}

impl KeypointFile {
    pub fn parse(text: &str) -> Result<Self> {
        if !text.lines().any(opens_json) {
            return table::parse(text).map(Self::Plain);
        }
        let value: Value = serde_json::from_str(text).context("it is not valid JSON")?;
        Ok(if value.get("annotations").is_some() {
            Self::Coco(coco::Index::new(value).context("it is not a COCO keypoints file")?)
        } else if value.get("shapes").is_some() {
            Self::LabelMe(
                serde_path_to_error::deserialize(value).context("it is not a LabelMe file")?,
            )
        } else {
            Self::Plain(list::parse(&value)?)
        })
    }

    /// `file` is where this was read from.
    pub fn keypoints(&self, file: &Path, photo: &Path, object: Option<&str>) -> Result<Keypoints> {
        match self {
            Self::Plain(keypoints) => {
                ensure!(object.is_none(), "it holds one object, with no id to choose by");
                Ok(keypoints.clone())
            }
            Self::LabelMe(shapes) => choose(shapes.objects()?, object),
            Self::Coco(index) => choose(index.objects(file, photo)?, object),
        }
    }
}

/// A title such as `[draft]` does not.
fn opens_json(line: &str) -> bool {
    let line = line.trim();
    let inside = line.trim_start_matches(['[', ' ']);
    line.starts_with('{')
        || (line.starts_with('[')
            && (inside.is_empty()
                || inside == "]"
                || inside.starts_with(['{', '"'])
                || (inside.starts_with(|c: char| c.is_ascii_digit() || c == '-')
                    && inside.contains(','))))
}

fn choose(mut objects: Vec<(String, Keypoints)>, wanted: Option<&str>) -> Result<Keypoints> {
    let ids = Vec::from_iter(objects.iter().take(20).map(|(id, _)| id.escape_debug().to_string()))
        .join(", ");
    ensure!(!objects.is_empty(), "it has no labelled keypoints on this photo");
    objects.retain(|(id, _)| wanted.is_none_or(|wanted| id == wanted));
    match <[_; 1]>::try_from(objects) {
        Ok([(_, keypoints)]) => Ok(keypoints),
        Err(_) => bail!(
            "the objects on this photo have the ids {ids}; keep one, or choose it with --source-object or --target-object"
        ),
    }
}
