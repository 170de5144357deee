//! Training, evaluation, and a look at a dataset.

pub mod eval;
pub mod features;
pub mod fit;
pub mod inspect;
mod view;
mod warp;

use indicatif::{ProgressBar, ProgressStyle};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// A generator of its own for each purpose, so that no draw depends on how many came before, on the
/// number of threads, or on where a run was resumed.
fn generator(seed: u64, purpose: &str, index: usize) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(Sha256::digest(format!("{seed}/{purpose}/{index}")).into())
}

/// A bar on stderr, hidden when that is not a terminal.
fn progress(task: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:10} {wide_bar} {pos}/{len} {eta} {msg}");
    ProgressBar::new(length as u64)
        .with_prefix(task)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
