//! Annotated photos. There is one file for each format, and all give the same [`Dataset`].

pub(crate) mod coco;
mod mat;
mod pascal_voc;
mod pf_pascal;
mod reader;
mod spair;
mod validation;
mod willow;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::reader::Reader;
pub use self::validation::VALIDATION_SHARE;
use crate::scene::{self, Limits, Photo, Point, Rect};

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
    pub labelled_size: Option<[f32; 2]>,
    /// The file that describes it.
    pub annotation: PathBuf,
    pub category: String,
    /// Keypoints by label. A label means the same part on every object of a category.
    pub keypoints: BTreeMap<u32, Point>,
    pub crop: Crop,
    pub split: Split,
}

/// What the dataset's protocol shows the model.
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

    /// Whether the photo decodes, and the annotation fits it.
    fn check(&self) -> Result<()> {
        ensure!(
            self.keypoints.len() >= LEAST_SHARED,
            "an object has {} keypoints, and a pair needs {LEAST_SHARED}",
            self.keypoints.len()
        );
        self.with_photo(|photo| {
            photo.check_labelled_size(self.labelled_size)?;
            let crop = scene::checked_crop(
                photo.bounds(),
                &self.points(),
                self.crop.bbox(photo.bounds()),
                &Limits::default(),
            )?;
            photo.crop(crop, [1, 1])?;
            Ok(())
        })
    }
}

/// Something that was left out, and why.
#[derive(Clone, Debug)]
pub struct Problem {
    pub file: PathBuf,
    pub message: String,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(
            &format!("{}: {}", self.file.display(), self.message).replace(char::is_control, " "),
        )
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
}

type Format = (&'static str, fn(&Path) -> bool, fn(&Path, &mut Reader) -> Result<()>);

const FORMATS: [Format; 5] = [
    ("SPair-71k", spair::recognises, spair::read),
    ("Pascal VOC", pascal_voc::recognises, pascal_voc::read),
    ("PF-PASCAL", pf_pascal::recognises, pf_pascal::read),
    ("Willow", willow::recognises, willow::read),
    ("COCO", coco::recognises, coco::read),
];

impl Dataset {
    /// Reads the annotations at `path`, in whichever layout they are, without opening any photo.
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(path.exists(), "{} does not exist", path.display());
        let Some((format, _, read)) =
            FORMATS.into_iter().find(|(_, recognises, _)| recognises(path))
        else {
            bail!(
                "{} is not a known dataset; name the top folder of Willow, PF-PASCAL, SPair-71k or Pascal VOC, or a COCO keypoints .json file or its folder",
                path.display()
            );
        };
        let mut reader = Reader::default();
        read(path, &mut reader)
            .with_context(|| format!("cannot read {} as {format}", path.display()))?;
        let Reader { objects, listed_pairs, problems } = reader;
        Ok(Self { format, path: path.to_owned(), objects, listed_pairs, problems })
    }

    /// Keeps the objects that `wanted` picks, and the listed pairs among them.
    pub fn retain(&mut self, mut wanted: impl FnMut(&Object) -> bool) {
        let mut kept = 0;
        let mut places = Vec::new();
        self.objects.retain(|object| {
            let keep = wanted(object);
            places.push(keep.then_some(kept));
            kept += usize::from(keep);
            keep
        });
        self.listed_pairs =
            self.listed_pairs.iter().filter_map(|&[a, b]| Some([places[a]?, places[b]?])).collect();
    }

    /// Opens every photo, and moves the objects that cannot be used to `problems`.
    pub fn check(&mut self) {
        let results: Vec<_> = self.objects.par_iter().map(Object::check).collect();
        let (mut results, mut problems) = (results.into_iter(), Vec::new());
        self.retain(|object| match results.next() {
            Some(Err(error)) => {
                problems.push(Problem {
                    file: object.annotation.clone(),
                    message: format!("{error:#}"),
                });
                false
            }
            _ => true,
        });
        self.problems.append(&mut problems);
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
