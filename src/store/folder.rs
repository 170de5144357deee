//! The model folder: `config.json` and `model.safetensors`.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::files::{self, write_atomically};
use crate::model::ModelConfig;
use crate::{Error, Result};

/// The name of the built-in model that the programs use unless they are given another.
pub const DEFAULT_MODEL: &str = "edsgm-dinov2";
/// Starts the names of fine-tuned backbone weights. The head's start with `head.`.
pub const BACKBONE_PREFIX: &str = "backbone.";

const FORMAT_VERSION: u64 = 1;
const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";

/// A model folder that is compiled into the library.
struct BuiltIn {
    name: &'static str,
    config: &'static str,
    weights: &'static [u8],
}

macro_rules! built_in {
    ($name:literal) => {
        BuiltIn {
            name: $name,
            config: include_str!(concat!("../../models/", $name, "/config.json")),
            weights: include_bytes!(concat!("../../models/", $name, "/model.safetensors")),
        }
    };
}

static BUILT_IN: [BuiltIn; 2] = [built_in!("edsgm-dinov2"), built_in!("edsgm-vgg16")];

/// The contents of a model folder: a model's settings and trained weights, without its backbone.
#[derive(Clone)]
pub struct SavedModel {
    pub(crate) config: ModelConfig,
    pub(crate) tensors: HashMap<String, Tensor>,
}

impl SavedModel {
    /// Opens a built-in model by its name, or else a folder.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let path = name.as_ref();
        let parsed = match BUILT_IN.iter().find(|model| path.as_os_str() == model.name) {
            Some(model) => Self::parse(model.config, model.weights),
            None if path.is_dir() => {
                let config = files::read_text(&path.join(CONFIG))?;
                let weights_path = path.join(WEIGHTS);
                let weights =
                    std::fs::read(&weights_path).map_err(Error::io("open", &weights_path))?;
                Self::parse(&config, &weights)
            }
            None => {
                let names = BUILT_IN.each_ref().map(|model| model.name).join(", ");
                return Err(Error::Model(format!(
                    "{} is neither a model folder nor a built-in model ({names})",
                    path.display()
                )));
            }
        };
        parsed.map_err(|cause| {
            Error::Model(format!("cannot load the model in {}: {cause}", path.display()))
        })
    }

    fn parse(config: &str, weights: &[u8]) -> Result<Self, String> {
        Ok(Self { config: parse_config(config)?, tensors: parse_weights(weights)? })
    }

    /// The hash of the backbone's fine-tuned weights, if it has any.
    pub(crate) fn backbone_tuning(&self) -> Result<Option<String>> {
        let mut tuned =
            self.tensors.iter().filter(|(name, _)| name.starts_with(BACKBONE_PREFIX)).peekable();
        let bytes = tuned.peek().is_some().then(|| safetensors::serialize(tuned, None)).transpose();
        let bytes = bytes.map_err(|cause| Error::Model(in_file(WEIGHTS, cause)))?;
        Ok(bytes.map(|bytes| hex::encode(Sha256::digest(bytes))))
    }

    /// Writes the model's two files into `folder`, which must exist.
    pub fn save(&self, folder: &Path) -> Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            format_version: u64,
            #[serde(flatten)]
            config: &'a ModelConfig,
        }
        let versioned = Versioned { format_version: FORMAT_VERSION, config: &self.config };
        let config = serde_json::to_string_pretty(&versioned)
            .map_err(|cause| Error::Model(in_file(CONFIG, cause)))?;
        let weights = safetensors::serialize(&self.tensors, None)
            .map_err(|cause| Error::Model(in_file(WEIGHTS, cause)))?;
        write_atomically(&folder.join(WEIGHTS), &weights)?;
        write_atomically(&folder.join(CONFIG), format!("{config}\n").as_bytes())
    }
}

fn parse_config(text: &str) -> Result<ModelConfig, String> {
    let mut fields: Map<String, Value> =
        serde_json::from_str(text).map_err(|cause| in_file(CONFIG, cause))?;
    let version = fields.remove("format_version").and_then(|version| version.as_u64());
    let version = version.ok_or_else(|| {
        format!("{CONFIG} has no `format_version`, so edsgm-train did not write it")
    })?;
    if version != FORMAT_VERSION {
        return Err(format!(
            "{CONFIG} has format version {version}, and this release reads {FORMAT_VERSION}; upgrade edsgm"
        ));
    }
    let config: ModelConfig = serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|cause| in_file(CONFIG, cause))?;
    config.validate().map_err(|cause| in_file(CONFIG, cause))?;
    Ok(config)
}

fn parse_weights(bytes: &[u8]) -> Result<HashMap<String, Tensor>, String> {
    let tensors = candle_core::safetensors::load_buffer(bytes, &Device::Cpu)
        .map_err(|cause| in_file(WEIGHTS, cause))?;
    for (name, tensor) in &tensors {
        let total = tensor.to_dtype(DType::F32).and_then(|x| x.sum_all()?.to_scalar::<f32>());
        if !total.is_ok_and(f32::is_finite) {
            return Err(format!("{WEIGHTS} is damaged: `{name}` holds values that are not finite"));
        }
    }
    Ok(tensors)
}

fn in_file(file: &str, cause: impl std::fmt::Display) -> String {
    format!("{file}: {cause}")
}
