//! What the layouts' readers share.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::{Object, Problem};

/// Collects objects. One bad annotation is recorded and does not stop the rest.
#[derive(Default)]
pub struct Reader {
    pub objects: Vec<Object>,
    pub listed_pairs: Vec<[usize; 2]>,
    pub problems: Vec<Problem>,
    pub label_names: BTreeMap<u32, String>,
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

/// The name of the folder that holds `path`.
pub fn folder_name(path: &Path) -> String {
    path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned()
}
