//! Label Studio's JSON: a task for each photo, whose regions are given in percent of its size.

mod read;
mod write;

pub use read::{parse, recognises};
pub use write::add_files;

/// Starts the address of a file that Label Studio serves from its own machine.
const LOCAL_FILES: &str = "/data/local-files/?d=";
