//! The objects to train on and to score: a user's labels, or a benchmark in its own layout.

mod check;
mod labelled;
mod mat;
mod pascal_voc;
mod pf_pascal;
mod reader;
mod spair;
mod validation;
mod willow;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use self::reader::Reader;
pub use self::validation::VALIDATION_SHARE;
use crate::annotations::{Format, LabelFile, Problem};
use crate::scene::{Limits, Photo, Point, Rect};

/// Objects that share fewer labels than this make no pair.
pub const LEAST_SHARED: usize = 3;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Train,
    Validation,
    Test,
}

/// One annotated object on one photo.
#[derive(Clone, Debug)]
pub struct Object {
    pub photo: PathBuf,
    /// The width and height on which it was labelled, where the annotation says.
    pub labelled_size: Option<[u32; 2]>,
    /// The file that describes it.
    pub annotation: PathBuf,
    pub category: String,
    /// Keypoints by label. A label means the same part on every object of a category.
    pub keypoints: BTreeMap<u32, Point>,
    pub crop: Crop,
    pub split: Split,
}

/// The part of the photo that the model is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crop {
    WholePhoto,
    Box(Rect),
    AroundKeypoints,
}

impl Crop {
    /// The `bbox` that a request for this crop would carry.
    pub fn bbox(self, bounds: Rect) -> Option<Rect> {
        match self {
            Self::WholePhoto => Some(bounds),
            Self::Box(bbox) => Some(bbox),
            Self::AroundKeypoints => None,
        }
    }
}

impl Object {
    pub fn points(&self) -> Vec<Point> {
        self.keypoints.values().copied().collect()
    }

    /// Compares names in any letter case.
    pub fn is_category(&self, name: &str) -> bool {
        self.category.to_lowercase() == name.to_lowercase()
    }

    pub fn shared_labels(&self, other: &Self) -> Vec<u32> {
        self.keypoints.keys().copied().filter(|label| other.keypoints.contains_key(label)).collect()
    }

    /// Runs `task` on the object's photo. Errors name the file.
    pub fn with_photo<T>(&self, task: impl FnOnce(&Photo) -> Result<T>) -> Result<T> {
        let run = || task(&Photo::read(&self.photo, &Limits::default())?);
        run().with_context(|| self.photo.display().to_string())
    }
}

#[derive(Clone, Debug)]
pub struct Dataset {
    pub format: &'static str,
    pub path: PathBuf,
    pub objects: Vec<Object>,
    /// Pairs of indices into `objects`, where the dataset prescribes which to evaluate.
    pub listed_pairs: Vec<[usize; 2]>,
    pub problems: Vec<Problem>,
    /// The name of each label that has one.
    pub label_names: BTreeMap<u32, String>,
}

/// A benchmark's way of laying out its folders.
struct Layout {
    name: &'static str,
    recognises: fn(&Path) -> bool,
    read: fn(&Path, &mut Reader) -> Result<()>,
}

const BENCHMARKS: [Layout; 4] = [
    Layout { name: "SPair-71k", recognises: spair::recognises, read: spair::read },
    Layout { name: "Pascal VOC", recognises: pascal_voc::recognises, read: pascal_voc::read },
    Layout { name: "PF-PASCAL", recognises: pf_pascal::recognises, read: pf_pascal::read },
    Layout { name: "Willow", recognises: willow::recognises, read: willow::read },
];

impl Dataset {
    /// Reads the labels at `path`, in whichever layout or format they are. No photo is decoded.
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(path.exists(), "{} does not exist", path.display());
        let mut reader = Reader::default();
        let format = match BENCHMARKS.iter().find(|layout| (layout.recognises)(path)) {
            Some(Layout { name, read, .. }) => {
                read(path, &mut reader)
                    .with_context(|| format!("cannot read {} as {name}", path.display()))?;
                name
            }
            None => {
                let labels = open_labels(path)?.annotations();
                let name = labels.format.map_or("labels", Format::title);
                labelled::add_objects(labels, &mut reader);
                name
            }
        };
        let Reader { objects, listed_pairs, problems, label_names } = reader;
        Ok(Self { format, path: path.to_owned(), objects, listed_pairs, problems, label_names })
    }

    /// Keeps the objects that `wanted` picks, and the listed pairs among them.
    pub fn retain(&mut self, mut wanted: impl FnMut(&Object) -> bool) {
        let mut kept = 0;
        let mut new_indices = Vec::new();
        self.objects.retain(|object| {
            let keep = wanted(object);
            new_indices.push(keep.then_some(kept));
            kept += usize::from(keep);
            keep
        });
        self.listed_pairs = self
            .listed_pairs
            .iter()
            .filter_map(|&[a, b]| Some([new_indices[a]?, new_indices[b]?]))
            .collect();
    }

    pub fn warn_of_problems(&self) {
        if let Some(first) = self.problems.first() {
            tracing::warn!(
                "left out {} objects (`edsgm-train inspect` lists them), first {first}",
                self.problems.len()
            );
        }
    }

    /// The indices of each category's objects.
    pub fn categories(&self) -> BTreeMap<&str, Vec<usize>> {
        let mut categories = BTreeMap::<_, Vec<_>>::new();
        for (index, object) in self.objects.iter().enumerate() {
            categories.entry(object.category.as_str()).or_default().push(index);
        }
        categories
    }
}

fn open_labels(path: &Path) -> Result<LabelFile> {
    LabelFile::open(path).map_err(|error| match path.is_dir() {
        true => anyhow!(
            "{error}. It is not a known dataset either; name a label file, a project's folder, or the top folder of Willow, PF-PASCAL, SPair-71k or Pascal VOC"
        ),
        false => error.into(),
    })
}
