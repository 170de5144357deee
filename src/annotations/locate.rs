//! Finding the photos that a label file names.
//!
//! No format says what its paths start from, and projects move between machines. So a name is tried
//! in each of the places that labelling tools use, first whole and then without its leading folders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::parsed::Entry;
use super::values::{extension, folder_of, stem};
use crate::scene::{Limits, Photo, has_picture_extension};
use crate::{Error, Result};

/// Whether a name has the extension of a picture, which need not be one that can be decoded.
pub fn is_photo_name(name: impl AsRef<Path>) -> bool {
    has_picture_extension(name.as_ref())
}

/// The width and height of a photo as a viewer shows it.
pub fn photo_size(path: &Path) -> Result<[u32; 2]> {
    // Only the header is decoded, so a photo of any size will do.
    let limits = Limits { max_megapixels: u32::MAX, ..Limits::default() };
    match Photo::read(path, &limits) {
        Ok(photo) => Ok(photo.bounds().size().map(|side| side as u32)),
        Err(error @ Error::Io { .. }) => Err(error),
        Err(error) => Err(invalid!("{}: {error}", path.display())),
    }
}

/// A path's folders and file name, whether it was written on Windows or elsewhere.
pub fn parts(name: &str) -> Vec<&str> {
    name.split(['/', '\\']).filter(|part| !part.is_empty() && *part != ".").collect()
}

/// Label Studio puts eight hexadecimal digits and a hyphen before the name of an uploaded file.
pub fn without_upload_prefix(file_name: &str) -> Option<&str> {
    let (prefix, rest) = file_name.split_once('-')?;
    (prefix.len() == 8 && prefix.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(rest)
}

/// The absolute path with its folder resolved. A photo that is a link keeps its own name.
pub fn resolve_folder(path: &Path) -> PathBuf {
    match (folder_of(path).canonicalize(), path.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
    }
}

/// The folders that the paths in `label_file` may start from, likeliest first.
fn places(label_file: &Path) -> Vec<PathBuf> {
    let stem = stem(label_file);
    let subset = stem.strip_prefix("person_keypoints_").unwrap_or(&stem);
    let places = [
        ".",
        "images",
        &format!("images/{subset}"),
        &format!("../images/{subset}"),
        "../images",
        // Roboflow's `train_annotations.coco.json`.
        &format!("../images/{}", subset.split('_').next().unwrap_or(subset)),
        &format!("../{subset}"),
        "..",
        "imgs",
        "../imgs",
        "photos",
        "../photos",
    ];
    let mut places = Vec::from_iter(places.iter().map(|place| folder_of(label_file).join(place)));
    // YOLO's `labels/train` goes with `images/train`.
    if extension(label_file) == "txt" {
        places
            .insert(1, replace_folder(folder_of(&resolve_folder(label_file)), "labels", "images"));
    }
    // DeepLabCut's paths start two folders above its label files.
    places.push(folder_of(label_file).join("../.."));
    places
}

/// The path with its last folder called `from` renamed to `to`.
pub fn replace_folder(path: &Path, from: &str, to: &str) -> PathBuf {
    let mut parts = Vec::from_iter(path);
    if let Some(part) = parts.iter_mut().rfind(|part| **part == from) {
        *part = to.as_ref();
    }
    parts.into_iter().collect()
}

/// Looks for the photos of some entries, and lists each folder at most once.
#[derive(Default)]
pub struct PhotoFinder {
    /// How many different names in the labels have each ending, such as "b/cat.jpg" or "cat.jpg".
    endings: HashMap<String, usize>,
    /// Each folder's photos, by their names in lower case, both with and without the extension.
    listings: HashMap<PathBuf, HashMap<String, Vec<PathBuf>>>,
}

impl PhotoFinder {
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut names = Vec::from_iter(entries.into_iter().flat_map(|entry| &entry.name));
        names.sort_unstable();
        names.dedup();
        let mut finder = Self::default();
        for ending in names.into_iter().flat_map(|name| endings(name)) {
            *finder.endings.entry(ending).or_default() += 1;
        }
        finder
    }

    /// The entry's photo or, if that is not found, the path that the file gives.
    pub fn path(&mut self, entry: &Entry) -> PathBuf {
        let label_file = &entry.photo.label_file;
        let stated = || {
            let name = entry.name.as_ref()?.replace('\\', "/");
            let paths = Vec::from_iter(places(label_file).iter().map(|place| place.join(&name)));
            // The name starts from the place that has its folders.
            let in_a_folder = paths.iter().find(|path| folder_of(path).is_dir());
            Some(
                in_a_folder
                    .map_or_else(|| folder_of(label_file).join(&name), |it| resolve_folder(it)),
            )
        };
        self.find(entry).or_else(stated).unwrap_or_default()
    }

    /// An entry that names no photo belongs to the photo that has the label file's name.
    pub fn find(&mut self, entry: &Entry) -> Option<PathBuf> {
        let label_file = &entry.photo.label_file;
        let places = places(label_file);
        let found = match &entry.name {
            Some(name) => self.find_named(&places, name),
            None => self.find_loosely(&without_parents(&places), Path::new(&stem(label_file))),
        };
        found.map(|path| resolve_folder(&path))
    }

    fn find_named(&mut self, places: &[PathBuf], name: &str) -> Option<PathBuf> {
        let with_slashes = name.replace('\\', "/");
        let mut exact =
            places.iter().flat_map(|place| [place.join(name), place.join(&with_slashes)]);
        if let Some(path) = exact.find(|path| path.is_file()) {
            return Some(path);
        }
        // An ending that two of the names share could lead to the other one's photo.
        let is_unique = |ending: &String| self.endings.get(ending).is_none_or(|count| *count == 1);
        let shorter = endings(name).into_iter().filter(is_unique);
        let candidates = Vec::from_iter([with_slashes].into_iter().chain(shorter));
        let places = without_parents(places);
        candidates.iter().find_map(|candidate| self.find_loosely(&places, Path::new(candidate)))
    }

    /// The file's name may be in another letter case, and may lack its extension.
    fn find_loosely(&mut self, places: &[PathBuf], name: &Path) -> Option<PathBuf> {
        let wanted = name.file_name()?;
        places.iter().find_map(|place| {
            let path = place.join(name);
            let folder = folder_of(&path);
            let listing = self.listings.entry(folder.to_owned()).or_insert_with(|| list(folder));
            match &listing.get(&wanted.to_string_lossy().to_lowercase())?[..] {
                [only] => Some(only.clone()),
                several => several.iter().find(|photo| photo.ends_with(wanted)).cloned(),
            }
        })
    }
}

/// A photo in a folder above the labels is taken only if its name is given exactly.
fn without_parents(places: &[PathBuf]) -> Vec<PathBuf> {
    places.iter().filter(|place| !place.ends_with("..")).cloned().collect()
}

/// "a/b/cat.jpg", "b/cat.jpg" and "cat.jpg", and last the file's name before it was uploaded.
fn endings(name: &str) -> Vec<String> {
    const MOST_FOLDERS: usize = 32;
    let parts = parts(name);
    let starts = parts.len().saturating_sub(MOST_FOLDERS)..parts.len();
    let original = parts.last().and_then(|file_name| without_upload_prefix(file_name));
    let endings = starts.map(|start| parts[start..].join("/"));
    endings.chain(original.map(str::to_owned)).collect()
}

fn list(folder: &Path) -> HashMap<String, Vec<PathBuf>> {
    let mut listing = HashMap::<_, Vec<_>>::new();
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| is_photo_name(path)) {
        for name in [path.file_name(), path.file_stem()].into_iter().flatten() {
            listing.entry(name.to_string_lossy().to_lowercase()).or_default().push(path.clone());
        }
    }
    listing
}
