//! What a caller can ask of a match, and what comes back.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct MatchOptions {
    /// Leave out points that have no counterpart, in place of matching as many as possible.
    #[arg(long)]
    pub allow_unmatched: bool,
    /// Add the soft matching matrix: a row for each source point, a column for each target point.
    #[arg(long)]
    pub return_matrix: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matching {
    pub model: String,
    /// In the order of their source points.
    pub matches: Vec<Match>,
    pub unmatched_source: Vec<usize>,
    pub unmatched_target: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Vec<Vec<f32>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    /// An index into the source's keypoints.
    pub source: usize,
    /// An index into the target's keypoints.
    pub target: usize,
    /// The probability that this match is right: its cell of the soft matching matrix.
    pub confidence: f32,
    /// The mean matching entropy of its two points, from 0 (sure) to 1 (no idea).
    pub entropy: f32,
}
