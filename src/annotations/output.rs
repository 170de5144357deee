//! Writing labels, and what the formats' writers share: the photos' names, sizes and boxes.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use rayon::prelude::*;

use super::coco::{self, FileNames};
use super::locate::{photo_size, resolve_folder};
use super::values::folder_of;
use super::{Annotations, Format, LabelledPhoto, Object, losses};
use crate::scene::Rect;
use crate::{Error, Result, files};

/// Saves labels at `path`, and gives a note on each thing that the format could not hold.
///
/// Without a `format`, the path's extension chooses one: see [`Format::of_output`]. Formats that take
/// several files are written into the folder `path`. Each file is replaced whole or not at all.
pub fn write(
    annotations: &Annotations,
    path: impl AsRef<Path>,
    format: Option<Format>,
) -> Result<Vec<String>> {
    let path = path.as_ref();
    let format = format.or(Format::of_output(path)).ok_or_else(|| {
        let names = Format::writable_names();
        invalid!(
            "the name {} does not say which format to write; choose one of {names}",
            path.display()
        )
    })?;
    create_folder(folder_of(path))?;
    let mut output = Output::new(annotations, folder_of(path))?;
    output.notes = losses::notes(annotations, format);
    match format {
        Format::Coco => output.add_file(path, coco::encode(&output, FileNames::FromLabels)?),
        Format::Cvat => output.add_file(path, coco::encode(&output, FileNames::FromPhotos)?),
        _ => {
            return Err(invalid!(
                "{format} is not written; choose one of {}",
                Format::writable_names()
            ));
        }
    }
    output.save()
}

/// The text of a COCO file that is to be kept in `folder`, which its photos' paths start from.
pub fn to_coco(annotations: &Annotations, folder: impl AsRef<Path>) -> Result<String> {
    coco::encode(&Output::new(annotations, folder.as_ref())?, FileNames::FromLabels)
}

/// What goes into one of the files that are written.
enum Contents {
    Text(String),
    CopyOf(PathBuf),
}

/// Labels on their way to files. Nothing is saved until all of the files have been made.
pub(super) struct Output<'a> {
    pub annotations: &'a Annotations,
    /// What the user should know of the result.
    pub notes: Vec<String>,
    /// The label file's folder, resolved.
    folder: PathBuf,
    /// The deepest folder that holds all the photos, resolved.
    photo_folder: PathBuf,
    /// The photos' paths, resolved.
    real_paths: HashMap<&'a Path, PathBuf>,
    /// The sizes of the photos whose labels state none.
    measured: HashMap<&'a Path, Result<[u32; 2]>>,
    files: Vec<(PathBuf, Contents)>,
}

impl<'a> Output<'a> {
    fn new(annotations: &'a Annotations, folder: &Path) -> Result<Self> {
        check(annotations)?;
        let named = annotations.photos.iter().filter(|photo| photo.path.file_name().is_some());
        let mut real_paths = HashMap::new();
        for photo in named.clone() {
            real_paths.entry(photo.path.as_path()).or_insert_with(|| resolve_folder(&photo.path));
        }
        let mut no_size = Vec::from_iter(named.filter(|it| it.size.is_none()).map(|it| &*it.path));
        no_size.dedup();
        let measured = no_size.into_par_iter().map(|path| (path, photo_size(path))).collect();
        Ok(Self {
            annotations,
            notes: Vec::new(),
            folder: folder.canonicalize().map_err(Error::io("open", folder))?,
            photo_folder: common_folder(real_paths.values()),
            real_paths,
            measured,
            files: Vec::new(),
        })
    }

    /// The photo's absolute path.
    pub fn real_path(&self, photo: &LabelledPhoto) -> Result<&Path> {
        self.real_paths.get(photo.path.as_path()).map(PathBuf::as_path).ok_or_else(|| {
            invalid!(
                "the labels name no photo; give the label file its photo's name, and keep it beside the photo"
            )
        })
    }

    /// The path from the label file's folder to the photo.
    pub fn path_from_labels(&self, photo: &LabelledPhoto) -> Result<String> {
        self.path_from(&self.folder, photo)
    }

    /// The shortest path that tells the photo from the others, which is often just its file name.
    pub fn path_among_photos(&self, photo: &LabelledPhoto) -> Result<String> {
        self.path_from(&self.photo_folder, photo)
    }

    /// The path to the photo from `folder`, which is absolute and resolved.
    pub fn path_from(&self, folder: &Path, photo: &LabelledPhoto) -> Result<String> {
        let path = self.real_path(photo)?;
        let relative = pathdiff::diff_paths(path, folder).unwrap_or_else(|| path.to_owned());
        relative.into_os_string().into_string().map_err(|_| {
            invalid!(
                "the path {} is not UTF-8, so labels cannot name it; rename it",
                path.display()
            )
        })
    }

    /// The size that the labels state, or else the photo's own.
    pub fn size(&self, photo: &LabelledPhoto) -> Result<[u32; 2]> {
        match (photo.size, self.measured.get(photo.path.as_path())) {
            (Some(size), _) | (None, Some(&Ok(size))) => Ok(size),
            (None, Some(Err(error))) => Err(invalid!("{error}")),
            (None, None) => Err(invalid!("the labels name no photo")),
        }
    }

    /// The box for a format that must have one: the object's own, or else one around its keypoints.
    pub fn bbox(&self, photo: &LabelledPhoto, object: &Object) -> Rect {
        let points = object.points();
        match (object.bbox, self.size(photo)) {
            (Some(bbox), _) => bbox,
            (None, Ok([width, height])) if points.is_empty() => Rect::of_size(width, height),
            (None, Ok([width, height])) => Rect::around(&points, Rect::of_size(width, height)),
            (None, Err(_)) if points.is_empty() => Rect::of_size(0, 0),
            (None, Err(_)) => Rect::extent(&points),
        }
    }

    pub fn add_file(&mut self, path: &Path, text: String) {
        self.files.push((path.to_owned(), Contents::Text(text)));
    }

    /// Puts a copy of the photo at `path`, unless that is where the photo is.
    pub fn add_copy(&mut self, path: &Path, photo: &LabelledPhoto) -> Result<()> {
        let original = self.real_path(photo)?.to_owned();
        if resolve_folder(path) != original {
            self.files.push((path.to_owned(), Contents::CopyOf(original)));
        }
        Ok(())
    }

    fn save(self) -> Result<Vec<String>> {
        let mut paths = Vec::from_iter(self.files.iter().map(|(path, _)| path));
        paths.sort_unstable();
        if let Some(pair) = paths.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(invalid!(
                "two photos or frames would share the file {}; rename one, or choose another format",
                pair[0].display()
            ));
        }
        for (path, contents) in &self.files {
            create_folder(folder_of(path))?;
            match contents {
                Contents::Text(text) => files::write_atomically(path, text.as_bytes())?,
                Contents::CopyOf(photo) => {
                    let bytes = std::fs::read(photo).map_err(Error::io("open", photo))?;
                    files::write_atomically(path, &bytes)?;
                }
            }
        }
        Ok(self.notes)
    }
}

pub fn create_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(Error::io("create", folder))
}

fn common_folder<'a>(photos: impl Iterator<Item = &'a PathBuf>) -> PathBuf {
    let folders = photos.map(|photo| folder_of(photo).to_owned());
    let common = folders.reduce(|common, folder| {
        let pairs = common.components().zip(folder.components());
        pairs.map_while(|(a, b): (Component, Component)| (a == b).then_some(a)).collect()
    });
    common.unwrap_or_default()
}

/// The writers rely on these rules, which labels that a program has built may break.
fn check(annotations: &Annotations) -> Result<()> {
    for category in &annotations.categories {
        if category.skeleton.as_flattened().iter().any(|&end| end >= category.keypoints.len()) {
            return Err(invalid!(
                "the skeleton of {:?} joins a keypoint that it lacks",
                category.name
            ));
        }
    }
    for photo in &annotations.photos {
        for object in &photo.objects {
            let category = annotations.categories.get(object.category);
            let mut positions = object.keypoints.iter().flatten().flat_map(|it| it.position);
            let fault = match category.map(|category| category.keypoints.len()) {
                None => "has a category that is not listed",
                Some(count) if count != object.keypoints.len() => {
                    "has another number of keypoints than its category"
                }
                Some(_) if positions.any(|value| !value.is_finite()) => {
                    "has a position that is not a number"
                }
                Some(_) => continue,
            };
            return Err(invalid!("an object on {} {fault}", photo.path.display()));
        }
    }
    Ok(())
}
