//! Training, evaluation, and a look at a dataset.

pub mod calibrate;
pub mod check;
pub mod dataset;
pub mod eval;
pub mod features;
pub mod fit;
pub mod history;
pub mod inspect;
mod unreadable;
mod view;
mod warp;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// A separate random generator for each purpose and index. So no draw depends on how many came
/// before it, on the number of threads, or on where a run was resumed.
fn generator(seed: u64, purpose: &str, index: usize) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(Sha256::digest(format!("{seed}/{purpose}/{index}")).into())
}
