//! Setting training photos aside for validation.

use std::collections::HashSet;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::{Dataset, Split};

/// The share that is set aside unless a config says otherwise.
pub const VALIDATION_SHARE: f64 = 0.2;

impl Dataset {
    /// Moves a share of each category's training photos, with every object on them, to the validation
    /// split. The choice depends only on the photos' names. A category gives no photos unless both
    /// splits then have two, and a dataset that has its own validation split is left as it is.
    pub fn set_aside(&mut self, share: f64) {
        if self.objects.iter().any(|object| object.split == Split::Validation) {
            return;
        }
        let mut chosen = HashSet::new();
        for members in self.categories().into_values() {
            let training = members
                .iter()
                .map(|&index| &self.objects[index])
                .filter(|object| object.split == Split::Train);
            let mut photos: Vec<&Path> = training.map(|object| object.photo.as_path()).collect();
            photos.sort_by_cached_key(|&photo| {
                (Sha256::digest(photo.file_name().unwrap_or_default().as_encoded_bytes()), photo)
            });
            photos.dedup();
            let count = (share * photos.len() as f64).round() as usize;
            if count >= 2 && photos.len() - count >= 2 {
                chosen.extend(photos[..count].iter().map(|&photo| photo.to_owned()));
            }
        }
        self.objects
            .iter_mut()
            .filter(|object| chosen.contains(&object.photo))
            .for_each(|object| object.split = Split::Validation);
    }
}
