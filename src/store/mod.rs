//! Where models come from: built in, or a folder, joined with their pretrained backbone.

mod folder;
mod pretrained;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
pub use folder::{BACKBONE_PREFIX, DEFAULT_MODEL, SavedModel};

use self::pretrained::Pretrained;
use crate::model::{Backbone, BackboneKind, Head, Model};
use crate::ops::{Arithmetic, map_weights};
pub use crate::ops::{DeviceChoice, Precision};

/// Chooses the cryptography behind HTTPS, unless the program has chosen already. reqwest needs this
/// before it builds a client.
pub(crate) fn install_tls_provider() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

/// How to run a model.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// Where to run: auto, cpu, cuda or cuda:N. `cuda` never falls back to the CPU.
    pub device: DeviceChoice,
    /// The backbone's arithmetic.
    pub precision: Precision,
    /// A copy of the backbone's model.safetensors, to use in place of the Hugging Face cache.
    pub backbone_file: Option<PathBuf>,
}

impl Runtime {
    /// The CPU in f32, against which everything else is checked.
    pub fn reference(&self) -> Self {
        Self { device: DeviceChoice::Cpu, precision: Precision::F32, ..self.clone() }
    }
}

impl SavedModel {
    /// Builds the model on the runtime's device, downloading its backbone if need be.
    pub fn load(&self, runtime: &Runtime) -> Result<Model> {
        let backbone = self.load_backbone(runtime)?;
        let (head, fused) =
            (self.load_head(backbone.device()), runtime.precision == Precision::F16);
        let mut head = head.context("the weights do not fit config.json")?;
        head.fused = fused;
        let small_head = fused.then(|| self.load_head(&Device::Cpu)).transpose()?;
        Ok(Model { config: self.config.clone(), backbone, head, small_head })
    }

    /// A weight that no layer asks for means that the config describes another model.
    fn load_head(&self, device: &Device) -> Result<Head> {
        let (note, asked) = std::sync::mpsc::channel();
        let vb = VarBuilder::from_tensors(self.tensors.clone(), DType::F32, device).rename_f(
            move |name| {
                note.send(name.to_owned()).ok();
                name.to_owned()
            },
        );
        let head = Head::new(&self.config, &vb.pp("head"))?;
        let asked: Vec<String> = asked.try_iter().collect();
        let unused = self
            .tensors
            .keys()
            .find(|name| !name.starts_with(BACKBONE_PREFIX) && !asked.contains(name));
        unused.map_or(Ok(head), |name| Err(anyhow!("no layer uses {name:?}")))
    }

    pub fn load_backbone(&self, runtime: &Runtime) -> Result<Backbone> {
        let device = runtime.device.open(runtime.precision)?;
        let weights = BackboneWeights::open(
            self.config.backbone,
            runtime.backbone_file.as_deref(),
            &self.tensors,
        )?;
        let arithmetic = Arithmetic::new(runtime.precision, &device)?;
        let vb = weights.builder(&device);
        let build = || Backbone::new(self.config.backbone, self.config.image_size, &vb, arithmetic);
        let mut verified = Ok(());
        let backbone = rayon::in_place_scope(|scope| {
            scope.spawn(|_| verified = weights.verify());
            build()
        });
        verified?;
        Ok(backbone?)
    }
}

/// A backbone's published weights, under any that were fine-tuned.
#[derive(Clone)]
pub struct BackboneWeights {
    kind: BackboneKind,
    path: PathBuf,
    published: Arc<MmapedSafetensors>,
    tuned: HashMap<String, Tensor>,
}

impl BackboneWeights {
    pub fn open(
        kind: BackboneKind,
        file: Option<&Path>,
        saved: &HashMap<String, Tensor>,
    ) -> Result<Self> {
        let path = file.map_or_else(|| Pretrained::of(kind).fetch(), |file| Ok(file.to_owned()))?;
        let published = map_weights(&path).or_else(|error| {
            Pretrained::of(kind).verify(&path)?;
            anyhow::bail!(error)
        })?;
        let tuned = saved.iter().filter_map(|(name, tensor)| {
            Some((name.strip_prefix(BACKBONE_PREFIX)?.to_owned(), tensor.clone()))
        });
        Ok(Self { kind, path, published: Arc::new(published), tuned: tuned.collect() })
    }

    fn verify(&self) -> Result<()> {
        Pretrained::of(self.kind).verify(&self.path)
    }

    pub fn builder(&self, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(self.clone()), DType::F32, device.clone())
    }

    fn holder(&self, name: &str) -> &dyn SimpleBackend {
        if self.tuned.contains_key(name) { &self.tuned } else { &*self.published }
    }
}

impl SimpleBackend for BackboneWeights {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        self.holder(name).get(shape, name, init, dtype, device)
    }

    fn get_unchecked(
        &self,
        name: &str,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        self.holder(name).get_unchecked(name, dtype, device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.holder(name).contains_tensor(name)
    }
}
