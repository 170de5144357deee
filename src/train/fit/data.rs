//! The objects that a run trains and validates on.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::augment::Subject;
use super::config::DataConfig;
use crate::dataset::{Dataset, Split};

pub struct TrainingData {
    pub subjects: Vec<Subject>,
    /// Indices into `subjects`. Datasets never share a category, as their labels differ.
    pub categories: Vec<Vec<usize>>,
    pub validation: Vec<Dataset>,
    /// Changes when the objects or their split do.
    pub fingerprint: String,
}

impl TrainingData {
    pub fn read(paths: &[PathBuf], config: &DataConfig) -> Result<Self> {
        let mut datasets =
            paths.iter().map(|path| Dataset::read(path)).collect::<Result<Vec<_>>>()?;
        for name in &config.exclude {
            let known = datasets
                .iter()
                .flat_map(|dataset| &dataset.objects)
                .any(|object| object.is_category(name));
            ensure!(known, "`data.exclude` names {name:?}, which is not a category of the data");
        }

        let (mut subjects, mut categories, mut hash) = (Vec::new(), Vec::new(), Sha256::new());
        for dataset in &mut datasets {
            dataset.retain(|object| {
                object.split != Split::Test
                    && !config.exclude.iter().any(|name| object.is_category(name))
            });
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
                categories
                    .extend((!members.is_empty()).then(|| Vec::from_iter(first..subjects.len())));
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
