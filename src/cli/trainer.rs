//! `edsgm-train`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use clap::{Args, Parser};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::paths::check_not_input;
use super::{Program, print};
use crate::frontend::RuntimeFlags;
use crate::matching::Matcher;
use crate::store::{DEFAULT_MODEL, SavedModel};
use crate::train::calibrate::calibrate;
use crate::train::dataset::{Dataset, Split};
use crate::train::features::FeatureCache;
use crate::train::fit::{DataConfig, FitConfig, FitOptions, fit, read_config};
use crate::train::{check, eval, history, inspect};

/// Trains and evaluates EDSGM keypoint matchers.
#[derive(Parser)]
#[command(name = "edsgm-train", version)]
pub enum Command {
    /// Train a model, and write a folder that `edsgm serve --model` loads.
    Fit(Fit),
    /// Score a model on a dataset, category by category.
    Eval(Eval),
    /// Fit the confidence of labelling to a model, and save it in the model's config.json.
    Calibrate(Calibrate),
    /// Count a dataset's objects, list its problems, and draw a sheet of samples.
    Inspect(Inspect),
    /// Check that a GPU computes what the CPU does, in operations, models and training, and time it.
    Check {
        #[command(flatten)]
        settings: check::Settings,
        /// Print JSON in place of the table.
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Fit {
    /// The run's settings.
    #[arg(long, value_name = "FILE.toml")]
    config: PathBuf,
    /// Use this seed in place of the config's.
    #[arg(long)]
    seed: Option<u64>,
    /// One or more datasets, in any of the known layouts. Only their training photos are trained on.
    #[arg(long, required = true, num_args = 1.., value_name = "DIR|FILE")]
    data: Vec<PathBuf>,
    /// The folder for the model and its checkpoint. It must be new or empty.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Continue the run in --out from its checkpoint.
    #[arg(long)]
    resume: bool,
    /// Keep the frozen backbone's features here, for later runs to share.
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    runtime: RuntimeFlags,
}

#[derive(Args)]
pub struct Eval {
    /// A built-in model or a model folder.
    #[arg(long, default_value = DEFAULT_MODEL, value_name = "NAME|DIR")]
    model: PathBuf,
    /// The dataset, in any of the known layouts.
    #[arg(long, value_name = "DIR|FILE")]
    data: PathBuf,
    /// The splits to score, with commas between. By default the test split, or else the only other one.
    /// Where the data has no validation split, `validation` is what the model's run set aside, or with
    /// no checkpoint in its folder, what `fit` sets aside by default.
    #[arg(long, value_enum, value_delimiter = ',')]
    split: Vec<Split>,
    /// Score only these categories, with commas between.
    #[arg(long, value_delimiter = ',')]
    categories: Vec<String>,
    /// What to score.
    #[arg(long, value_enum, default_value_t)]
    task: Task,
    #[command(flatten)]
    settings: eval::Settings,
    #[command(flatten)]
    draws: eval::Draws,
    /// Print JSON in place of the table.
    #[arg(long)]
    json: bool,
    /// Also write a page with the training curves and the best and worst pairs.
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Keep the backbone's features here, for later runs to share.
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    runtime: RuntimeFlags,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Task {
    /// Matching pairs, beside the backbone's features alone.
    #[default]
    Match,
    /// Finding one photo's keypoints in another, beside the nearest feature at twice the size.
    Transfer,
    /// Learning from a few photos of the training split, and labelling the scored ones.
    Label,
    /// Tracks through sets of 10 photos, beside matching pair by pair.
    Sets,
}

#[derive(Args)]
pub struct Calibrate {
    /// The model's folder.
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// One or more datasets, in any of the known layouts. Only their training photos are used.
    #[arg(long, required = true, num_args = 1.., value_name = "DIR|FILE")]
    data: Vec<PathBuf>,
    /// How many templates to learn and try.
    #[arg(long, default_value_t = 50)]
    templates: usize,
    #[command(flatten)]
    runtime: RuntimeFlags,
}

#[derive(Args)]
pub struct Inspect {
    /// The dataset, in any of the known layouts.
    #[arg(long, value_name = "DIR|FILE")]
    data: PathBuf,
    /// Draw samples of each category, one colour a label, into this picture.
    #[arg(long, value_name = "FILE.png")]
    sheet: Option<PathBuf>,
}

impl Program for Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Fit(command) => command.run(),
            Self::Eval(command) => command.run(),
            Self::Calibrate(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Check { settings, json } => {
                let report = check::check(&settings)?;
                show(&report, json)?;
                let failures = report.checks.iter().filter(|check| !check.passed).count();
                ensure!(failures == 0, "{failures} checks failed");
                Ok(())
            }
        }
    }
}

fn show(result: &(impl serde::Serialize + ToString), json: bool) -> Result<()> {
    print(&if json { serde_json::to_string_pretty(result)? } else { result.to_string() })
}

/// Refuses an `out` that is one of the dataset's own files.
fn read_dataset(path: &Path, out: Option<&Path>) -> Result<Dataset> {
    let dataset = Dataset::read(path)?;
    if let Some(out) = out {
        let files = dataset.objects.iter().flat_map(|object| [&object.photo, &object.annotation]);
        check_not_input(out, files.chain(dataset.problems.iter().map(|problem| &problem.file)))?;
    }
    Ok(dataset)
}

impl Fit {
    fn run(self) -> Result<()> {
        let mut config = FitConfig::read(&self.config)?;
        config.seed = self.seed.unwrap_or(config.seed);
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal asks for a checkpoint; a second does not wait for it.
            signal_hook::flag::register_conditional_default(signal, stop.clone())?;
            signal_hook::flag::register(signal, stop.clone())?;
        }
        let Self { data, out, resume, cache, runtime, .. } = self;
        fit(config, &FitOptions { data, out, resume, cache, runtime: runtime.runtime() }, &stop)
    }
}

impl Eval {
    fn run(self) -> Result<()> {
        ensure!(
            self.report.is_none() || self.task == Task::Match,
            "--report is only for --task match"
        );
        let mut saved = SavedModel::open(&self.model)?;
        let dataset = self.dataset()?;
        let model = saved.load(&self.runtime.runtime())?;
        let cache = self
            .cache
            .as_ref()
            .map(|folder| FeatureCache::new(folder, &saved, &model))
            .transpose()?;
        let evaluation = match self.task {
            Task::Match => eval::evaluate(&model, &dataset, self.settings, cache.as_ref())?,
            Task::Sets => {
                return show(
                    &eval::evaluate_sets(&model, &dataset, self.settings, cache.as_ref())?,
                    self.json,
                );
            }
            Task::Label => {
                let pool = training_split(&self.data)?;
                let matcher = Matcher::from_model(model);
                let scores =
                    eval::evaluate_labelling(&matcher, &pool, &dataset, self.draws, self.settings)?;
                return show(&scores, self.json);
            }
            Task::Transfer => {
                saved.config.image_size *= 2;
                let baseline = saved.load(&self.runtime.runtime())?;
                let matcher = Matcher::from_model(model);
                return show(
                    &eval::evaluate_transfer(&matcher, &baseline, &dataset, self.settings)?,
                    self.json,
                );
            }
        };
        show(&evaluation, self.json)?;
        if let Some(path) = &self.report {
            let page = eval::html_report(&evaluation, &history::read(&self.model)?)?;
            crate::files::write_atomically(path, page.as_bytes())?;
        }
        Ok(())
    }

    fn dataset(&self) -> Result<Dataset> {
        let mut dataset = read_dataset(&self.data, self.report.as_deref())?;
        for name in &self.categories {
            ensure!(
                dataset.objects.iter().any(|object| object.is_category(name)),
                "the data has no category {name:?}"
            );
        }
        let wants_validation = self.split.contains(&Split::Validation);
        if wants_validation {
            // `fit` sets photos aside from those that pass the check.
            dataset.check();
            if dataset.objects.iter().all(|object| object.split != Split::Validation) {
                self.data_config()?.mark_validation(&mut dataset);
            }
        }
        let held_out = dataset.objects.iter().map(|object| object.split).max();
        if self.split.is_empty() && held_out == Some(Split::Train) {
            tracing::warn!(
                "the data has no test or validation split, so all of it is scored; a model trained on it will look too good"
            );
        }
        dataset.retain(|object| {
            let in_split = if self.split.is_empty() {
                Some(object.split) == held_out
            } else {
                self.split.contains(&object.split)
            };
            in_split
                && (self.categories.is_empty()
                    || self.categories.iter().any(|name| object.is_category(name)))
        });
        if !wants_validation {
            dataset.check();
        }
        dataset.warn_of_problems();
        Ok(dataset)
    }

    /// The `[data]` settings of the run that trained the model.
    fn data_config(&self) -> Result<DataConfig> {
        let config = read_config(&self.model)?;
        if config.is_none() {
            tracing::warn!(
                "the model has no checkpoint to say which photos its run set aside, so those that `fit` sets aside by default are scored; if it was trained on them, it will look too good"
            );
        }
        Ok(config.unwrap_or_default().data)
    }
}

impl Calibrate {
    fn run(self) -> Result<()> {
        ensure!(self.model.is_dir(), "{} is not a model's folder", self.model.display());
        let mut saved = SavedModel::open(self.model.canonicalize()?)?;
        let datasets =
            self.data.iter().map(|path| training_split(path)).collect::<Result<Vec<_>>>()?;
        let matcher = Matcher::new(&saved, &self.runtime.runtime())?;
        saved.config.label_confidence = calibrate(&matcher, &datasets, self.templates)?;
        Ok(saved.save(&self.model)?)
    }
}

fn training_split(path: &Path) -> Result<Dataset> {
    let mut dataset = Dataset::read(path)?;
    dataset.retain(|object| object.split == Split::Train);
    dataset.check();
    Ok(dataset)
}

impl Inspect {
    fn run(self) -> Result<()> {
        let mut dataset = read_dataset(&self.data, self.sheet.as_deref())?;
        dataset.check();
        print(&inspect::summary(&dataset)?)?;
        ensure!(!dataset.objects.is_empty(), "{} has no usable object", self.data.display());
        if let Some(path) = &self.sheet {
            crate::draw::save(&inspect::sheet(&dataset)?, path)?;
        }
        Ok(())
    }
}
