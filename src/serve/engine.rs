//! The worker's model: a matcher that has been checked and warmed up.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::config::ServeConfig;
use crate::Monitor;
use crate::matching::{
    FeaturePair, Features, MOST_CPU_NODES, MatchOptions, Matcher, ModelInfo, Pair, SoftMatching,
};
use crate::model::Reference;
use crate::scene::Scene;

const GPU_BATCH: usize = 64;

/// How far the worker has taken a pair.
pub enum Handover {
    /// Through the backbone and the head.
    Matched(SoftMatching),
    /// Through a GPU's backbone. The request runs the head on a core, while the GPU takes the next batch.
    Described(Box<DescribedOnGpu>),
}

pub struct DescribedOnGpu {
    matcher: Arc<Matcher>,
    features: [Features; 2],
    options: MatchOptions,
}

impl DescribedOnGpu {
    pub fn run_head(&self, monitor: &mut dyn Monitor) -> crate::Result<SoftMatching> {
        let [source, target] = &self.features;
        let pair = FeaturePair { source, target, options: self.options };
        Ok(self.matcher.soft_features(&[pair], monitor)?.remove(0))
    }
}

/// The tests put an engine that fails on demand in place of [`CheckedMatcher`].
pub trait Engine {
    fn info(&self) -> ModelInfo;
    /// The most cost in a batch, in ordinary pairs.
    fn budget(&self) -> usize;
    /// The worker's part of matching each pair, in order.
    fn match_pairs(
        &self,
        pairs: &[&Pair],
        monitor: &mut dyn Monitor,
    ) -> crate::Result<Vec<Handover>>;
    /// The model, for any other work.
    fn matcher(&self) -> crate::Result<&Matcher>;
    /// Whether the device still computes correctly. It is asked after every failure.
    fn check(&self) -> Result<()>;
    /// The bytes used and in all, on a device with memory of its own.
    fn device_memory(&self) -> Option<[usize; 2]> {
        None
    }
}

pub struct CheckedMatcher {
    matcher: Arc<Matcher>,
    reference: Reference,
    budget: usize,
}

impl CheckedMatcher {
    pub fn load(config: &ServeConfig) -> Result<Self> {
        Self::new(Matcher::load(&config.model, &config.runtime.runtime())?, config)
    }

    pub fn new(matcher: Matcher, config: &ServeConfig) -> Result<Self> {
        let on_gpu = matcher.model.gpu_head.is_some();
        let budget = if on_gpu { GPU_BATCH } else { rayon::current_num_threads() };
        let engine = Self {
            reference: Reference::of(&matcher.model).context("the model failed its warm-up")?,
            budget: config.max_batch.map_or(budget, usize::from),
            matcher: Arc::new(matcher),
        };
        if on_gpu {
            engine.run_largest_batches(config.limits.scene.limits().max_keypoints).context(
                "the largest batch failed its warm-up; lower --max-batch or --max-keypoints",
            )?;
        }
        Ok(engine)
    }

    /// A GPU that is too small for the limits should fail now, and not under a request.
    fn run_largest_batches(&self, most_keypoints: usize) -> Result<()> {
        for keypoints in [most_keypoints, 1] {
            let pair = Pair::example(self.info().image_size, Some(keypoints))?;
            let count = self.budget / Pair::cost(&[&pair]).ordinary_pairs();
            self.match_pairs(&vec![&pair; count.max(1)], &mut ())?;
        }
        Ok(())
    }
}

impl Engine for CheckedMatcher {
    fn info(&self) -> ModelInfo {
        self.matcher.info()
    }

    fn budget(&self) -> usize {
        self.budget
    }

    fn match_pairs(
        &self,
        pairs: &[&Pair],
        monitor: &mut dyn Monitor,
    ) -> crate::Result<Vec<Handover>> {
        let scenes = Vec::from_iter(pairs.iter().flat_map(|pair| pair.scenes()));
        let is_small = |scene: &&Scene| scene.graph.node_count() <= MOST_CPU_NODES;
        if self.matcher.model.gpu_head.is_none() || !scenes.iter().all(is_small) {
            let soft = self.matcher.soft_batch(pairs, monitor)?;
            return Ok(soft.into_iter().map(Handover::Matched).collect());
        }
        let features = self.matcher.describe_all(&scenes, monitor)?;
        let described = pairs.iter().zip(features.as_chunks().0).map(|(pair, features)| {
            let matcher = self.matcher.clone();
            DescribedOnGpu { matcher, features: features.clone(), options: pair.options }
        });
        Ok(described.map(|pair| Handover::Described(Box::new(pair))).collect())
    }

    fn matcher(&self) -> crate::Result<&Matcher> {
        Ok(&self.matcher)
    }

    fn check(&self) -> Result<()> {
        let disagreement =
            || format!("{} no longer computes the example pair as it did", self.info().device);
        Reference::of(&self.matcher.model)
            .and_then(|found| found.agrees_with(&self.reference))
            .map(drop)
            .with_context(disagreement)
    }

    fn device_memory(&self) -> Option<[usize; 2]> {
        self.matcher.device_memory()
    }
}
