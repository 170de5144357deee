//! An opened label file, which gives the labels of all its photos or of one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::locate::{PhotoFinder, is_photo_name, parts, without_upload_prefix};
use super::parsed::{Entry, Parsed};
use super::pixels::to_pixels;
use super::values::{quoted, stem};
use super::{Annotations, Format, LabelledPhoto, Problem, folder, merge, recognise};
use crate::{Error, Result};

/// A label file or a project folder that has been parsed. Use it in place of [`read`](super::read)
/// to ask for the labels of photos that you have, which need not be where the file says.
pub struct LabelFile {
    /// Everything but the photos.
    header: Annotations,
    entries: Vec<Entry>,
    /// The entries' indices, by their photos' file names in lower case.
    by_file_name: HashMap<String, Vec<usize>>,
    finder: Mutex<PhotoFinder>,
}

impl LabelFile {
    /// Parses a file or a project folder. The format is recognised from the contents.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut parsed = Parsed::default();
        let outcome = if path.is_dir() {
            folder::parse(path, &mut parsed)
        } else {
            recognise::parse_file(path, &mut parsed)
        };
        outcome.map_err(|error| in_file(path, error))?;
        Ok(Self::new(parsed))
    }

    /// Parses the contents of a file. `path` says where its photos are looked for.
    pub fn parse(bytes: &[u8], path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut parsed = Parsed::default();
        recognise::parse_bytes(bytes, path, &mut parsed).map_err(|error| in_file(path, error))?;
        Ok(Self::new(parsed))
    }

    fn new(Parsed { annotations, entries, .. }: Parsed) -> Self {
        let mut by_file_name = HashMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter().enumerate() {
            let file_name = reversed_parts(&name_of(entry)).into_iter().next().unwrap_or_default();
            let original = without_upload_prefix(&file_name).map(str::to_owned);
            for name in original.into_iter().chain([file_name]) {
                by_file_name.entry(name).or_default().push(index);
            }
        }
        let finder = Mutex::new(PhotoFinder::new(&entries));
        Self { header: annotations, entries, by_file_name, finder }
    }

    /// Whether it holds one photo's labels, and will give them for whichever photo is asked for.
    /// That is so for a file that names no photo, and for the formats with a file for each photo.
    pub fn fits_any_photo(&self) -> bool {
        let [entry] = &self.entries[..] else { return false };
        // A table's `image_id` or a TPS file's `ID` need not be the name of any file.
        let names_no_file = |name: &String| !is_photo_name(name) && self.find(entry).is_none();
        self.header.format == Some(Format::LabelMe) || entry.name.as_ref().is_none_or(names_no_file)
    }

    /// How many photos it has labels for.
    pub fn photo_count(&self) -> usize {
        self.entries.len()
    }

    /// The labels of every photo. A photo that several files of a folder label is listed for each.
    pub fn annotations(&self) -> Annotations {
        let paths = Vec::from_iter(self.entries.iter().map(|entry| self.path(entry)));
        let mut frames = HashMap::<_, usize>::new();
        for (entry, path) in self.entries.iter().zip(&paths) {
            if entry.photo.frame.is_some() && is_photo_name(path) {
                *frames.entry((path, &entry.photo.label_file)).or_default() += 1;
            }
        }
        let photos = self.entries.par_iter().zip(&paths).map(|(entry, path)| {
            match frames.get(&(path, &entry.photo.label_file)) {
                Some(2..) => Err(several_frames(path)),
                _ => to_pixels(entry, path),
            }
        });
        let photos: Vec<Result<LabelledPhoto>> = photos.collect();

        let mut annotations = self.header.clone();
        for (entry, photo) in self.entries.iter().zip(photos) {
            annotations.problems.extend(problems_of(entry));
            match photo {
                Ok(photo) => annotations.photos.push(photo),
                Err(error) => annotations.problems.push(Problem {
                    file: entry.photo.label_file.clone(),
                    message: error.to_string(),
                }),
            }
        }
        annotations.problems.dedup();
        merge::categories(&mut annotations);
        annotations
    }

    /// The labels of the photo at `path`, as annotations with that one photo. Their `problems` are
    /// those of this photo or, if it has no objects, also those of the file.
    pub fn annotations_of(&self, path: impl AsRef<Path>) -> Result<Annotations> {
        let path = path.as_ref();
        let entry = self.entry_of(path)?;
        let mut photo = to_pixels(entry, path)?;
        let mut problems = problems_of(entry);
        if photo.objects.is_empty() {
            problems.extend_from_slice(&self.header.problems);
        }
        let mut categories = Vec::new();
        for object in &mut photo.objects {
            let category = &self.header.categories[object.category];
            object.category =
                categories.iter().position(|known| known == category).unwrap_or(categories.len());
            if object.category == categories.len() {
                categories.push(category.clone());
            }
        }
        let format = self.header.format;
        Ok(Annotations { categories, photos: vec![photo], problems, format, ..Default::default() })
    }

    /// The entry that leads to the photo. For a photo that has been moved, it is the entry of that
    /// file name whose path shares most folders with the photo's.
    fn entry_of(&self, photo: &Path) -> Result<&Entry> {
        if self.fits_any_photo() {
            return Ok(&self.entries[0]);
        }
        let absolute = std::path::absolute(photo).map_err(Error::io("open", photo))?;
        let wanted = reversed_parts(&absolute.to_string_lossy());
        let file_name = photo.file_name().unwrap_or_default().to_string_lossy();
        let shared_folders = |entry: &&Entry| {
            let given = reversed_parts(&name_of(entry));
            given.iter().zip(&wanted).skip(1).take_while(|(a, b)| a == b).count()
        };
        let keys = [file_name.to_lowercase(), stem(photo).to_lowercase()];
        let indices = keys.iter().find_map(|key| self.by_file_name.get(key));
        let mut named = Vec::from_iter(indices.into_iter().flatten().map(|&i| &self.entries[i]));
        // The likeliest come first, because each check visits the disk.
        named.sort_by_cached_key(|entry| Reverse(shared_folders(entry)));

        let real_path = photo.canonicalize().ok();
        let leads_to_photo = |entry: &&&Entry| {
            self.find(entry).is_some_and(|found| found.canonicalize().ok() == real_path)
        };
        let found = named.iter().find(leads_to_photo);
        let Some(&entry) = found.or(named.first()) else {
            return Err(self.no_such_photo(photo, &file_name));
        };
        let is_other_frame =
            |other: &&Entry| other.name == entry.name && other.photo.frame != entry.photo.frame;
        if named.iter().any(is_other_frame) {
            return Err(several_frames(photo));
        }
        if found.is_none() {
            if named.get(1).is_some_and(|next| shared_folders(next) == shared_folders(&entry)) {
                return Err(invalid!(
                    "several of its images are named {}; keep the photo in the folder that the labels give for it",
                    quoted(&file_name)
                ));
            }
            self.check_is_copy(entry, photo)?;
        }
        Ok(entry)
    }

    fn no_such_photo(&self, photo: &Path, file_name: &str) -> Error {
        let has_frames = self.entries.iter().any(|entry| entry.photo.frame.is_some());
        match self.header.problems.first() {
            Some(problem) if self.entries.is_empty() => invalid!("{}", problem.message),
            _ if has_frames && self.entries.iter().all(|entry| entry.name.is_none()) => {
                several_frames(photo)
            }
            _ => invalid!("none of its images is named {}", quoted(file_name)),
        }
    }

    /// If the entry's own photo exists, then its labels fit `photo` only if that is a copy.
    fn check_is_copy(&self, entry: &Entry, photo: &Path) -> Result<()> {
        let Some(labelled) = self.find(entry) else { return Ok(()) };
        let contents = |path: &Path| std::fs::read(path).map_err(Error::io("open", path));
        if contents(&labelled)? == contents(photo)? {
            return Ok(());
        }
        Err(invalid!("it labels {}, which is another photo of that name", labelled.display()))
    }

    fn find(&self, entry: &Entry) -> Option<PathBuf> {
        self.finder.lock().unwrap_or_else(PoisonError::into_inner).find(entry)
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        self.finder.lock().unwrap_or_else(PoisonError::into_inner).path(entry)
    }
}

fn in_file(path: &Path, error: Error) -> Error {
    match error {
        Error::Labels(cause) => invalid!("cannot read labels from {}: {cause}", path.display()),
        other => other,
    }
}

fn several_frames(photo: &Path) -> Error {
    invalid!(
        "it has points on several frames or slices of {}; save each as a photo, and name that photo in an `image` column",
        photo.file_name().unwrap_or_default().display()
    )
}

fn problems_of(entry: &Entry) -> Vec<Problem> {
    let problem = |message: &String| Problem {
        file: entry.photo.label_file.clone(),
        message: message.clone(),
    };
    entry.problems.iter().map(problem).collect()
}

/// The name that the entry gives its photo or, failing that, the label file's own without extension.
fn name_of(entry: &Entry) -> String {
    entry.name.clone().unwrap_or_else(|| stem(&entry.photo.label_file))
}

/// A path from its file name back through its folders, in lower case.
fn reversed_parts(path: &str) -> Vec<String> {
    parts(path).into_iter().rev().map(str::to_lowercase).collect()
}
