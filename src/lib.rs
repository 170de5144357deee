//! Matches keypoints between two photos with EDSGM, entropy-driven deep graph matching.

pub mod cli;
pub mod dataset;
pub mod draw;
pub mod matching;
pub mod model;
pub mod ops;
pub mod scene;
pub mod serve;
pub mod store;
mod text;
pub mod train;
