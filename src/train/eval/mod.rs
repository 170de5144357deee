//! Measuring a model on a dataset, through the code that serves requests.

mod comparison;
mod corners;
mod report;
mod score;
mod sets;
mod transfer;
mod trials;

use anyhow::{Result, ensure};
use candle_core::Tensor;
pub use comparison::Comparison;
use rayon::prelude::*;
pub use report::html_report;
pub use score::{CategoryScore, Evaluation, Outcome};
pub use sets::evaluate_sets;
pub use transfer::evaluate_transfer;
pub use trials::{Protocol, Trial, Trials};

use super::features::{self, FeatureCache, Key};
use crate::frontend::progress;
use crate::matching::{DescribedPair, MatchOptions, Matching, match_described};
use crate::model::{AttributedGraph, Model};
use crate::scene::{Graph, Scene};
use crate::train::dataset::{Dataset, LEAST_SHARED};

/// Photos described, and pairs matched, at once.
const CHUNK: usize = 64;

/// Which pairs to score, and how.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Settings {
    /// How the pairs are posed.
    #[arg(long, value_enum, default_value_t)]
    pub protocol: Protocol,
    /// The most pairs of a category; past it they are sampled. A dataset's own pair list is used whole.
    #[arg(long, default_value_t = 1000)]
    pub pairs: usize,
    /// Seeds the choice of pairs, the order of their points, and any outliers or warps.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

/// Scores every category of `dataset` that has a pair.
pub fn evaluate(
    model: &Model,
    dataset: &Dataset,
    settings: Settings,
    cache: Option<&FeatureCache>,
) -> Result<Evaluation> {
    let categories = dataset.categories();
    let (bar, mut scores) = (progress("evaluating", categories.len()), Vec::new());
    for (name, members) in bar.wrap_iter(categories.into_iter()) {
        let trials = Trials::new(dataset, &members, settings)?;
        if !trials.pairs.is_empty() {
            let features = trials.describe(model, cache)?;
            scores.push(CategoryScore::new(name, model, trials, &features)?);
        }
    }
    bar.finish_and_clear();
    ensure!(
        !scores.is_empty(),
        "no two objects of one category share {LEAST_SHARED} keypoints, so there is no pair to score"
    );
    Ok(Evaluation::new(model, dataset, settings.protocol, scores))
}

impl Trials {
    /// The features of each sample's points.
    pub fn describe(&self, model: &Model, cache: Option<&FeatureCache>) -> Result<Vec<Tensor>> {
        match cache {
            Some(cache) => self
                .store(model, cache)?
                .iter()
                .map(|key| cache.read(key, model.backbone.device()))
                .collect(),
            // One scene at a time, a backbone under training holds only that scene's activations.
            None if model.backbone.is_tuning() => {
                self.map_scenes(model, 1, |scenes| detached(model, scenes))
            }
            None => self.map_scenes(model, CHUNK, |scenes| detached(model, scenes)),
        }
    }

    /// Puts each sample's features in the cache.
    pub fn store(&self, model: &Model, cache: &FeatureCache) -> Result<Vec<Key>> {
        self.map_scenes(model, CHUNK, |scenes| cache.fill(model, scenes))
    }

    fn map_scenes<T>(
        &self,
        model: &Model,
        at_once: usize,
        task: impl Fn(&[Scene]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let (mut results, side) = (Vec::new(), model.config.image_size);
        for samples in self.samples.chunks(at_once) {
            let scenes = samples.par_iter().map(|sample| {
                sample.object.with_photo(|photo| sample.view.scene(photo, &sample.points, side))
            });
            results.extend(task(&scenes.collect::<Result<Vec<_>>>()?)?);
        }
        Ok(results)
    }

    /// Matches and judges every pair, as its protocol says.
    pub fn judge(&self, model: &Model, described: &[Tensor]) -> Result<Vec<Outcome>> {
        Ok(Outcome::of_all(self, &self.run(model, described, self.protocol.allows_unmatched())?))
    }

    /// Matches every pair, given [`Self::describe`]'s features.
    fn run(
        &self,
        model: &Model,
        described: &[Tensor],
        allow_unmatched: bool,
    ) -> Result<Vec<Matching>> {
        let mut matchings = Vec::new();
        for trials in self.pairs.chunks(CHUNK) {
            let mut sides = Vec::new();
            for side in trials.iter().flat_map(|trial| &trial.sides) {
                let graph = Graph::new(&self.points(side), self.samples[side.sample].view.crop);
                sides.push((
                    features::of_nodes(&described[side.sample], &side.rows, &graph)?,
                    graph,
                ));
            }
            let options = MatchOptions { allow_unmatched, return_matrix: false };
            let pairs = sides.as_chunks::<2>().0.iter().map(|pair| DescribedPair {
                sides: pair.each_ref().map(|(features, graph)| AttributedGraph { graph, features }),
                options,
            });
            matchings.extend(match_described(model, &pairs.collect::<Vec<_>>())?.0);
        }
        Ok(matchings)
    }
}

fn detached(model: &Model, scenes: &[Scene]) -> Result<Vec<Tensor>> {
    Ok(features::describe(model, &Vec::from_iter(scenes))?.iter().map(Tensor::detach).collect())
}
