//! The library's entry: scenes in; matches, transferred points or tracks out.

mod assign;
mod pairs;
mod reference;
mod result;
mod sets;
mod soft;
mod tracks;
mod transfer;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use assign::assign;
use candle_core::Tensor;
pub use pairs::{DescribedPair, match_described, soft_matchings};
pub(crate) use reference::{Reference, built_in_pair};
pub use result::{Match, MatchOptions, Matching, Tracks, Transfer, TransferredPoint};
use serde::Serialize;
pub use sets::SetLimits;
pub(crate) use sets::track_described;
pub use soft::SoftMatching;
pub use transfer::Template;
pub(crate) use transfer::places;

use crate::model::{BackboneKind, Model, Side};
use crate::scene::{Overview, Scene};
use crate::store::{Runtime, SavedModel};

/// Two scenes to match.
#[derive(Clone, Debug)]
pub struct Pair {
    pub source: Scene,
    pub target: Scene,
    pub options: MatchOptions,
}

impl Pair {
    /// With the source's and the target's features.
    fn described<'a>(&'a self, features: &'a [Tensor]) -> DescribedPair<'a> {
        let side = |scene: &'a Scene, index: usize| Side {
            graph: &scene.graph,
            features: &features[index],
        };
        DescribedPair {
            sides: [side(&self.source, 0), side(&self.target, 1)],
            options: self.options,
        }
    }
}

/// What is running, and where.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct ModelInfo {
    pub model: String,
    #[schema(value_type = String)]
    pub backbone: BackboneKind,
    /// The side of the crop that the model sees, which scenes must have.
    pub image_size: u32,
    pub device: String,
    pub precision: &'static str,
}

/// How long a batch spent in each stage.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageTimes {
    pub backbone: Duration,
    pub head: Duration,
    pub solver: Duration,
}

/// A loaded model.
pub struct Matcher {
    pub(crate) model: Model,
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
        tracing::info!(model, %device, %precision, kernel, "loaded");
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
        let (soft, times) = self.soft_batch(pairs)?;
        pairs::decide_all(&soft, times)
    }

    /// Describes a labelled photo once, for any number of transfers. See [`Scene::to_transfer`].
    pub fn template(&self, source: &Scene) -> Result<Template> {
        self.check_size(&[source])?;
        Template::new(&self.model, source, &mut StageTimes::default())
    }

    /// Finds a template's keypoints in a photo that has none.
    pub fn transfer(&self, template: &Template, target: &Overview) -> Result<Transfer> {
        template.find(&self.model, target, &mut StageTimes::default())
    }

    /// Finds cycle-consistent tracks through `scenes`, running the backbone once on each.
    pub fn match_set(&self, scenes: &[Scene]) -> Result<Tracks> {
        self.timed_set(scenes, &mut StageTimes::default())
    }

    pub(crate) fn soft_batch(&self, pairs: &[&Pair]) -> Result<(Vec<SoftMatching>, StageTimes)> {
        let start = Instant::now();
        let features = self.describe(&Vec::from_iter(
            pairs.iter().flat_map(|pair| [&pair.source, &pair.target]),
        ))?;
        let backbone = start.elapsed();
        let described =
            pairs.iter().zip(features.chunks(2)).map(|(pair, features)| pair.described(features));
        let soft = soft_matchings(&self.model, &Vec::from_iter(described))?;
        Ok((
            soft,
            StageTimes { backbone, head: start.elapsed() - backbone, solver: Duration::ZERO },
        ))
    }

    pub(crate) fn timed_transfer(
        &self,
        source: &Scene,
        target: &Overview,
        times: &mut StageTimes,
    ) -> Result<Transfer> {
        Template::new(&self.model, source, times)?.find(&self.model, target, times)
    }

    pub(crate) fn timed_set(&self, scenes: &[Scene], times: &mut StageTimes) -> Result<Tracks> {
        let start = Instant::now();
        let features = self.describe(&Vec::from_iter(scenes))?;
        times.backbone = start.elapsed();
        let sides = scenes
            .iter()
            .zip(&features)
            .map(|(scene, features)| Side { graph: &scene.graph, features });
        track_described(&self.model, &Vec::from_iter(sides), times)
    }

    /// The bytes used and in all, on a GPU.
    pub(crate) fn device_memory(&self) -> Option<[usize; 2]> {
        crate::ops::device_memory(self.model.backbone.device())
    }

    fn describe(&self, scenes: &[&Scene]) -> Result<Vec<Tensor>> {
        self.check_size(scenes)?;
        let features = self.model.backbone.features(scenes)?;
        self.model.backbone.device().synchronize()?;
        Ok(features)
    }

    fn check_size(&self, scenes: &[&Scene]) -> Result<()> {
        let side = self.model.config.image_size;
        ensure!(
            scenes.iter().all(|scene| scene.pixels.dimensions() == (side, side)),
            "this model needs scenes made with a side of {side}"
        );
        Ok(())
    }
}
