//! Scoring a model under training on the photos set aside, and calibrating it there.

use anyhow::Result;

use crate::model::{Calibration, Model};
use crate::train::dataset::Dataset;
use crate::train::eval::{Outcome, Protocol, Settings, Trials};
use crate::train::features::{FeatureCache, Key};

/// Pairs of each category. They are the same for every seed, so that runs can be compared.
const PAIRS: usize = 100;
/// None is under one: a few photos that are all matched right are no reason to be surer.
const TEMPERATURES: [f64; 7] = [1.0, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0];

pub struct Validation<'a> {
    /// Each category's pairs, and where a frozen backbone's features for them are.
    categories: Vec<(Trials, Vec<Key>)>,
    cache: Option<&'a FeatureCache>,
}

impl<'a> Validation<'a> {
    pub fn new(
        datasets: &[Dataset],
        protocol: Protocol,
        model: &Model,
        cache: Option<&'a FeatureCache>,
    ) -> Result<Self> {
        let mut categories = Vec::new();
        for dataset in datasets {
            for members in dataset.categories().into_values() {
                let trials =
                    Trials::new(dataset, &members, Settings { protocol, pairs: PAIRS, seed: 0 })?;
                let keys = cache.map(|cache| trials.store(model, cache)).transpose()?;
                categories
                    .extend((!trials.pairs.is_empty()).then(|| (trials, keys.unwrap_or_default())));
            }
        }
        Ok(Self { categories, cache })
    }

    /// The mean over categories, in percent, if there are any.
    pub fn accuracy(&self, model: &Model) -> Result<Option<f64>> {
        let mut total = 0.0;
        for (trials, keys) in &self.categories {
            total +=
                Outcome::mean_score(&trials.judge(model, &self.features(trials, keys, model)?)?);
        }
        Ok((!self.categories.is_empty()).then(|| total / self.categories.len() as f64))
    }

    /// The temperature at which confidences have the least log loss, if there are pairs to tell.
    pub fn best_temperature(&self, model: &mut Model) -> Result<Option<f64>> {
        let mut losses = [0.0; TEMPERATURES.len()];
        for (trials, keys) in &self.categories {
            let features = self.features(trials, keys, model)?;
            for (loss, temperature) in losses.iter_mut().zip(TEMPERATURES) {
                model.head.calibration =
                    Calibration { all_matched: temperature, allow_unmatched: temperature };
                *loss += Outcome::log_loss(&trials.judge(model, &features)?);
            }
        }
        let best = TEMPERATURES.into_iter().zip(losses).min_by(|a, b| a.1.total_cmp(&b.1));
        Ok(best.filter(|_| !self.categories.is_empty()).map(|(temperature, _)| temperature))
    }

    fn features(
        &self,
        trials: &Trials,
        keys: &[Key],
        model: &Model,
    ) -> Result<Vec<candle_core::Tensor>> {
        match self.cache {
            Some(cache) => {
                keys.iter().map(|key| cache.read(key, model.backbone.device())).collect()
            }
            None => trials.describe(model, None),
        }
    }
}
