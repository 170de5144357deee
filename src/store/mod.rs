//! Where a model comes from, and how it is run.

mod backbone_weights;
mod folder;
mod gpu_check;
mod hub;
mod pretrained;
mod published;

use std::path::PathBuf;

use candle_core::{DType, Device};
use candle_nn::VarBuilder;

pub(crate) use self::backbone_weights::BackboneWeights;
pub(crate) use self::folder::BACKBONE_PREFIX;
pub use self::folder::{DEFAULT_MODEL, SavedModel};
#[cfg(feature = "cli")]
pub(crate) use self::hub::install_tls_provider;
use crate::model::{Backbone, Head, Model, Reference};
use crate::ops::Arithmetic;
pub use crate::ops::{DeviceChoice, Precision};
use crate::{Error, Result};

/// How to run a model.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// Where to run.
    pub device: DeviceChoice,
    /// The backbone's arithmetic.
    pub precision: Precision,
    /// A copy of the backbone's model.safetensors, to use in place of the Hugging Face cache.
    pub backbone_file: Option<PathBuf>,
}

impl Runtime {
    /// The CPU in f32, against which everything else is checked.
    #[cfg(feature = "cli")]
    pub(crate) fn reference(&self) -> Self {
        Self { device: DeviceChoice::Cpu, precision: Precision::F32, ..self.clone() }
    }
}

impl SavedModel {
    /// Builds the model on the runtime's device, downloading its backbone if need be.
    pub(crate) fn load(&self, runtime: &Runtime) -> Result<Model> {
        let backbone = self.load_backbone(runtime)?;
        let device = backbone.device();
        let head = self.load_head(&Device::Cpu)?;
        let gpu_head = (!device.is_cpu()).then(|| self.load_head(device)).transpose()?;
        let model = Model { config: self.config.clone(), backbone, head, gpu_head };
        if model.gpu_head.is_some() {
            Reference::of(&model).map_err(gpu_check::disagreement)?;
        }
        Ok(model)
    }

    pub(crate) fn load_backbone(&self, runtime: &Runtime) -> Result<Backbone> {
        let kind = self.config.backbone;
        let side = self.config.image_size;
        let file = runtime.backbone_file.as_deref();
        let device = runtime.device.open()?;
        BackboneWeights::open_with(kind, file, &self.tensors, |weights| {
            let build = |device: &Device, precision| -> Result<_> {
                let arithmetic = Arithmetic::new(precision, device)?;
                Ok(Backbone::new(kind, side, &weights.builder(device), arithmetic)?)
            };
            if device.is_cpu() {
                return build(&device, runtime.precision);
            }
            gpu_check::checked_backbone(&device, runtime.precision, side, build)
        })
    }

    /// Fails on a weight that no layer asks for, which means that the config describes another model.
    fn load_head(&self, device: &Device) -> Result<Head> {
        let mismatch = |cause| Error::Model(format!("the weights do not fit config.json: {cause}"));
        let (sender, receiver) = std::sync::mpsc::channel();
        let record_name = move |name: &str| {
            sender.send(name.to_owned()).ok();
            name.to_owned()
        };
        let vb = VarBuilder::from_tensors(self.tensors.clone(), DType::F32, device);
        let head = Head::new(&self.config, &vb.rename_f(record_name).pp("head"))
            .map_err(|cause| mismatch(cause.to_string()))?;
        let used: Vec<String> = receiver.try_iter().collect();
        let is_unused = |name: &&String| !name.starts_with(BACKBONE_PREFIX) && !used.contains(name);
        match self.tensors.keys().find(is_unused) {
            Some(name) => Err(mismatch(format!("no layer uses {name:?}"))),
            None => Ok(head),
        }
    }
}
