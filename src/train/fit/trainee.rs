//! The model under training, with its weights and their optimiser.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor};

use super::config::FitConfig;
use super::optimiser::Optimiser;
use super::parameters::Parameters;
use crate::model::{Head, Model};
use crate::store::{BACKBONE_PREFIX, BackboneWeights, Precision, Runtime, SavedModel};

pub struct Trainee {
    pub model: Model,
    pub optimiser: Optimiser,
    parameters: Parameters,
    tune_layers: usize,
}

impl Trainee {
    /// Weights that `start` lacks are drawn from the seed, and a missing optimiser state is zero.
    pub fn new(
        config: &FitConfig,
        start: &SavedModel,
        optimiser_state: &HashMap<String, Tensor>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let tune_layers = config.training.tune_layers;
        let mut backbone = start.load_backbone(runtime)?;
        let is_half_by_default =
            runtime.precision == Precision::Auto && backbone.precision() == "f16";
        if tune_layers > 0 && is_half_by_default {
            backbone =
                start.load_backbone(&Runtime { precision: Precision::F32, ..runtime.clone() })?;
        }
        let file = runtime.backbone_file.as_deref();
        let published = (tune_layers > 0)
            .then(|| BackboneWeights::open(config.model.backbone, file, &start.tensors));
        let parameters =
            Parameters::new(start.tensors.clone(), published.transpose()?, config.seed);
        let head_weights = parameters.builder(DType::F32, &Device::Cpu).pp("head");
        let head = Head::new(&config.model, &head_weights)?;
        let mut model = Model { config: config.model.clone(), backbone, head, gpu_head: None };
        rebuild_tuned_layers(&mut model, &parameters, tune_layers)?;
        let optimiser = Optimiser::new(parameters.variables(), optimiser_state, &config.training)?;
        Ok(Self { model, optimiser, parameters, tune_layers })
    }

    /// Takes step number `step`, counted from 0.
    pub fn update(&mut self, gradients: &[GradStore], step: usize) -> Result<()> {
        self.optimiser.step(gradients, step, self.model.gradient_device())?;
        rebuild_tuned_layers(&mut self.model, &self.parameters, self.tune_layers)
    }

    /// A copy of the model as it is now.
    pub fn snapshot(&self) -> Result<SavedModel> {
        Ok(SavedModel { config: self.model.config.clone(), tensors: self.parameters.snapshot()? })
    }
}

/// A backbone's layers hold rearranged copies of their weights, so they are built anew after each update.
fn rebuild_tuned_layers(model: &mut Model, parameters: &Parameters, layers: usize) -> Result<()> {
    if layers > 0 {
        let weights = parameters.builder(DType::F32, model.backbone.device());
        model.backbone.reload_last(layers, &weights.pp(BACKBONE_PREFIX.trim_end_matches('.')))?;
    }
    Ok(())
}
