//! Photos and their keypoints, from the files that a command names.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::ModelFlags;
use crate::Error;
use crate::cli::keypoint_file::{KeypointReader, Keypoints};
use crate::draw::Panel;
use crate::frontend::with_advice;
use crate::matching::Matcher;
use crate::scene::{Framing, Limits, Part, Photo, Rect, Scene};
use crate::store::{Runtime, SavedModel};

pub const DRAWING_HEIGHT: u32 = 512;

pub struct Inputs {
    saved: SavedModel,
    runtime: Runtime,
    limits: Limits,
    keypoints: KeypointReader,
}

#[derive(Clone, Copy)]
pub struct SideFiles<'a> {
    pub image: &'a Path,
    pub keypoints: &'a Path,
    pub object: Option<&'a str>,
    /// In place of the keypoint file's.
    pub bbox: Option<Rect>,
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

    /// Errors name the file.
    pub fn with_photo<T>(&self, path: &Path, task: impl FnOnce(&Photo) -> Result<T>) -> Result<T> {
        let run = || task(&Photo::read(path, &self.limits)?);
        run().map_err(|error| {
            error.downcast::<Error>().map_or_else(|other| other, |error| blame(path, &error))
        })
    }

    pub fn side(&self, files: SideFiles) -> Result<(Scene, Keypoints)> {
        self.framed(files, Scene::new)
    }

    pub fn framed(&self, files: SideFiles, frame: Framing) -> Result<(Scene, Keypoints)> {
        self.with_photo(files.image, |photo| {
            let keypoints = self.keypoints.read(files.keypoints, files.image, files.object)?;
            photo.check_labelled_size(keypoints.labelled_size)?;
            let scene = frame(
                photo,
                &keypoints.points,
                files.bbox.or(keypoints.bbox),
                self.saved.config.image_size,
                &self.limits,
            );
            let in_photo = |error: &Error| {
                matches!(error, Error::Input { part, .. } if *part == Part::Image || (*part == Part::Bbox && files.bbox.is_some()))
            };
            Ok((
                scene.map_err(|error| {
                    blame(if in_photo(&error) { files.image } else { files.keypoints }, &error)
                })?,
                keypoints,
            ))
        })
    }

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

pub fn blame(file: &Path, error: &Error) -> anyhow::Error {
    if let Error::Io { .. } = error {
        return anyhow!("{error}");
    }
    let part =
        if let Error::Input { part, .. } = error { format!(" ({part})") } else { String::new() };
    anyhow!("{}{part}: {}", file.display(), with_advice(error))
}
