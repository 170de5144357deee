//! Matches keypoints between two photos with EDSGM, entropy-driven deep graph matching.
//!
//! ```
//! use edsgm::matching::{MatchOptions, Matcher, Pair};
//! use edsgm::scene::{Limits, Photo, Point, Scene};
//!
//! let matcher = Matcher::load("edsgm-dinov2", &Default::default())?;
//! let scene = |file: &str, keypoints: &[Point]| -> anyhow::Result<Scene> {
//!     let (bytes, limits) = (std::fs::read(file)?, Limits::default());
//!     Ok(Scene::new(&Photo::open(&bytes, &limits)?, keypoints, None, matcher.info().image_size, &limits)?)
//! };
//! let matching = matcher.match_pair(&Pair {
//!     // An eye, the other eye and the chin; then the same in another order.
//!     source: scene("examples/astronaut.jpg", &[[203.0, 101.0], [247.0, 104.0], [222.0, 177.0]])?,
//!     target: scene("examples/hopper.jpg", &[[266.0, 328.0], [222.0, 190.0], [307.0, 186.0]])?,
//!     options: MatchOptions::default(),
//! })?;
//! assert_eq!(matching.matches.iter().map(|found| found.target).collect::<Vec<_>>(), [1, 2, 0]);
//! # anyhow::Ok(())
//! ```
//!
//! The default feature `cli` adds the two programs. With `default-features = false` the library
//! builds without their command line, server and trainer.

#![warn(missing_docs)]
// The private modules also hold what only the trainer and the server use. Code that nothing uses is
// reported by the default build.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

pub mod annotations;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod draw;
mod error;
mod files;
#[cfg(feature = "cli")]
mod frontend;
#[cfg(feature = "internals")]
pub mod internals;
pub mod labelling;
pub mod matching;
mod model;
mod monitor;
mod ops;
pub mod scene;
#[cfg(feature = "cli")]
mod serve;
pub mod store;
#[cfg(all(test, feature = "cli"))]
mod tests;
#[cfg(feature = "cli")]
mod train;

pub use error::{Error, Fault, Part, Result};
pub use monitor::{Monitor, Stage};

/// Runs the program `edsgm` on this process's arguments.
#[cfg(feature = "cli")]
pub fn run_edsgm() -> std::process::ExitCode {
    cli::main::<cli::matcher::Command>()
}

/// Runs the program `edsgm-train` on this process's arguments.
#[cfg(feature = "cli")]
pub fn run_edsgm_train() -> std::process::ExitCode {
    cli::main::<cli::trainer::Command>()
}
