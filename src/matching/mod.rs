//! The library's entry: the matcher, and the matching of pairs and sets.

mod assign;
mod batching;
mod cost;
mod features;
mod pairs;
mod result;
mod sets;
mod soft;
mod tracks;

use std::path::Path;

pub(crate) use assign::assign;
pub(crate) use batching::{DescribedPair, MOST_CPU_NODES, soft_matchings};
pub use features::Features;
pub use pairs::{FeaturePair, Pair};
pub(crate) use pairs::{QUICKLY_SOLVED_CELLS, match_described};
pub use result::{Match, MatchOptions, Matching, StageTimes, Tracks, Transfer, TransferredPoint};
use serde::Serialize;
pub use sets::SetLimits;
pub(crate) use sets::{set_cost, track_described};
pub(crate) use soft::SoftMatching;

use self::features::MatcherId;
pub use crate::model::BackboneKind;
use crate::model::Model;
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
    /// The hash of the backbone's fine-tuned weights, if it has any.
    pub(crate) backbone_tuning: Option<String>,
}

impl Matcher {
    /// Loads a built-in model by name, or a model folder.
    pub fn load(model: impl AsRef<Path>, runtime: &Runtime) -> Result<Self> {
        Self::new(&SavedModel::open(model).map_err(as_model_error)?, runtime)
    }

    /// Builds a saved model on the runtime's device, and downloads its backbone if need be.
    pub fn new(saved: &SavedModel, runtime: &Runtime) -> Result<Self> {
        let model = saved.load(runtime).map_err(as_model_error)?;
        let matcher = Self { backbone_tuning: saved.backbone_tuning()?, ..Self::from_model(model) };
        let ModelInfo { model, device, precision, .. } = matcher.info();
        let kernel = matcher.model.backbone.int8_kernel().map(tracing::field::debug);
        tracing::info!(model, %device, %precision, kernel, "loaded");
        Ok(matcher)
    }

    pub(crate) fn from_model(model: Model) -> Self {
        Self { model, id: MatcherId::unique(), backbone_tuning: None }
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

    /// The bytes used and in all, on a GPU.
    pub(crate) fn device_memory(&self) -> Option<[usize; 2]> {
        crate::ops::device_memory(self.model.backbone.device())
    }
}

fn as_model_error(error: impl Into<anyhow::Error>) -> Error {
    error.into().downcast().unwrap_or_else(|error| Error::Model(format!("{error:#}")))
}
