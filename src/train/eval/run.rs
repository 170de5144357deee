//! Running a model on one category's trials.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

use super::trials::{Sample, SamplePoints};
use super::{Outcome, Trials};
use crate::matching::{DescribedPair, MatchOptions, match_described};
use crate::model::{AttributedGraph, Model};
use crate::scene::{Graph, Scene};
use crate::train::features::{self, FeatureCache, Key};

/// Photos that are described at once, and pairs that are matched at once.
const CHUNK: usize = 64;

/// The features of each sample's points, by the sample's index. A sample whose photo failed has none.
pub type SampleFeatures = HashMap<usize, Tensor>;
/// Where in a cache each sample's features are, by the sample's index.
pub type SampleKeys = HashMap<usize, Key>;

/// One side of a trial, as the head takes it.
pub(super) struct PreparedGraph {
    graph: Graph,
    features: Tensor,
}

impl PreparedGraph {
    pub fn borrowed(&self) -> AttributedGraph<'_> {
        AttributedGraph { graph: &self.graph, features: &self.features }
    }
}

impl Trials {
    /// Computes the samples' features. Pairs with a photo that fails are removed.
    pub fn describe(
        &mut self,
        model: &Model,
        cache: Option<&FeatureCache>,
    ) -> Result<SampleFeatures> {
        if let Some(cache) = cache {
            return Self::read(&self.store(model, cache)?, cache);
        }
        // A backbone under training keeps its activations, so it takes one photo at a time.
        let at_once = if model.backbone.is_tuning() { 1 } else { CHUNK };
        self.map_scenes(model, at_once, |scenes| {
            Ok(features::describe(model, scenes)?.iter().map(Tensor::detach).collect())
        })
    }

    /// Puts the samples' features in the cache. Pairs with a photo that fails are removed.
    pub fn store(&mut self, model: &Model, cache: &FeatureCache) -> Result<SampleKeys> {
        self.map_scenes(model, CHUNK, |scenes| cache.fill(model, scenes))
    }

    /// Reads what [`Self::store`] stored.
    pub fn read(keys: &SampleKeys, cache: &FeatureCache) -> Result<SampleFeatures> {
        keys.iter().map(|(&sample, key)| Ok((sample, cache.read(key)?))).collect()
    }

    fn map_scenes<T>(
        &mut self,
        model: &Model,
        at_once: usize,
        task: impl Fn(&[Scene]) -> Result<Vec<T>>,
    ) -> Result<HashMap<usize, T>> {
        let size = model.config.image_size;
        let mut results = HashMap::new();
        for (chunk, samples) in self.samples.chunks(at_once).enumerate() {
            let scenes = samples.par_iter().map(|Sample { object, view, points }| {
                object.with_photo_or_skip(|photo| view.scene(photo, points, size))
            });
            let mapped = features::map_present(scenes.collect(), &task)?;
            let indexed = (chunk * at_once..).zip(mapped);
            results.extend(indexed.filter_map(|(sample, result)| Some((sample, result?))));
        }
        self.pairs
            .retain(|trial| trial.sides.iter().all(|side| results.contains_key(&side.sample)));
        Ok(results)
    }

    /// Matches every pair as the protocol says, and compares the matches with the truth.
    pub fn judge(&self, model: &Model, features: &SampleFeatures) -> Result<Vec<Outcome>> {
        self.judge_with(model, features, self.protocol.allows_unmatched())
    }

    pub(super) fn judge_with(
        &self,
        model: &Model,
        features: &SampleFeatures,
        allow_unmatched: bool,
    ) -> Result<Vec<Outcome>> {
        let options = MatchOptions { allow_unmatched, return_matrix: false };
        let mut outcomes = Vec::new();
        for trials in self.pairs.chunks(CHUNK) {
            let sides = trials.iter().flat_map(|trial| &trial.sides);
            let graphs =
                sides.map(|side| self.prepare(side, features)).collect::<Result<Vec<_>>>()?;
            let pairs = graphs.as_chunks::<2>().0.iter().map(|pair| DescribedPair {
                sides: pair.each_ref().map(PreparedGraph::borrowed),
                options,
            });
            let (matchings, _) = match_described(model, &Vec::from_iter(pairs))?;
            let matched = trials.iter().zip(&matchings);
            outcomes.extend(matched.map(|(trial, matching)| Outcome::of_matching(trial, matching)));
        }
        Ok(outcomes)
    }

    pub(super) fn prepare(
        &self,
        side: &SamplePoints,
        features: &SampleFeatures,
    ) -> Result<PreparedGraph> {
        let graph = Graph::new(&self.points(side), self.samples[side.sample].view.crop);
        let features = features::of_nodes(&features[&side.sample], &side.rows, &graph)?;
        Ok(PreparedGraph { graph, features })
    }
}
