//! Photos that fail after a run has checked them: deleted, overwritten, or on a failing disk.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::dataset::Object;
use crate::scene::Photo;

/// The photos that this process has warned of.
static REPORTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

impl Object {
    /// Runs `task` on the object's photo. A failure gives `None`, so that the run can go on without
    /// this photo, and logs a warning the first time.
    pub fn with_photo_or_skip<T>(&self, task: impl FnOnce(&Photo) -> Result<T>) -> Option<T> {
        let warn_once = |error: &anyhow::Error| {
            if REPORTED.lock().unwrap_or_else(PoisonError::into_inner).insert(self.photo.clone()) {
                let cause = format!("{error:#}").replace(char::is_control, " ");
                tracing::warn!("leaving out a photo that has stopped being usable: {cause}");
            }
        };
        self.with_photo(task).inspect_err(warn_once).ok()
    }
}
