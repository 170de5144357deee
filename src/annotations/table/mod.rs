//! Tables of keypoints: long, with a row for each keypoint, or wide, with a row for each object.
//! ImageJ, napari, SLEAP and Make Sense write such tables. docs/formats.md states the rules.

mod axes;
mod columns;
mod read;
mod rows;
mod write;

pub use axes::names_axes;
pub use read::{parse, parse_titled};
pub use rows::{Row, SEPARATORS, check_decimal_commas, split, split_at};
pub use write::{Layout, encode, number_cell, text_cell, to_text};
