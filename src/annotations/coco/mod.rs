//! COCO keypoints: one JSON file that lists `images`, `categories` and `annotations`.

mod read;
mod write;

pub use read::parse;
pub use write::{FileNames, encode};
