//! The worker's model: a matcher that has been checked and warmed up.

use anyhow::{Context, Result};

use super::config::ServeConfig;
use crate::Monitor;
use crate::matching::{Matcher, ModelInfo, Pair, Reference, SoftMatching, built_in_pair};
use crate::store::SavedModel;

const GPU_BATCH: usize = 64;

/// The tests put an engine that fails on demand in place of [`CheckedMatcher`].
pub trait Engine {
    fn info(&self) -> ModelInfo;
    /// The most cost in a batch, in ordinary pairs.
    fn budget(&self) -> usize;
    /// The head's result for each pair, in order.
    fn match_pairs(
        &self,
        pairs: &[&Pair],
        monitor: &mut dyn Monitor,
    ) -> crate::Result<Vec<SoftMatching>>;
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
    matcher: Matcher,
    reference: Reference,
    budget: usize,
}

impl CheckedMatcher {
    pub fn load(config: &ServeConfig) -> Result<Self> {
        let saved = SavedModel::open(&config.model)?;
        let matcher = Matcher::new(&saved, &config.runtime.runtime())?;
        let on_gpu = matcher.info().device != "cpu";
        let budget = if on_gpu { GPU_BATCH } else { rayon::current_num_threads() };
        let reference = if on_gpu {
            Reference::of(&Matcher::new(&saved, &config.runtime.runtime().reference())?)
        } else {
            Reference::of(&matcher)
        };
        let engine = Self {
            reference: reference.context("the model failed its warm-up")?,
            budget: config.max_batch.map_or(budget, usize::from),
            matcher,
        };
        if on_gpu {
            engine.check()?;
            engine.run_largest_batches(config.limits.scene.limits().max_keypoints).context(
                "the largest batch failed its warm-up; lower --max-batch or --max-keypoints",
            )?;
        }
        Ok(engine)
    }

    /// A GPU that is too small for the limits should fail now, and not under a request.
    fn run_largest_batches(&self, most_keypoints: usize) -> Result<()> {
        for keypoints in [most_keypoints, 1] {
            let pair = built_in_pair(self.info().image_size, Some(keypoints))?;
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
    ) -> crate::Result<Vec<SoftMatching>> {
        self.matcher.soft_batch(pairs, monitor)
    }

    fn matcher(&self) -> crate::Result<&Matcher> {
        Ok(&self.matcher)
    }

    fn check(&self) -> Result<()> {
        let disagreement =
            || format!("{} does not compute the built-in pair as the CPU does", self.info().device);
        Reference::of(&self.matcher)
            .and_then(|found| found.agrees_with(&self.reference))
            .map(drop)
            .with_context(disagreement)
    }

    fn device_memory(&self) -> Option<[usize; 2]> {
        self.matcher.device_memory()
    }
}
