//! `edsgm-train`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::print;
use crate::dataset::{Dataset, Split, VALIDATION_SHARE};
use crate::store::{DEFAULT_MODEL, Runtime, SavedModel};
use crate::train::features::FeatureCache;
use crate::train::fit::{FitConfig, FitOptions, fit, read_history, read_validation_share};
use crate::train::{eval, inspect};

/// Trains and evaluates EDSGM keypoint matchers.
#[derive(Parser)]
#[command(name = "edsgm-train", version)]
enum Command {
    /// Train a model, and write a folder that `edsgm serve --model` loads.
    Fit(Fit),
    /// Score a model on a dataset, category by category.
    Eval(Eval),
    /// Count a dataset's objects, list its problems, and draw a sheet of samples.
    Inspect(Inspect),
}

#[derive(Args)]
struct Fit {
    /// The run's settings.
    #[arg(long, value_name = "FILE.toml")]
    config: PathBuf,
    /// Use this seed in place of the config's.
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    options: FitOptions,
}

#[derive(Args)]
struct Eval {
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
    #[command(flatten)]
    settings: eval::Settings,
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
    runtime: Runtime,
}

#[derive(Args)]
struct Inspect {
    /// The dataset, in any of the known layouts.
    #[arg(long, value_name = "DIR|FILE")]
    data: PathBuf,
    /// Draw samples of each category, one colour a label, into this picture.
    #[arg(long, value_name = "FILE.png")]
    sheet: Option<PathBuf>,
}

pub fn run() -> Result<()> {
    match Command::parse() {
        Command::Fit(command) => command.run(),
        Command::Eval(command) => command.run(),
        Command::Inspect(command) => command.run(),
    }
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
        fit(config, &self.options, &stop)
    }
}

impl Eval {
    fn run(self) -> Result<()> {
        let (saved, dataset) = (SavedModel::open(&self.model)?, self.dataset()?);
        let model = saved.load(&self.runtime)?;
        let cache = self
            .cache
            .as_ref()
            .map(|folder| FeatureCache::new(folder, &saved, &model))
            .transpose()?;
        let evaluation = eval::evaluate(&model, &dataset, self.settings, cache.as_ref())?;
        print(&if self.json {
            serde_json::to_string_pretty(&evaluation)?
        } else {
            evaluation.to_string()
        })?;
        if let Some(path) = &self.report {
            let page = eval::html_report(&evaluation, &read_history(&self.model)?)?;
            std::fs::write(path, page)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn dataset(&self) -> Result<Dataset> {
        let mut dataset = Dataset::read(&self.data)?;
        for name in &self.categories {
            ensure!(
                dataset.objects.iter().any(|object| object.is_category(name)),
                "the data has no category {name:?}"
            );
        }
        let wants_validation = self.split.contains(&Split::Validation);
        if wants_validation {
            // In `fit`'s order, so that the same photos are set aside.
            dataset.check();
            dataset.set_aside(read_validation_share(&self.model)?.unwrap_or(VALIDATION_SHARE));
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
}

impl Inspect {
    fn run(self) -> Result<()> {
        let mut dataset = Dataset::read(&self.data)?;
        dataset.check();
        print(&inspect::summary(&dataset)?)?;
        ensure!(!dataset.objects.is_empty(), "{} has no usable object", self.data.display());
        if let Some(path) = &self.sheet {
            inspect::sheet(&dataset)?
                .save(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}
