//! What a caller can ask of a match, and what comes back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default)]
pub struct MatchOptions {
    /// Leave out points that have no counterpart, in place of matching as many as possible.
    pub allow_unmatched: bool,
    /// Add the soft matching matrix: a row for each source point, a column for each target point.
    pub return_matrix: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Matching {
    pub model: String,
    /// In the order of their source points.
    pub matches: Vec<Match>,
    pub unmatched_source: Vec<usize>,
    pub unmatched_target: Vec<usize>,
    /// If asked for: a row for each source point, a column for each target point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Vec<Vec<f32>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    pub model: String,
    /// In the order of the source's keypoints.
    pub keypoints: Vec<TransferredPoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TransferredPoint {
    /// x and y, in pixels of the target as a viewer shows it.
    pub position: [f32; 2],
    /// About the chance that the point is there. It is low for one that is hidden or absent.
    pub confidence: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tracks {
    pub model: String,
    /// Each has, for each photo, an index into its keypoints or none. A keypoint is in one track at
    /// most, and in none if it has no counterpart.
    pub tracks: Vec<Vec<Option<usize>>>,
}
