//! Photos and their keypoints, from the files that a command names.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::ModelFlags;
use super::folder_run::Key;
use crate::Error;
use crate::annotations::LabelFile;
use crate::annotations::reading::check_size;
use crate::cli::keypoint_file::{KeypointReader, Keypoints};
use crate::draw::Panel;
use crate::frontend::with_advice;
use crate::matching::{MatchOptions, Matcher, Matching, Pair};
use crate::scene::{Limits, Part, Photo, Point, Rect, Scene};
use crate::store::{Runtime, SavedModel};

pub const DRAWING_HEIGHT: u32 = 512;

/// The model's settings, and the label files that have been opened.
pub struct Inputs {
    saved: SavedModel,
    runtime: Runtime,
    limits: Limits,
    keypoints: KeypointReader,
}

/// The files of a pair's source or target, or of one photo in a set.
#[derive(Clone, Copy)]
pub struct SideFiles<'a> {
    pub image: &'a Path,
    pub keypoints: &'a Path,
    /// The id of the object to use, if the photo has several.
    pub object: Option<&'a str>,
    /// A box that the user gave, which is used in place of the keypoint file's.
    pub bbox: Option<Rect>,
}

/// A pair as it was read from its files.
pub struct LoadedPair {
    pub scenes: Pair,
    pub source: Keypoints,
    pub target: Keypoints,
}

/// What the server would answer, and the names of the keypoints if the files give them.
#[derive(Serialize)]
pub struct Answer<'a> {
    #[serde(flatten)]
    matching: Matching,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    source_names: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    target_names: &'a [String],
}

impl LoadedPair {
    pub fn answer(&self, matching: Matching) -> Answer<'_> {
        Answer { matching, source_names: &self.source.names, target_names: &self.target.names }
    }
}

impl SideFiles<'_> {
    fn is_in_keypoint_file(&self, error: &Error) -> bool {
        match error {
            Error::Input { part: Part::Keypoints | Part::Keypoint(_), .. } => true,
            Error::Input { part: Part::Bbox, .. } => self.bbox.is_none(),
            _ => false,
        }
    }
}

impl Inputs {
    pub fn new(ModelFlags { model, runtime, limits }: &ModelFlags) -> Result<Self> {
        Ok(Self {
            saved: SavedModel::open(model)?,
            runtime: runtime.runtime(),
            limits: limits.limits(),
            keypoints: KeypointReader::default(),
        })
    }

    pub fn matcher(&self) -> Result<Matcher> {
        Ok(Matcher::new(&self.saved, &self.runtime)?)
    }

    /// Stands for everything about the model that decides its results. A model that is trained again
    /// keeps its name, so the weights count too.
    pub fn model_key(&self, matcher: &Matcher) -> Result<Key> {
        let settings = serde_json::to_vec(&(matcher.info(), &self.saved.config))?;
        let weights = safetensors::serialize(&self.saved.tensors, None)?;
        Ok(Key::new([env!("CARGO_PKG_VERSION").as_bytes(), &settings, &weights]))
    }

    /// Runs `task` on the photo at `path`. Errors name the file.
    pub fn with_photo<T>(&self, path: &Path, task: impl FnOnce(&Photo) -> Result<T>) -> Result<T> {
        let run = || task(&Photo::read(path, &self.limits)?);
        run().map_err(|error| {
            error.downcast::<Error>().map_or_else(|other| other, |error| blame(path, &error))
        })
    }

    pub fn side(&self, files: SideFiles) -> Result<(Scene, Keypoints)> {
        self.framed(files, |photo, points, bbox| {
            Scene::new(photo, points, bbox, self.saved.config.image_size, &self.limits)
        })
    }

    pub fn pair(
        &self,
        source: SideFiles,
        target: SideFiles,
        options: MatchOptions,
    ) -> Result<LoadedPair> {
        let (source, target) = rayon::join(|| self.side(source), || self.side(target));
        let (source_scene, source) = source?;
        let (target_scene, target) = target?;
        let scenes = Pair { source: source_scene, target: target_scene, options };
        Ok(LoadedPair { scenes, source, target })
    }

    /// Reads a photo and its keypoints, and crops it by `frame`. Errors name the file at fault.
    pub fn framed<T>(
        &self,
        files: SideFiles,
        frame: impl FnOnce(&Photo, &[Point], Option<Rect>) -> crate::Result<T>,
    ) -> Result<(T, Keypoints)> {
        self.with_photo(files.image, |photo| {
            let keypoints = self.keypoints.read(files.keypoints, files.image, files.object)?;
            check_size(keypoints.labelled_size, photo)?;
            let bbox = files.bbox.or(keypoints.bbox);
            match frame(photo, &keypoints.points, bbox) {
                Ok(scene) => Ok((scene, keypoints)),
                Err(error) if files.is_in_keypoint_file(&error) => {
                    Err(blame(files.keypoints, &error).context(files.image.display().to_string()))
                }
                Err(error) => Err(blame(files.image, &error)),
            }
        })
    }

    pub fn label_file(&self, path: &Path) -> Result<Arc<LabelFile>> {
        self.keypoints.open(path)
    }

    /// The whole photo with its keypoints, for a drawing.
    pub fn panel(
        &self,
        image: &Path,
        Keypoints { points, names, .. }: &Keypoints,
    ) -> Result<Panel> {
        self.with_photo(image, |photo| {
            Ok(Panel {
                names: names.clone(),
                ..Panel::new(photo, photo.bounds(), points, DRAWING_HEIGHT)?
            })
        })
    }
}

/// The error after the name of the file and the part at fault.
pub fn blame(file: &Path, error: &Error) -> anyhow::Error {
    if let Error::Io { .. } = error {
        return anyhow!("{error}");
    }
    let part =
        if let Error::Input { part, .. } = error { format!(" ({part})") } else { String::new() };
    anyhow!("{}{part}: {}", file.display(), with_advice(error))
}
