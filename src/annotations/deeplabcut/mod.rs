//! DeepLabCut's CSV files. The header rows are `scorer`, perhaps `individuals`, `bodyparts` and
//! `coords`. Each later row is a photo, named in one column or three, or a numbered frame of a video.

mod read;
mod write;

pub use read::{config_of, is_project, parse, parse_project, recognises};
pub use write::{add_files, is_one_file};

/// The folder of a project that holds a folder of photos and labels for each video.
const LABELED_DATA: &str = "labeled-data";
/// Starts the name of a label file. An underscore and the scorer follow.
pub const COLLECTED_DATA: &str = "CollectedData";
/// The individual whose body parts belong to no animal. It is read as a category of this name.
pub const UNIQUE_PARTS: &str = "single";
