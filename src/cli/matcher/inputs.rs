//! Photos and their keypoints, from the files that a command names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use super::ModelFlags;
use crate::Error;
use crate::cli::keypoint_file::{KeypointReader, Keypoints};
use crate::draw::Panel;
use crate::frontend::with_advice;
use crate::matching::Matcher;
use crate::scene::{Framing, Limits, Part, Photo, Rect, Scene};
use crate::store::{Runtime, SavedModel};

/// An empty file that marks a folder of our own drawings, which are not photos to work on.
pub const DRAWINGS_MARK: &str = ".edsgm-drawings";
const DRAWING_HEIGHT: u32 = 512;
/// Some of these are not read, and are listed so that they are reported and not passed over.
const PHOTO_EXTENSIONS: [&str; 13] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif",
    "avif",
];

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
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot open {}", path.display()))?;
        let run = || task(&Photo::open(&bytes, &self.limits)?);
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

fn blame(file: &Path, error: &Error) -> anyhow::Error {
    let part =
        if let Error::Input { part, .. } = error { format!(" ({part})") } else { String::new() };
    anyhow!("{}{part}: {}", file.display(), with_advice(error))
}

/// The files named, and the photos in and below the folders named, each once. Hidden files are passed over.
pub fn photos(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_photo = |path: &Path| {
        path.extension().is_some_and(|found| {
            PHOTO_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known))
        })
    };
    let mut photos = Vec::new();
    for path in paths {
        let (before, entries) =
            (photos.len(), WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter());
        for entry in entries.filter_entry(|entry| {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            entry.depth() == 0 || !(is_hidden || entry.path().join(DRAWINGS_MARK).exists())
        }) {
            match entry {
                Ok(entry)
                    if entry.file_type().is_dir()
                        || (entry.depth() > 0 && !is_photo(entry.path())) => {}
                Ok(entry) => photos.push(entry.into_path()),
                // Reading it will fail, and be reported.
                Err(error) => photos.extend(error.path().map(Path::to_owned)),
            }
        }
        ensure!(photos.len() > before, "{} holds no photos", path.display());
    }
    let mut seen = HashSet::new();
    photos.retain(|photo| seen.insert(photo.canonicalize().unwrap_or_else(|_| photo.clone())));
    Ok(photos)
}
