//! Measuring a model on a dataset, through the code that serves requests.

mod comparison;
mod corners;
mod labelling;
mod metrics;
mod pairs;
mod protocol;
mod report;
mod run;
mod sets;
mod table;
mod transfer;
mod trials;

pub use labelling::{Drawn, Draws, evaluate_labelling};
pub use metrics::{Outcome, mean};
pub use pairs::evaluate;
pub use protocol::Protocol;
pub use report::html_report;
pub use run::{SampleFeatures, SampleKeys};
pub use sets::evaluate_sets;
pub use transfer::evaluate_transfer;
pub use trials::{Trial, Trials};

/// Which pairs to score, and how.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Settings {
    /// How the pairs are prepared.
    #[arg(long, value_enum, default_value_t)]
    pub protocol: Protocol,
    /// The most pairs of a category; past it they are sampled. A dataset's own pair list is used whole.
    #[arg(long, default_value_t = 1000)]
    pub pairs: usize,
    /// Seeds the choice of pairs, the order of their points, and any outliers or warps.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}
