//! `edsgm`.

mod convert;
mod folder_run;
mod inputs;
mod label;
mod learn;
mod learning_report;
mod pair_batches;
mod pairs;
mod set;
mod transfer;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser};

use super::Program;
use super::logging::LogConfig;
use crate::frontend::{LimitFlags, RuntimeFlags};
use crate::serve::{ServeConfig, serve};
use crate::store::DEFAULT_MODEL;

/// Labels keypoints on photos from a few labelled ones, and matches keypoints between photos.
#[derive(Parser)]
#[command(name = "edsgm", version)]
pub enum Command {
    /// Serve the HTTP and gRPC APIs, and the playground.
    Serve {
        #[command(flatten)]
        config: ServeConfig,
        #[command(flatten)]
        logging: LogConfig,
    },
    /// Learn a template from labelled photos, and report the errors to expect and doubtful labels.
    Learn(learn::Learn),
    /// Label photos from a template or from labelled photos. The same command resumes a stopped run.
    Label(label::Label),
    /// Match two photos, or a list of pairs, and print the JSON that the server would answer.
    Match(pairs::Match),
    /// Label photos from one labelled photo, as `label` does from many.
    Transfer(transfer::Transfer),
    /// Find cycle-consistent tracks through many photos with keypoints.
    MatchSet(set::MatchSet),
    /// Write labels in another format.
    Convert(convert::Convert),
}

#[derive(Args)]
struct ModelFlags {
    /// A built-in model (edsgm-dinov2, edsgm-vgg16) or a model folder.
    #[arg(long, env = "EDSGM_MODEL", default_value = DEFAULT_MODEL, value_name = "NAME|DIR")]
    model: PathBuf,
    #[command(flatten)]
    runtime: RuntimeFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Program for Command {
    fn logging(&self) -> LogConfig {
        if let Self::Serve { logging, .. } = self { logging.clone() } else { LogConfig::default() }
    }

    fn run(self) -> Result<()> {
        match self {
            Self::Serve { config, .. } => serve(config),
            Self::Learn(command) => command.run(),
            Self::Label(command) => command.run(),
            Self::Match(command) => command.run(),
            Self::Transfer(command) => command.run(),
            Self::MatchSet(command) => command.run(),
            Self::Convert(command) => command.run(),
        }
    }
}
