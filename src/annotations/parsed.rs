//! What a format's parser gives: labels as the file states them, before any photo is looked for.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Annotations, Category, Format, Keypoint, LabelledPhoto, Object, Problem};
use crate::Error;

/// How a file counts positions. Some kinds need the photo's size to become pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Coordinates {
    #[default]
    Pixels,
    /// Pixels of the upright photo, although the stated size may be that of the stored pixels,
    /// before the EXIF orientation is applied.
    UprightPixels,
    /// Pixels, with y counted up from the bottom edge.
    FromBottom,
    /// Fractions of the photo's width and height.
    Fractions,
    /// A table that names no unit. It is in pixels unless its `largest` number is too small for that,
    /// or it is ImageJ's and the photo is calibrated.
    Unstated { largest: f32, is_imagej: bool },
}

/// The labels that a file has for one photo.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// The photo's path as the file writes it. `None` if the file names no photo.
    pub name: Option<String>,
    pub coordinates: Coordinates,
    /// The photo's `path` is not known yet.
    pub photo: LabelledPhoto,
    /// Why some of this photo's objects could not be read.
    pub problems: Vec<String>,
}

/// An object that has not been given a category yet.
pub type NamedKeypoints = Vec<(String, Option<Keypoint>)>;

/// Collects the entries of one file or several.
#[derive(Debug, Default)]
pub struct Parsed {
    /// Everything but the photos, which are in `entries`.
    pub annotations: Annotations,
    pub entries: Vec<Entry>,
    /// The file that is being parsed.
    pub file: PathBuf,
    entry_indices: HashMap<(Option<String>, Option<u64>), usize>,
    category_indices: HashMap<(String, Vec<String>), usize>,
    object_count: usize,
}

impl Parsed {
    pub fn start_file(&mut self, file: &Path) {
        self.file = file.to_owned();
        self.entry_indices.clear();
    }

    /// A folder's format is that of its first file.
    pub fn set_format(&mut self, format: Format) {
        self.annotations.format.get_or_insert(format);
    }

    /// The index of this file's entry for a photo or a frame, which is made if it is new.
    pub fn entry(&mut self, name: Option<&str>, frame: Option<u64>) -> usize {
        let name = name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        *self.entry_indices.entry((name.clone(), frame)).or_insert_with(|| {
            let photo =
                LabelledPhoto { frame, label_file: self.file.clone(), ..LabelledPhoto::default() };
            self.entries.push(Entry { name, photo, ..Entry::default() });
            self.entries.len() - 1
        })
    }

    /// The index of the category with this name and these keypoints, which is added if it is new.
    pub fn category(&mut self, category: Category) -> usize {
        let key = (category.name.clone(), category.keypoints.clone());
        *self.category_indices.entry(key).or_insert_with(|| {
            self.annotations.categories.push(category);
            self.annotations.categories.len() - 1
        })
    }

    /// Adds an object to an entry, unless none of its keypoints has a position.
    pub fn add(&mut self, entry: usize, object: Object) {
        if object.keypoints.iter().any(Option::is_some) {
            let object = Object { index_in_file: self.object_count, ..object };
            self.entries[entry].photo.objects.push(object);
            self.object_count += 1;
        }
    }

    /// Adds an object whose keypoints bring their own names. `object` has its other fields.
    pub fn add_named(
        &mut self,
        entry: usize,
        category: Option<&str>,
        keypoints: NamedKeypoints,
        object: Object,
    ) {
        if keypoints.iter().any(|(_, keypoint)| keypoint.is_some()) {
            let name = category.filter(|name| !name.is_empty()).unwrap_or(Category::DEFAULT_NAME);
            let (names, keypoints) = keypoints.into_iter().unzip();
            let category = self.category(Category::new(name, names));
            self.add(entry, Object { category, keypoints, ..object });
        }
    }

    /// Records that the object at `place`, such as "line 7", could not be read.
    pub fn add_bad_object(&mut self, entry: usize, place: &str, error: &Error) {
        self.entries[entry].problems.push(format!("{place}: {error}"));
    }

    /// Records a problem that belongs to no one photo.
    pub fn add_problem(&mut self, message: impl ToString) {
        let problem = Problem { file: self.file.clone(), message: message.to_string() };
        self.annotations.problems.push(problem);
    }
}

/// The keypoints of a format that has no names for them.
pub fn unnamed(keypoints: impl IntoIterator<Item = Option<Keypoint>>) -> NamedKeypoints {
    keypoints.into_iter().map(|keypoint| (String::new(), keypoint)).collect()
}
