//! Ultralytics' YOLO-pose: a YAML file that describes the dataset, and a text file for each photo.
//! Each line is an object: its class, its box's centre and size, and then each keypoint's x, y and
//! perhaps visibility. Positions are fractions of the photo's width and height.

mod read;
mod write;

pub use read::{dataset_file, parse_dataset, parse_labels, recognises_dataset, recognises_labels};
pub use write::{add_files, is_yaml};

const SUBSETS: [&str; 3] = ["train", "val", "test"];
