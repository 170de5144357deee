//! What cross-validation says about how to use the finder's results.

use glam::Vec2;
use serde::{Deserialize, Serialize};

use super::confidence::{self, Outcome, TOLERANCE};
use super::finder::Found;
use super::geometry::{extent, falloff};
use super::refine::{Path, STEPS};
use super::source::Labels;
use crate::Result;
use crate::matching::TransferredPoint;
use crate::model::ConfidenceWeights;
use crate::scene::Rect;

/// How firmly the confidence's weights stay with the model's own.
const PRIOR_FIRMNESS: f32 = 2.0;
/// One photo's keypoints tend to be right or wrong together, so they count as at most this many.
const OUTCOMES_PER_PHOTO: f32 = 6.0;
/// The error, as a share of the object's size, that counts as half a miss in choosing the refinement.
const HALF_MISS: f32 = 0.03;
/// The keypoints by which another use of the refinement must beat the default one.
const DEFAULT_ADVANTAGE: f32 = 0.5;
/// The share of the refinement that is used unless cross-validation finds a better one.
const DEFAULT_SHARE: f32 = 0.85;

/// A source's labels, and what was found on its photo by a finder that had not seen that photo.
#[derive(Clone, Copy)]
pub struct HeldOut<'a> {
    /// The source's index in the caller's list.
    pub source: usize,
    pub labels: &'a Labels,
    pub found: &'a [Found],
}

impl HeldOut<'_> {
    /// The length that errors are measured against: the longer side of the labels' extent.
    pub fn object_size(&self) -> f32 {
        let size = extent(self.labels.present()).longest_side();
        if size >= 1.0 { size } else { Rect::from(self.labels.crop).longest_side() }
    }

    /// Each labelled keypoint that could be found: its index, its label and what was found.
    pub fn compared(&self) -> impl Iterator<Item = (usize, Vec2, &Found)> {
        let pairs = self.labels.keypoints.iter().zip(self.found).enumerate();
        pairs.filter_map(|(index, (label, found))| {
            found.signs.and(label.map(|label| (index, label, found)))
        })
    }
}

/// Turns what the finder found into positions and confidences.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Readout {
    refinement: Refinement,
    confidence: ConfidenceWeights,
}

/// How much of the refinement to use. It helps most on rigid objects, and can harm on others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Refinement {
    steps: u8,
    /// How far to go from the unrefined position to the refined one.
    share: f32,
}

impl Refinement {
    fn apply(self, path: &Path) -> Vec2 {
        path[0].lerp(path[usize::from(self.steps)], self.share)
    }

    fn best(held_out: &[HeldOut]) -> Self {
        let default = Self { steps: STEPS as u8, share: DEFAULT_SHARE };
        let misses = |refinement: Self| -> f32 {
            let errors = held_out.iter().flat_map(|source| {
                let size = source.object_size();
                let error = move |(_, label, found): (_, Vec2, &Found)| {
                    refinement.apply(&found.path).distance(label) / size
                };
                source.compared().map(error)
            });
            errors.map(|error| 1.0 - falloff(error, HALF_MISS)).sum()
        };
        let others = (1..=STEPS as u8)
            .flat_map(|steps| [0.25, 0.5, 0.75, 1.0].map(|share| Self { steps, share }));
        let scored = others.map(|other| (other, misses(other)));
        let least = (default, misses(default) - DEFAULT_ADVANTAGE);
        scored.fold(least, |best, other| if other.1 < best.1 { other } else { best }).0
    }
}

impl Readout {
    /// With nothing held out, it has the model's own weights and the usual refinement.
    pub fn new(held_out: &[HeldOut], model_weights: &ConfidenceWeights) -> Result<Self> {
        let mut readout =
            Self { refinement: Refinement::best(held_out), confidence: *model_weights };
        let outcomes = Vec::from_iter(held_out.iter().flat_map(|source| readout.outcomes(source)));
        readout.confidence = confidence::fit(&outcomes, model_weights, PRIOR_FIRMNESS)?;
        Ok(readout)
    }

    /// Whether each keypoint was right. One that the source has no label for counts as wrong.
    pub fn outcomes(&self, source: &HeldOut) -> Vec<Outcome> {
        let reach = TOLERANCE * source.object_size();
        let weight = (OUTCOMES_PER_PHOTO / source.found.len() as f32).min(1.0);
        let outcome = |(label, found): (&Option<Vec2>, &Found)| {
            let position = self.refinement.apply(&found.path);
            let is_right = label.is_some_and(|label| label.distance(position) <= reach);
            Some(Outcome { signs: found.signs?, is_right, weight })
        };
        source.labels.keypoints.iter().zip(source.found).filter_map(outcome).collect()
    }

    /// The position is kept within `area`.
    pub fn read(&self, found: &Found, area: Rect) -> TransferredPoint {
        let position = self.refinement.apply(&found.path).max(area.min.into()).min(area.max.into());
        let confidence = found.signs.map_or(0.0, |signs| signs.confidence(&self.confidence));
        TransferredPoint { position: position.into(), confidence }
    }

    pub fn is_valid(&self) -> bool {
        usize::from(self.refinement.steps) <= STEPS
            && (0.0..=1.0).contains(&self.refinement.share)
            && self.confidence.iter().all(|weight| weight.is_finite())
    }
}
