//! Training a model.

mod augment;
mod config;
mod data;
mod loss;
mod optimiser;
mod parameters;
mod run_folder;
mod sampler;
mod step;
mod validation;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Tensor};
pub use config::FitConfig;
pub use loss::permutation_loss;
pub use parameters::Parameters;
pub use run_folder::{Progress, read_history, read_validation_share};

use self::data::TrainingData;
use self::optimiser::Optimiser;
use self::run_folder::{Checkpoint, RunFolder, State};
use self::step::Stepper;
use self::validation::Validation;
use super::eval::Protocol;
use super::features::FeatureCache;
use crate::frontend::progress;
use crate::model::{Head, Model, ModelConfig};
use crate::store::{BACKBONE_PREFIX, BackboneWeights, Runtime, SavedModel};

/// Where a run reads and writes.
#[derive(Clone, Debug)]
pub struct FitOptions {
    /// One or more datasets, in any of the known layouts. Only their training photos are trained on.
    pub data: Vec<PathBuf>,
    /// The folder for the model and its checkpoint. It must be new or empty.
    pub out: PathBuf,
    /// Continue the run in --out from its checkpoint.
    pub resume: bool,
    /// Keep the frozen backbone's features here, for later runs to share.
    pub cache: Option<PathBuf>,
    pub runtime: Runtime,
}

/// Trains a model into `options.out`. When `stop` is set, it saves a checkpoint and gives up.
pub fn fit(mut config: FitConfig, options: &FitOptions, stop: &AtomicBool) -> Result<()> {
    config.validate()?;
    let (folder, checkpoint) = RunFolder::open(&options.out, options.resume)?;
    let first_weights = starting_point(&mut config, checkpoint.as_ref())?;
    let data = TrainingData::read(&options.data, &config.data)?;
    let Checkpoint { mut state, weights, optimiser } = checkpoint.unwrap_or_else(|| Checkpoint {
        state: State::new(config.clone(), data.fingerprint.clone()),
        weights: first_weights,
        optimiser: HashMap::new(),
    });
    ensure!(
        state.config == config,
        "the run in {} began with another config; resume it with that one",
        options.out.display()
    );
    ensure!(
        state.data_fingerprint == data.fingerprint,
        "the run in {} began with other annotations; resume it with those",
        options.out.display()
    );
    let check_stop = || match stop.load(Ordering::Relaxed) {
        true => Err(anyhow!("interrupted; the same command with --resume continues the run")),
        false => Ok(()),
    };

    let (training, saved) =
        (&config.training, SavedModel { config: config.model.clone(), tensors: weights });
    let published = BackboneWeights::open(
        config.model.backbone,
        options.runtime.backbone_file.as_deref(),
        &saved.tensors,
    )?;
    let parameters = Parameters::new(saved.tensors.clone(), Some(published), config.seed);
    let backbone = saved.load_backbone(&options.runtime)?;
    let device = backbone.device().clone();
    let variables = parameters.builder(DType::F32, &device);
    let mut model = Model {
        config: config.model.clone(),
        backbone,
        head: Head::new(&config.model, &variables.pp("head"))?,
        small_head: None,
    };
    let retune = |model: &mut Model| match training.tune_layers {
        0 => Ok(()),
        layers => {
            model.backbone.reload_last(layers, &variables.pp(BACKBONE_PREFIX.trim_end_matches('.')))
        }
    };
    retune(&mut model)?;
    let optimiser = Optimiser::new(parameters.variables(), &optimiser, training)?;
    let save = |state: &State| folder.save(state, &parameters.snapshot()?, &optimiser.state()?);
    save(&state)?;

    let held_out: usize = data.validation.iter().map(|dataset| dataset.objects.len()).sum();
    tracing::info!(objects = data.subjects.len(), held_out, from_step = state.step, device = %crate::ops::device_name(&device), "training");
    let cache = (training.tune_layers == 0).then(|| {
        FeatureCache::new(options.cache.as_ref().unwrap_or(&folder.features()), &saved, &model)
    });
    let cache = cache.transpose()?;
    let stepper = Stepper::new(&config, &data, &model, cache.as_ref(), check_stop)?;
    let validation = Validation::new(&data.validation, Protocol::Standard, &model, cache.as_ref())?;

    let bar = progress("training", training.steps).with_position(state.step as u64);
    let (mut pairs, mut busy) = (0, Duration::ZERO);
    loop {
        // A model that the run starts from is itself a candidate for the best.
        let due = (state.step % training.checkpoint_every == 0
            && (state.step > 0 || config.start_from.is_some()))
            || state.step == training.steps;
        if due && state.history.last().is_none_or(|entry| entry.step < state.step) {
            let losses = std::mem::take(&mut state.losses);
            let loss =
                (!losses.is_empty()).then(|| losses.iter().sum::<f64>() / losses.len() as f64);
            let entry =
                Progress { step: state.step, loss, validation: validation.accuracy(&model)? };
            bar.suspend(|| tracing::info!("{entry}"));
            if state.history.iter().all(|earlier| earlier.validation <= entry.validation) {
                SavedModel { config: config.model.clone(), tensors: parameters.snapshot()? }
                    .save(&folder.path)?;
            }
            state.history.push(entry);
            save(&state)?;
        }
        if state.step == training.steps {
            break;
        }
        check_stop().or_else(|interrupted| save(&state).and(Err(interrupted)))?;

        let start = Instant::now();
        let (loss, gradients, count) = stepper.gradients(&model, state.step)?;
        let diverged = || {
            format!(
                "training diverged at step {}; lower the learning rates. The last checkpoint and the best model are untouched",
                state.step + 1
            )
        };
        ensure!(loss.is_finite(), "{}: the loss is not finite", diverged());
        optimiser.step(&gradients, state.step, &device).with_context(diverged)?;
        retune(&mut model)?;
        (pairs, busy, state.step) = (pairs + count, busy + start.elapsed(), state.step + 1);
        state.losses.push(loss);
        bar.set_message(format!("loss {loss:.3}"));
        bar.inc(1);
    }
    bar.finish_and_clear();

    calibrate(&folder, &data, &options.runtime, cache.as_ref())?;
    if folder.features().exists() {
        std::fs::remove_dir_all(folder.features())?;
    }
    let pairs_per_second = (100.0 * pairs as f64 / busy.as_secs_f64().max(1e-9)).round() / 100.0;
    tracing::info!(pairs_per_second, folder = ?folder.path, "saved the model");
    Ok(())
}

/// The weights that a run begins with. A model to start from also decides the architecture.
fn starting_point(
    config: &mut FitConfig,
    checkpoint: Option<&Checkpoint>,
) -> Result<HashMap<String, Tensor>> {
    let Some(name) = &config.start_from else { return Ok(HashMap::new()) };
    // A checkpoint holds all that came from that model, which may be gone by now.
    let start = match checkpoint {
        Some(checkpoint) => {
            SavedModel { config: checkpoint.state.config.model.clone(), tensors: HashMap::new() }
        }
        None => SavedModel::open(name)?,
    };
    let renamed = |model: ModelConfig| ModelConfig { name: config.model.name.clone(), ..model };
    ensure!(
        config.model == renamed(ModelConfig::default()),
        "with `start_from`, [model] takes only `name`; the rest comes from {name}"
    );
    config.model = renamed(start.config);
    Ok(start.tensors)
}

/// Sets the best model's temperatures on the validation photos. With none, the config's stay.
fn calibrate(
    folder: &RunFolder,
    data: &TrainingData,
    runtime: &Runtime,
    cache: Option<&FeatureCache>,
) -> Result<()> {
    let mut saved = SavedModel::open(std::path::absolute(&folder.path)?)?;
    let mut model = saved.load(runtime)?;
    let mut best = |protocol| {
        Validation::new(&data.validation, protocol, &model, cache)?.best_temperature(&mut model)
    };
    let calibration = &mut saved.config.calibration;
    calibration.all_matched = best(Protocol::Standard)?.unwrap_or(calibration.all_matched);
    calibration.allow_unmatched =
        best(Protocol::AllLabelled)?.unwrap_or(calibration.allow_unmatched);
    Ok(saved.save(&folder.path)?)
}
