//! What the formats' readers share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::{Object, Problem};

/// Collects objects. One bad annotation is recorded and does not stop the rest.
#[derive(Default)]
pub struct Reader {
    pub objects: Vec<Object>,
    pub listed_pairs: Vec<[usize; 2]>,
    pub problems: Vec<Problem>,
}

impl Reader {
    /// Adds what was read from `file`, and gives its index if it is an object.
    pub fn add(&mut self, file: &Path, object: Result<Option<Object>>) -> Option<usize> {
        match object {
            Ok(object) => {
                self.objects.push(object?);
                Some(self.objects.len() - 1)
            }
            Err(error) => {
                self.problems
                    .push(Problem { file: file.to_owned(), message: format!("{error:#}") });
                None
            }
        }
    }
}

/// The files exactly `depth` levels below `folder` with this extension in any case, sorted. Hidden
/// files, such as those that macOS leaves in archives, are passed over.
pub fn files(folder: &Path, depth: usize, extension: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder)
        .min_depth(depth)
        .max_depth(depth)
        .follow_links(true)
        .sort_by_file_name();
    let paths = entries.into_iter().filter_map(|entry| Some(entry.ok()?.into_path()));
    paths.filter(|path| has_extension(path, extension) && !stem(path).starts_with('.')).collect()
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The name of the folder that holds `path`.
pub fn folder_name(path: &Path) -> String {
    path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned()
}
