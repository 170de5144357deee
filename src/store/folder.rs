//! The model folder: `config.json` and `model.safetensors`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::files::{self, write_atomically};
use crate::model::ModelConfig;

pub const DEFAULT_MODEL: &str = "edsgm-dinov2";
/// Starts the names of fine-tuned backbone weights. The head's start with `head.`.
pub const BACKBONE_PREFIX: &str = "backbone.";

const FORMAT_VERSION: u64 = 1;
const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";

macro_rules! built_in {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../models/", $name, "/config.json")),
            include_bytes!(concat!("../../models/", $name, "/model.safetensors")),
        )
    };
}

static BUILT_IN: [(&str, &str, &[u8]); 2] = [built_in!("edsgm-dinov2"), built_in!("edsgm-vgg16")];

/// A model's trained parts, on the CPU.
#[derive(Clone)]
pub struct SavedModel {
    pub config: ModelConfig,
    pub tensors: HashMap<String, Tensor>,
}

impl SavedModel {
    /// Opens a built-in model by its name, or else a folder.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let path = name.as_ref();
        if let Some((_, config, weights)) =
            BUILT_IN.iter().find(|(name, ..)| path.as_os_str() == *name)
        {
            return Self::parse(config, weights);
        }
        let names = BUILT_IN.map(|(name, ..)| name).join(", ");
        ensure!(
            path.is_dir(),
            "{} is neither a model folder nor a built-in model ({names})",
            path.display()
        );
        let read = || {
            Self::parse(
                &files::read_text(&path.join(CONFIG))?,
                &std::fs::read(path.join(WEIGHTS)).context(WEIGHTS)?,
            )
        };
        read().with_context(|| format!("cannot load the model in {}", path.display()))
    }

    fn parse(config: &str, weights: &[u8]) -> Result<Self> {
        let mut fields: Map<String, Value> = serde_json::from_str(config).context(CONFIG)?;
        match fields.remove("format_version").and_then(|version| version.as_u64()) {
            Some(FORMAT_VERSION) => {}
            Some(version) => bail!(
                "{CONFIG} has format version {version}, and this release reads {FORMAT_VERSION}; upgrade edsgm"
            ),
            None => bail!("{CONFIG} has no `format_version`, so edsgm-train did not write it"),
        }
        let config: ModelConfig =
            serde_path_to_error::deserialize(Value::Object(fields)).context(CONFIG)?;
        config.validate().context(CONFIG)?;
        let tensors =
            candle_core::safetensors::load_buffer(weights, &Device::Cpu).context(WEIGHTS)?;
        for (name, tensor) in &tensors {
            let total = tensor.to_dtype(candle_core::DType::F32)?.sum_all()?.to_scalar::<f32>()?;
            ensure!(
                total.is_finite(),
                "{WEIGHTS} is damaged: `{name}` holds values that are not finite"
            );
        }
        Ok(Self { config, tensors })
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            format_version: u64,
            #[serde(flatten)]
            config: &'a ModelConfig,
        }
        let config = serde_json::to_string_pretty(&Versioned {
            format_version: FORMAT_VERSION,
            config: &self.config,
        })?;
        write_atomically(&folder.join(WEIGHTS), &safetensors::serialize(&self.tensors, None)?)?;
        write_atomically(&folder.join(CONFIG), format!("{config}\n").as_bytes())?;
        Ok(())
    }
}
