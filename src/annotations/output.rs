//! Writing labels, and what the formats' writers share: the photos' names, sizes and boxes.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use rayon::prelude::*;

use super::coco::{self, FileNames};
use super::locate::{photo_size, resolve_folder};
use super::table::{self, Layout};
use super::values::{extension, folder_of};
use super::{
    Annotations, Format, LabelledPhoto, Object, deeplabcut, label_studio, labelme, losses, tps,
    yolo,
};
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
    encode(annotations, path.as_ref(), format)?.save()
}

/// Like [`write()`], but writes nothing if that would replace a file. The error is then an
/// [`Error::Io`] whose cause is of the kind `AlreadyExists`.
pub fn write_new(
    annotations: &Annotations,
    path: impl AsRef<Path>,
    format: Option<Format>,
) -> Result<Vec<String>> {
    let output = encode(annotations, path.as_ref(), format)?;
    let holds_data = |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    match output.files.iter().find(|(path, _)| holds_data(path)) {
        Some((path, _)) => Err(Error::io("write", path)(ErrorKind::AlreadyExists.into())),
        None => output.save(),
    }
}

fn encode<'a>(
    annotations: &'a Annotations,
    path: &Path,
    format: Option<Format>,
) -> Result<Output<'a>> {
    let choices = Format::writable_names();
    let format = format.or(Format::of_output(path)).ok_or_else(|| {
        invalid!(
            "the name {} does not say which format to write; choose one of {choices}",
            path.display()
        )
    })?;
    let is_folder = format.writes_folder(path);
    let folder = if is_folder { path } else { folder_of(path) };
    create_folder(folder)?;
    let mut output = Output::new(annotations, folder)?;
    output.notes = losses::notes(annotations, format, is_folder);
    let separator = if extension(path) == "tsv" { b'\t' } else { b',' };
    let text = match format {
        Format::Coco => coco::encode(&output, FileNames::FromLabels)?,
        Format::Cvat => coco::encode(&output, FileNames::FromPhotos)?,
        Format::Tps => tps::encode(&mut output)?,
        Format::LongCsv => table::encode(&output, Layout::Long, separator)?,
        Format::WideCsv => table::encode(&output, Layout::Wide, separator)?,
        Format::DeepLabCut => return deeplabcut::add_files(&mut output, path).map(|()| output),
        Format::Yolo => return yolo::add_files(&mut output, path).map(|()| output),
        Format::LabelMe => return labelme::add_files(&mut output, path).map(|()| output),
        Format::LabelStudio => return label_studio::add_files(&mut output, path).map(|()| output),
        Format::Dlib | Format::Pts | Format::JsonList => {
            return Err(invalid!("{format} is not written; choose one of {choices}"));
        }
    };
    output.add_file(path, text);
    Ok(output)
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
    notes: Vec<String>,
    /// The label file's folder, resolved.
    pub folder: PathBuf,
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

    /// The photos and their sizes, for a format that needs those. A photo whose size cannot be found
    /// is left out with a note.
    pub fn photos_with_sizes(&mut self) -> Result<Vec<(&'a LabelledPhoto, [u32; 2])>> {
        if self.annotations.is_video() && self.annotations.photos.len() > 1 {
            return Err(invalid!(
                "this format cannot hold the frames of a video; choose coco, csv, wide-csv, or deeplabcut with a .csv file"
            ));
        }
        let mut photos = Vec::new();
        let mut errors = Vec::new();
        for photo in &self.annotations.photos {
            match self.real_path(photo).and_then(|_| self.size(photo)) {
                Ok(size) => photos.push((photo, size)),
                Err(error) => errors.push(error),
            }
        }
        if let Some(first) = errors.first() {
            if photos.is_empty() {
                return Err(invalid!("this format needs the photos: {first}"));
            }
            self.note(&format!(
                "{} photos are left out, as this format needs them; the first: {first}",
                errors.len()
            ));
        }
        Ok(photos)
    }

    /// Like [`Self::photos_with_sizes`], for a format whose folder holds copies of the photos.
    pub fn photos_to_copy(&mut self) -> Result<Vec<(&'a LabelledPhoto, [u32; 2])>> {
        let photos = self.photos_with_sizes()?.into_iter();
        let (found, missing): (Vec<_>, Vec<_>) =
            photos.partition(|(photo, _)| photo.path.is_file());
        if let Some((first, _)) = missing.first() {
            let first = first.path.display();
            if found.is_empty() {
                return Err(invalid!("this format needs the photos, and {first} is not there"));
            }
            self.note(&format!(
                "{} photos are left out, as they are not there to be copied; the first is {first}",
                missing.len()
            ));
        }
        Ok(found)
    }

    pub fn note(&mut self, text: &str) {
        if !self.notes.iter().any(|note| note == text) {
            self.notes.push(text.to_owned());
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

fn create_folder(folder: &Path) -> Result<()> {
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
