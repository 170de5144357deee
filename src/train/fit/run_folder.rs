//! What a run writes: the best model, its history, and the checkpoint to resume from.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};

use super::config::FitConfig;
use super::trainee::Trainee;
use crate::files::{self, write_atomically};
use crate::train::history;

const FORMAT_VERSION: u32 = 1;
const CHECKPOINT: &str = "checkpoint.safetensors";
const LOCK: &str = ".lock";
const FEATURES: &str = ".features";

/// A checkpoint's metadata. The seed and the step are the whole state of the random generators.
#[derive(Serialize, Deserialize)]
pub struct State {
    format_version: u32,
    pub config: FitConfig,
    pub data_fingerprint: String,
    pub step: usize,
    /// The losses since the last entry of `history`.
    pub losses: Vec<f64>,
    pub history: Vec<history::Entry>,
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

    /// Whether this step ends an interval, and has not been validated yet.
    pub fn needs_validation(&self) -> bool {
        let training = &self.config.training;
        // The model that a run starts from is itself a candidate for the best.
        let has_model = self.step > 0 || self.config.start_from.is_some();
        let ends_interval = has_model && self.step.is_multiple_of(training.checkpoint_every);
        (ends_interval || self.step == training.steps)
            && self.history.last().is_none_or(|entry| entry.step < self.step)
    }
}

pub struct RunFolder {
    pub path: PathBuf,
    _lock: File,
}

impl RunFolder {
    /// Locks the folder for this process. It must be empty or, to resume, may hold a checkpoint.
    pub fn open(path: &Path, resume: bool) -> Result<Self> {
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
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// The checkpoint to resume from, if there is one.
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        checkpoint_in(&self.path)
    }

    /// Where features are kept while the run lasts.
    pub fn features(&self) -> PathBuf {
        self.path.join(FEATURES)
    }

    /// Writes the checkpoint and the history.
    pub fn save(&self, state: &State, trainee: &Trainee) -> Result<()> {
        let parts =
            [("weights", trainee.snapshot()?.tensors), ("optimiser", trainee.optimiser.state()?)];
        let tensors = parts.iter().flat_map(|(part, tensors)| {
            tensors.iter().map(move |(name, tensor)| (format!("{part}/{name}"), tensor))
        });
        let metadata = HashMap::from([("state".to_owned(), toml::to_string(state)?)]);
        write_atomically(
            &self.path.join(CHECKPOINT),
            &safetensors::serialize(tensors, Some(metadata))?,
        )?;
        history::write(&self.path, &state.history)
    }
}

fn checkpoint_in(folder: &Path) -> Result<Option<Checkpoint>> {
    let path = folder.join(CHECKPOINT);
    let checkpoint = path.exists().then(|| read_checkpoint(&path)).transpose();
    checkpoint.with_context(|| format!("cannot read the checkpoint in {}", folder.display()))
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

/// The config of the run that wrote a model folder, if its checkpoint is still there.
pub fn read_config(folder: &Path) -> Result<Option<FitConfig>> {
    Ok(checkpoint_in(folder)?.map(|checkpoint| checkpoint.state.config))
}
