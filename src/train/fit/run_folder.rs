//! What a run writes: the best model, its history, and the checkpoint to resume from.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};

use super::config::FitConfig;
use crate::files::{self, write_atomically};

const FORMAT_VERSION: u32 = 1;
const CHECKPOINT: &str = "checkpoint.safetensors";
const HISTORY: &str = "history.json";
const LOCK: &str = ".lock";
const FEATURES: &str = ".features";

/// How a run stood after some steps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub step: usize,
    /// The mean since the entry before.
    pub loss: Option<f64>,
    /// Accuracy on the validation photos, in percent.
    pub validation: Option<f64>,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "step {}", self.step)?;
        self.loss.iter().try_for_each(|loss| write!(f, ", loss {loss:.3}"))?;
        self.validation.iter().try_for_each(|accuracy| write!(f, ", validation {accuracy:.2}%"))
    }
}

/// A checkpoint's metadata. The seed and the step are the whole state of the random generators.
#[derive(Serialize, Deserialize)]
pub struct State {
    format_version: u32,
    pub config: FitConfig,
    pub data_fingerprint: String,
    pub step: usize,
    /// The losses since the last entry of `history`.
    pub losses: Vec<f64>,
    pub history: Vec<Progress>,
}

pub struct Checkpoint {
    pub state: State,
    pub weights: HashMap<String, Tensor>,
    pub optimiser: HashMap<String, Tensor>,
}

impl State {
    pub fn new(config: FitConfig, data_fingerprint: String) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            config,
            data_fingerprint,
            step: 0,
            losses: Vec::new(),
            history: Vec::new(),
        }
    }
}

pub struct RunFolder {
    pub path: PathBuf,
    _lock: File,
}

impl RunFolder {
    /// Takes the folder for this process, and gives the checkpoint to go on from, if any.
    pub fn open(path: &Path, resume: bool) -> Result<(Self, Option<Checkpoint>)> {
        let name = path.display();
        std::fs::create_dir_all(path).with_context(|| format!("cannot create {name}"))?;
        let is_leftover = |entry: &std::fs::DirEntry| {
            [LOCK, FEATURES].iter().any(|own| entry.file_name() == *own)
                || files::is_temporary(&entry.path())
        };
        let has_checkpoint = path.join(CHECKPOINT).exists();
        ensure!(
            resume || !has_checkpoint,
            "{name} already holds a run; continue it with --resume, or choose another --out"
        );
        ensure!(
            has_checkpoint || path.read_dir()?.all(|entry| entry.as_ref().is_ok_and(is_leftover)),
            "{name} is not empty and holds no checkpoint; choose another --out"
        );
        let lock = File::create(path.join(LOCK))?;
        lock.try_lock().ok().with_context(|| format!("another run is writing to {name}"))?;
        let checkpoint =
            has_checkpoint.then(|| read_checkpoint(&path.join(CHECKPOINT))).transpose();
        Ok((
            Self { path: path.to_owned(), _lock: lock },
            checkpoint.with_context(|| format!("cannot read the checkpoint in {name}"))?,
        ))
    }

    /// Where features are kept while the run lasts.
    pub fn features(&self) -> PathBuf {
        self.path.join(FEATURES)
    }

    pub fn save(
        &self,
        state: &State,
        weights: &HashMap<String, Tensor>,
        optimiser: &HashMap<String, Tensor>,
    ) -> Result<()> {
        let parts = [("weights", weights), ("optimiser", optimiser)];
        let tensors = parts.iter().flat_map(|(part, tensors)| {
            tensors.iter().map(move |(name, tensor)| (format!("{part}/{name}"), tensor))
        });
        let metadata = HashMap::from([("state".to_owned(), toml::to_string(state)?)]);
        write_atomically(
            &self.path.join(CHECKPOINT),
            &safetensors::serialize(tensors, Some(metadata))?,
        )?;
        write_atomically(&self.path.join(HISTORY), &serde_json::to_vec(&state.history)?)?;
        Ok(())
    }
}

fn read_checkpoint(path: &Path) -> Result<Checkpoint> {
    let bytes = std::fs::read(path)?;
    let (_, header) = SafeTensors::read_metadata(&bytes)?;
    let state: toml::Table = header
        .metadata()
        .as_ref()
        .and_then(|metadata| metadata.get("state"))
        .context("it has no state")?
        .parse()?;
    if state.get("format_version") != Some(&FORMAT_VERSION.into()) {
        bail!("it is not of format version {FORMAT_VERSION}; upgrade edsgm");
    }
    let tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?;
    let part = |prefix| {
        tensors
            .iter()
            .filter_map(|(name, tensor)| {
                Some((name.strip_prefix(prefix)?.to_owned(), tensor.clone()))
            })
            .collect()
    };
    Ok(Checkpoint {
        state: state.try_into()?,
        weights: part("weights/"),
        optimiser: part("optimiser/"),
    })
}

/// The history of the run that wrote a model folder. A model with none gives an empty one.
pub fn read_history(folder: &Path) -> Result<Vec<Progress>> {
    let path = folder.join(HISTORY);
    if !path.exists() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&files::read_text(&path)?)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// The share of photos that the run in a model folder set aside, if its checkpoint is there to say.
pub fn read_validation_share(folder: &Path) -> Result<Option<f64>> {
    let path = folder.join(CHECKPOINT);
    path.exists()
        .then(|| Ok(read_checkpoint(&path)?.state.config.data.validation_share))
        .transpose()
}
