//! The library's entry: scenes in, matches out.

mod assign;
mod pairs;
mod result;

use anyhow::{Result, ensure};
pub use assign::assign;
pub use pairs::{DescribedPair, match_described};
pub use result::{Match, MatchOptions, Matching};
use serde::Serialize;

use crate::model::{BackboneKind, Model, Side};
use crate::scene::Scene;
use crate::store::{Runtime, SavedModel};

/// Two scenes to match.
#[derive(Clone, Debug)]
pub struct Pair {
    pub source: Scene,
    pub target: Scene,
    pub options: MatchOptions,
}

/// What is running, and where.
#[derive(Clone, Debug, Serialize)]
pub struct ModelInfo {
    pub model: String,
    pub backbone: BackboneKind,
    /// The `side` to give to [`Scene::new`].
    pub image_size: u32,
    pub device: String,
    pub precision: &'static str,
}

/// How long a batch spent in each stage.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageTimes {
    pub backbone: std::time::Duration,
    pub head: std::time::Duration,
    pub solver: std::time::Duration,
}

/// A loaded model.
pub struct Matcher {
    model: Model,
}

impl Matcher {
    /// Loads a built-in model by name, or a model folder.
    pub fn load(model: impl AsRef<std::path::Path>, runtime: &Runtime) -> Result<Self> {
        Self::new(&SavedModel::open(model)?, runtime)
    }

    pub fn new(saved: &SavedModel, runtime: &Runtime) -> Result<Self> {
        let matcher = Self { model: saved.load(runtime)? };
        let ModelInfo { model, device, precision, .. } = matcher.info();
        let kernel = matcher.model.backbone.int8_kernel().map(tracing::field::debug);
        tracing::info!(?model, %device, %precision, kernel, "loaded");
        Ok(matcher)
    }

    pub fn info(&self) -> ModelInfo {
        let Model { config, backbone, .. } = &self.model;
        ModelInfo {
            model: config.name.clone(),
            backbone: config.backbone,
            image_size: config.image_size,
            device: crate::ops::device_name(backbone.device()),
            precision: backbone.precision(),
        }
    }

    pub fn match_pair(&self, pair: &Pair) -> Result<Matching> {
        Ok(self.match_batch(&[pair])?.0.remove(0))
    }

    /// Matches several pairs at once. A pair's result does not depend on the others.
    pub fn match_batch(&self, pairs: &[&Pair]) -> Result<(Vec<Matching>, StageTimes)> {
        let scenes: Vec<_> = pairs.iter().flat_map(|pair| [&pair.source, &pair.target]).collect();
        let side = self.model.config.image_size;
        ensure!(
            scenes.iter().all(|scene| scene.pixels.dimensions() == (side, side)),
            "this model needs scenes made with a side of {side}"
        );
        let start = std::time::Instant::now();
        let features = self.model.backbone.features(&scenes)?;
        self.model.backbone.device().synchronize()?;
        let backbone = start.elapsed();

        let side = |index: usize| Side { graph: &scenes[index].graph, features: &features[index] };
        let described = pairs.iter().enumerate().map(|(index, pair)| DescribedPair {
            sides: [side(2 * index), side(2 * index + 1)],
            options: pair.options,
        });
        let (matchings, times) = match_described(&self.model, &described.collect::<Vec<_>>())?;
        Ok((matchings, StageTimes { backbone, ..times }))
    }
}
