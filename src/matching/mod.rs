//! The library's entry: scenes in; matches, transferred points or tracks out.

mod assign;
mod batching;
mod cost;
mod features;
mod pairs;
mod reference;
mod result;
mod sets;
mod soft;
mod tracks;
mod transfer;

use std::path::Path;

pub(crate) use assign::assign;
pub(crate) use batching::{DescribedPair, soft_matchings};
pub use features::Features;
pub use pairs::{FeaturePair, Pair};
pub(crate) use pairs::{QUICKLY_SOLVED_CELLS, match_described};
pub(crate) use reference::{Reference, built_in_pair};
pub use result::{Match, MatchOptions, Matching, StageTimes, Tracks, Transfer, TransferredPoint};
use serde::Serialize;
pub use sets::SetLimits;
pub(crate) use sets::{set_cost, track_described};
pub(crate) use soft::SoftMatching;
pub use transfer::Template;
pub(crate) use transfer::places;

use self::features::MatcherId;
use crate::model::{BackboneKind, Model};
use crate::scene::{Overview, Scene};
use crate::store::{Runtime, SavedModel};
use crate::{Error, Result};

/// What is running, and where.
#[derive(Clone, Debug, Serialize)]
pub struct ModelInfo {
    /// The model's name, from its `config.json`.
    pub model: String,
    /// The pretrained network that computes the features.
    pub backbone: BackboneKind,
    /// The side of the crop that the model sees, which scenes must have.
    pub image_size: u32,
    /// `cpu` or `cuda:N`.
    pub device: String,
    /// The backbone's arithmetic: `int8`, `f16` or `f32`.
    pub precision: &'static str,
}

/// A loaded model.
pub struct Matcher {
    pub(crate) model: Model,
    id: MatcherId,
}

impl Matcher {
    /// Loads a built-in model by name, or a model folder.
    pub fn load(model: impl AsRef<Path>, runtime: &Runtime) -> Result<Self> {
        Self::new(&SavedModel::open(model).map_err(as_model_error)?, runtime)
    }

    /// Builds a saved model on the runtime's device, and downloads its backbone if need be.
    pub fn new(saved: &SavedModel, runtime: &Runtime) -> Result<Self> {
        let matcher = Self::from_model(saved.load(runtime).map_err(as_model_error)?);
        let ModelInfo { model, device, precision, .. } = matcher.info();
        let kernel = matcher.model.backbone.int8_kernel().map(tracing::field::debug);
        tracing::info!(model, %device, %precision, kernel, "loaded");
        Ok(matcher)
    }

    pub(crate) fn from_model(model: Model) -> Self {
        Self { model, id: MatcherId::unique() }
    }

    /// Which model this is, and how it runs.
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

    /// Describes a labelled photo once, for any number of transfers. See [`Scene::to_transfer`].
    pub fn template(&self, source: &Scene) -> anyhow::Result<Template> {
        self.check_size(source)?;
        Template::new(&self.model, source, &mut StageTimes::default())
    }

    /// Finds a template's keypoints in a photo that has none.
    pub fn transfer(&self, template: &Template, target: &Overview) -> anyhow::Result<Transfer> {
        template.find(&self.model, target, &mut StageTimes::default())
    }

    pub(crate) fn timed_transfer(
        &self,
        source: &Scene,
        target: &Overview,
        times: &mut StageTimes,
    ) -> anyhow::Result<Transfer> {
        Template::new(&self.model, source, times)?.find(&self.model, target, times)
    }

    /// The bytes used and in all, on a GPU.
    pub(crate) fn device_memory(&self) -> Option<[usize; 2]> {
        crate::ops::device_memory(self.model.backbone.device())
    }
}

fn as_model_error(error: impl Into<anyhow::Error>) -> Error {
    error.into().downcast().unwrap_or_else(|error| Error::Model(format!("{error:#}")))
}
