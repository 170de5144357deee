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
mod trainee;
mod validation;
mod view_features;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
pub use config::{DataConfig, FitConfig};
#[cfg(test)]
pub use loss::permutation_loss;
#[cfg(test)]
pub use parameters::Parameters;
pub use run_folder::read_config;

use self::data::TrainingData;
use self::run_folder::{Checkpoint, RunFolder, State};
use self::sampler::Sampler;
use self::step::Stepper;
use self::trainee::Trainee;
use self::validation::Validation;
use self::view_features::ViewFeatures;
use super::eval::{Protocol, mean};
use super::features::FeatureCache;
use super::history;
use crate::frontend::progress;
use crate::model::ModelConfig;
use crate::ops::device_name;
use crate::store::{Runtime, SavedModel};

/// Where a run reads and writes.
#[derive(Clone, Debug)]
pub struct FitOptions {
    /// One or more datasets, in any of the known layouts. Only their training photos are trained on.
    pub data: Vec<PathBuf>,
    /// The folder for the model and its checkpoint. It must be new or empty.
    pub out: PathBuf,
    /// Whether to continue the run in `out` from its checkpoint.
    pub resume: bool,
    /// A folder that keeps the frozen backbone's features, for later runs to share.
    pub cache: Option<PathBuf>,
    pub runtime: Runtime,
}

/// Trains a model into `options.out`. When `stop` is set, it saves a checkpoint and fails.
pub fn fit(mut config: FitConfig, options: &FitOptions, stop: &AtomicBool) -> Result<()> {
    config.validate()?;
    let folder = RunFolder::open(&options.out, options.resume)?;
    let checkpoint = folder.checkpoint()?;
    let first_weights = starting_point(&mut config, checkpoint.as_ref())?;
    let data = TrainingData::read(&options.data, &config.data)?;
    let Checkpoint { mut state, weights, optimiser } = checkpoint.unwrap_or_else(|| Checkpoint {
        state: State::new(config.clone(), data.fingerprint.clone()),
        weights: first_weights,
        optimiser: HashMap::new(),
    });
    let out = options.out.display();
    ensure!(
        state.config == config,
        "the run in {out} began with another config; resume it with that one"
    );
    ensure!(
        state.data_fingerprint == data.fingerprint,
        "the run in {out} began with other annotations; resume it with those"
    );

    let start = SavedModel { config: config.model.clone(), tensors: weights };
    let mut trainee = Trainee::new(&config, &start, &optimiser, &options.runtime)?;
    folder.save(&state, &trainee)?;
    let model = &trainee.model;
    let held_out: usize = data.validation.iter().map(|dataset| dataset.objects.len()).sum();
    let device = device_name(model.backbone.device());
    tracing::info!(objects = data.objects.len(), held_out, from_step = state.step, %device, "training");

    let cache_folder = options.cache.clone().unwrap_or_else(|| folder.features());
    let is_frozen = config.training.tune_layers == 0;
    let cache = is_frozen.then(|| FeatureCache::new(&cache_folder, &start, model)).transpose()?;
    let cache = cache.as_ref();
    let stepper = Stepper {
        config: &config,
        sampler: Sampler::new(&data, &config)?,
        features: ViewFeatures::new(&config, &data.objects, model, cache, || check_stop(stop))?,
    };
    let mut validation = Validation::new(&data.validation, Protocol::Standard, model, cache)?;
    let pairs_per_second =
        train(&mut trainee, &mut state, &stepper, &mut validation, &folder, stop)?;

    calibrate(&folder, &data, &options.runtime, cache)?;
    if folder.features().exists() {
        std::fs::remove_dir_all(folder.features())?;
    }
    tracing::info!(pairs_per_second, folder = ?folder.path, "saved the model");
    Ok(())
}

/// The training loop. It gives the pairs a second, without the time spent on checkpoints.
fn train(
    trainee: &mut Trainee,
    state: &mut State,
    stepper: &Stepper,
    validation: &mut Validation,
    folder: &RunFolder,
    stop: &AtomicBool,
) -> Result<f64> {
    let steps = state.config.training.steps;
    let bar = progress("training", steps).with_position(state.step as u64);
    let mut pairs = 0;
    let mut busy = Duration::ZERO;
    loop {
        if state.needs_validation() {
            let losses = std::mem::take(&mut state.losses);
            let entry = history::Entry {
                step: state.step,
                loss: (!losses.is_empty()).then(|| mean(losses.into_iter())),
                validation: validation.accuracy(&trainee.model)?,
            };
            bar.suspend(|| tracing::info!("{entry}"));
            if state.history.iter().all(|earlier| earlier.validation <= entry.validation) {
                trainee.snapshot()?.save(&folder.path)?;
            }
            state.history.push(entry);
            folder.save(state, trainee)?;
        }
        if state.step == steps {
            break;
        }
        if let Err(interrupted) = check_stop(stop) {
            folder.save(state, trainee)?;
            return Err(interrupted);
        }

        let start = Instant::now();
        let step = stepper.compute(&trainee.model, state.step)?;
        let diverged = || {
            format!(
                "training diverged at step {}; lower the learning rates. The last checkpoint and the best model are untouched",
                state.step + 1
            )
        };
        ensure!(step.loss.is_finite(), "{}: the loss is not finite", diverged());
        trainee.update(&step.gradients, state.step).with_context(diverged)?;
        state.step += 1;
        state.losses.push(step.loss);
        pairs += step.pairs;
        busy += start.elapsed();
        bar.set_message(format!("loss {:.3}", step.loss));
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok((100.0 * pairs as f64 / busy.as_secs_f64().max(1e-9)).round() / 100.0)
}

fn check_stop(stop: &AtomicBool) -> Result<()> {
    ensure!(
        !stop.load(Ordering::Relaxed),
        "interrupted; the same command with --resume continues the run"
    );
    Ok(())
}

/// The weights that a run begins with. With `start_from`, this also copies that model's settings
/// into `config`.
fn starting_point(
    config: &mut FitConfig,
    checkpoint: Option<&Checkpoint>,
) -> Result<HashMap<String, Tensor>> {
    let Some(name) = &config.start_from else { return Ok(HashMap::new()) };
    // A checkpoint holds everything that came from that model, whose folder may be gone by now.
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

/// Sets the best model's temperatures on the validation photos. If there are none, the model keeps
/// the config's temperatures.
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
