//! Scoring a model under training on the photos that were set aside, and calibrating it on them.

use anyhow::Result;

use crate::model::{Calibration, Model};
use crate::train::dataset::Dataset;
use crate::train::eval::{Outcome, Protocol, SampleFeatures, SampleKeys, Settings, Trials, mean};
use crate::train::features::FeatureCache;

/// Pairs of each category. They are the same for every seed, so that runs can be compared.
const PAIRS: usize = 100;
/// No temperature is below one. A few photos that are all matched right are too little evidence for
/// raising the confidences.
const TEMPERATURES: [f64; 7] = [1.0, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0];

pub struct Validation<'a> {
    categories: Vec<Category<'a>>,
}

struct Category<'a> {
    trials: Trials,
    /// Where the features are, if the backbone is frozen.
    stored: Option<(&'a FeatureCache, SampleKeys)>,
}

impl Category<'_> {
    /// `None` if the category has no pair, or none left whose photos can be read.
    fn features(&mut self, model: &Model) -> Result<Option<SampleFeatures>> {
        let features = match &self.stored {
            Some((cache, keys)) => Trials::read(keys, cache)?,
            None => self.trials.describe(model, None)?,
        };
        Ok((!self.trials.pairs.is_empty()).then_some(features))
    }
}

impl<'a> Validation<'a> {
    pub fn new(
        datasets: &[Dataset],
        protocol: Protocol,
        model: &Model,
        cache: Option<&'a FeatureCache>,
    ) -> Result<Self> {
        let settings = Settings { protocol, pairs: PAIRS, seed: 0 };
        let mut categories = Vec::new();
        for dataset in datasets {
            for members in dataset.categories().into_values() {
                let mut trials = Trials::new(dataset, &members, settings)?;
                let keys = cache.map(|cache| trials.store(model, cache)).transpose()?;
                categories.push(Category { trials, stored: cache.zip(keys) });
            }
        }
        Ok(Self { categories })
    }

    /// The mean over categories, in percent. `None` if there is no pair to score.
    pub fn accuracy(&mut self, model: &Model) -> Result<Option<f64>> {
        let mut scores = Vec::new();
        for category in &mut self.categories {
            let Some(features) = category.features(model)? else { continue };
            scores.push(mean(category.trials.judge(model, &features)?.iter().map(Outcome::score)));
        }
        Ok((!scores.is_empty()).then(|| mean(scores.into_iter())))
    }

    /// The temperature at which the confidences have the least log loss. `None` if there is no pair
    /// to score. This overwrites the head's calibration.
    pub fn best_temperature(&mut self, model: &mut Model) -> Result<Option<f64>> {
        let mut losses = None;
        for category in &mut self.categories {
            let Some(features) = category.features(model)? else { continue };
            let losses = losses.get_or_insert([0.0; TEMPERATURES.len()]);
            for (loss, temperature) in losses.iter_mut().zip(TEMPERATURES) {
                model.head.calibration =
                    Calibration { all_matched: temperature, allow_unmatched: temperature };
                *loss += Outcome::log_loss(&category.trials.judge(model, &features)?);
            }
        }
        let candidates = TEMPERATURES.into_iter().zip(losses.into_iter().flatten());
        Ok(candidates.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(temperature, _)| temperature))
    }
}
