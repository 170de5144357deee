//! The objects that a run trains and validates on.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::augment::Subject;
use super::config::DataConfig;
use crate::train::dataset::{Dataset, Object, Split};

pub struct TrainingData {
    pub subjects: Vec<Subject>,
    /// Datasets never share a category, as their labels differ.
    pub categories: Vec<Category>,
    pub validation: Vec<Dataset>,
    /// Changes when the objects or their split do.
    pub fingerprint: String,
}

pub struct Category {
    /// Indices into the subjects.
    pub members: Vec<usize>,
    /// Whether its labels hold in a mirror.
    pub either_way: bool,
}

/// Whether `name` is the object's photo or its category, alone or after its dataset's format and a slash.
fn names(name: &str, format: &str, object: &Object) -> bool {
    object.is_category(name)
        || object.photo.file_name().is_some_and(|photo| photo == name)
        || name.split_once('/').is_some_and(|(dataset, category)| {
            dataset.eq_ignore_ascii_case(format) && object.is_category(category)
        })
}

impl TrainingData {
    pub fn read(paths: &[PathBuf], config: &DataConfig) -> Result<Self> {
        let mut datasets =
            paths.iter().map(|path| Dataset::read(path)).collect::<Result<Vec<_>>>()?;
        for name in config.exclude.iter().chain(&config.either_way) {
            let known = datasets.iter().any(|dataset| {
                dataset.objects.iter().any(|object| names(name, dataset.format, object))
            });
            ensure!(known, "[data] names {name:?}, which is not a category or a photo of the data");
        }

        let (mut subjects, mut categories, mut hash) = (Vec::new(), Vec::new(), Sha256::new());
        for dataset in &mut datasets {
            let format = dataset.format;
            let listed = |list: &[String], object: &Object| {
                list.iter().any(|name| names(name, format, object))
            };
            dataset
                .retain(|object| object.split != Split::Test && !listed(&config.exclude, object));
            dataset.check();
            dataset.warn_of_problems();
            ensure!(
                !dataset.objects.is_empty(),
                "{} has no usable training objects; `inspect` shows what was read",
                dataset.path.display()
            );
            dataset.set_aside(config.validation_share);
            for mut members in dataset.categories().into_values() {
                members.retain(|&index| dataset.objects[index].split == Split::Train);
                let first = subjects.len();
                let prepared =
                    members.par_iter().map(|&index| Subject::new(dataset.objects[index].clone()));
                subjects.extend(prepared.collect::<Result<Vec<_>>>()?);
                categories.extend(members.first().map(|&index| Category {
                    members: Vec::from_iter(first..subjects.len()),
                    either_way: listed(&config.either_way, &dataset.objects[index]),
                }));
            }
            for object in &dataset.objects {
                hash.update(format!(
                    "{:?}",
                    (
                        object.photo.file_name(),
                        &object.category,
                        &object.keypoints,
                        object.crop,
                        object.split
                    )
                ));
            }
            dataset.retain(|object| object.split == Split::Validation);
            // Validation samples its pairs; a prescribed list would make every checkpoint slow.
            dataset.listed_pairs.clear();
        }
        ensure!(
            !subjects.is_empty(),
            "the data has no training objects; `inspect` shows what was read"
        );
        Ok(Self {
            subjects,
            categories,
            validation: datasets,
            fingerprint: hex::encode(hash.finalize()),
        })
    }
}
