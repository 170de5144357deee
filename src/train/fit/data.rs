//! The objects that a run trains and validates on.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::augment::TrainingObject;
use super::config::DataConfig;
use crate::train::dataset::{Dataset, Object, Split};

#[derive(Default)]
pub struct TrainingData {
    pub objects: Vec<TrainingObject>,
    /// Two datasets never share a category, because their labels differ.
    pub categories: Vec<Category>,
    pub validation: Vec<Dataset>,
    /// A hash of the objects and their splits.
    pub fingerprint: String,
}

pub struct Category {
    /// Indices into [`TrainingData::objects`].
    pub members: Vec<usize>,
    /// Whether its labels have no left and right, so that they still hold on a mirrored photo.
    pub either_way: bool,
}

/// Whether `name` is the object's photo, its category, or its dataset's format and its category with
/// a slash between them.
fn refers_to(name: &str, format: &str, object: &Object) -> bool {
    object.is_category(name)
        || object.photo.file_name().is_some_and(|photo| photo == name)
        || name.split_once('/').is_some_and(|(dataset, category)| {
            dataset.eq_ignore_ascii_case(format) && object.is_category(category)
        })
}

fn is_listed(names: &[String], format: &str, object: &Object) -> bool {
    names.iter().any(|name| refers_to(name, format, object))
}

impl DataConfig {
    /// Whether a run uses the object, for training or for validation.
    fn uses(&self, format: &str, object: &Object) -> bool {
        object.split != Split::Test && !is_listed(&self.exclude, format, object)
    }

    /// Moves to the validation split exactly the objects that a run with this config sets aside, and
    /// removes none. `dataset` must have been checked.
    pub fn mark_validation(&self, dataset: &mut Dataset) {
        let format = dataset.format;
        let mut used = dataset.clone();
        used.retain(|object| self.uses(format, object));
        used.set_aside(self.validation_share);
        let set_aside = used.objects.iter().filter(|object| object.split == Split::Validation);
        let photos: HashSet<&PathBuf> = set_aside.map(|object| &object.photo).collect();
        for object in &mut dataset.objects {
            if self.uses(format, object) && photos.contains(&object.photo) {
                object.split = Split::Validation;
            }
        }
    }
}

impl TrainingData {
    pub fn read(paths: &[PathBuf], config: &DataConfig) -> Result<Self> {
        let datasets = paths.iter().map(|path| Dataset::read(path)).collect::<Result<Vec<_>>>()?;
        for name in config.exclude.iter().chain(&config.either_way) {
            let known = datasets.iter().any(|dataset| {
                dataset.objects.iter().any(|object| refers_to(name, dataset.format, object))
            });
            ensure!(known, "[data] names {name:?}, which is not a category or a photo of the data");
        }

        let mut data = Self::default();
        let mut hash = Sha256::new();
        for mut dataset in datasets {
            let format = dataset.format;
            dataset.retain(|object| config.uses(format, object));
            dataset.check();
            dataset.warn_of_problems();
            ensure!(
                !dataset.objects.is_empty(),
                "{} has no usable training objects; `inspect` shows what was read",
                dataset.path.display()
            );
            dataset.set_aside(config.validation_share);
            data.add_training_objects(&dataset, config);
            for Object { photo, category, keypoints, crop, split, .. } in &dataset.objects {
                // Checkpoints hold this hash, so the text must never change.
                hash.update(format!("{:?}", (photo.file_name(), category, keypoints, crop, split)));
            }
            dataset.retain(|object| object.split == Split::Validation);
            // Validation samples its pairs. A dataset's whole list would make every checkpoint slow.
            dataset.listed_pairs.clear();
            data.validation.push(dataset);
        }
        ensure!(
            !data.objects.is_empty(),
            "the data has no training objects; `inspect` shows what was read"
        );
        Ok(Self { fingerprint: hex::encode(hash.finalize()), ..data })
    }

    fn add_training_objects(&mut self, dataset: &Dataset, config: &DataConfig) {
        for members in dataset.categories().into_values() {
            let objects = members.par_iter().map(|&index| &dataset.objects[index]);
            let training = objects.filter(|object| object.split == Split::Train);
            let start = self.objects.len();
            self.objects.par_extend(training.filter_map(TrainingObject::new));
            if let Some(first) = self.objects.get(start) {
                self.categories.push(Category {
                    members: Vec::from_iter(start..self.objects.len()),
                    either_way: is_listed(&config.either_way, dataset.format, &first.object),
                });
            }
        }
    }
}
