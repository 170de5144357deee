//! What a caller can ask of a match, and what comes back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Monitor, Result, Stage};

/// How to match a pair, and what to return.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatchOptions {
    /// Leave out points that have no counterpart, in place of matching as many as possible.
    pub allow_unmatched: bool,
    /// Add the soft matching matrix: a row for each source point, a column for each target point.
    pub return_matrix: bool,
}

/// Which keypoint of the source matches which of the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matching {
    /// The name of the model that made this.
    pub model: String,
    /// The matches, in the order of their source points.
    pub matches: Vec<Match>,
    /// The indices of the source's keypoints that are in no match.
    pub unmatched_source: Vec<usize>,
    /// The indices of the target's keypoints that are in no match.
    pub unmatched_target: Vec<usize>,
    /// The soft matching, if asked for: a row for each source point, a column for each target point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Vec<Vec<f32>>>,
}

/// Two keypoints that show the same part of an object.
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

/// The keypoints of a labelled photo, found on another photo.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// The name of the model that found them.
    pub model: String,
    /// In the order of the source's keypoints.
    pub keypoints: Vec<TransferredPoint>,
}

/// One keypoint, as found on the target photo.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransferredPoint {
    /// x and y, in pixels of the target as a viewer shows it.
    pub position: [f32; 2],
    /// About the chance that the point is there. It is low for one that is hidden or absent.
    pub confidence: f32,
}

/// Which keypoints of a set of photos show the same part of an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracks {
    /// The name of the model that made this.
    pub model: String,
    /// A track has an entry for each photo: an index into its keypoints, or none. A keypoint is in
    /// one track at most, and in none if it has no counterpart.
    pub tracks: Vec<Vec<Option<usize>>>,
}

/// How long a call spent in each stage. As a [`Monitor`], it adds up the times and never cancels.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageTimes {
    /// The time in [`Stage::Backbone`].
    pub backbone: Duration,
    /// The time in [`Stage::Head`].
    pub head: Duration,
    /// The time in [`Stage::Solver`].
    pub solver: Duration,
}

impl Monitor for StageTimes {
    fn progress(&mut self, _: f32) -> Result<()> {
        Ok(())
    }

    fn spent(&mut self, stage: Stage, time: Duration) {
        match stage {
            Stage::Backbone => self.backbone += time,
            Stage::Head => self.head += time,
            Stage::Solver => self.solver += time,
        }
    }
}
