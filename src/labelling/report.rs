//! What a user learns from cross-validation: the errors to expect, and labels to look at again.

use glam::Vec2;
use serde::{Deserialize, Serialize};

use super::confidence::TOLERANCE;
use super::validation::{HeldOut, Readout};
use crate::scene::Point;

/// A label is suspect if it lies this many of its keypoint's median errors from where it was found,
/// and further than [`TOLERANCE`].
const SUSPECT_ERRORS: f32 = 4.0;
/// Only a keypoint that was found with this confidence casts doubt on a label.
const LEAST_CONFIDENCE: f32 = 0.6;
/// No more suspects than this are listed.
const MOST_SUSPECTS: usize = 1000;

/// How well a template does on its own sources, each labelled as if it had not been learned.
///
/// Each of those trials learns from only three quarters of the photos, so the errors on new photos
/// of the same kind are, if anything, a little smaller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The number of labelled objects that were learned.
    pub sources: usize,
    /// For each keypoint, the error to expect. It is `None` if fewer than two photos have that
    /// keypoint, or if there are more than 256 keypoints.
    pub errors: Vec<Option<ExpectedError>>,
    /// Labels that disagree with what the other photos teach, in the order of the sources.
    pub suspects: Vec<Suspect>,
}

/// The distances between one keypoint's labels and where it was found, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedError {
    /// Half of the errors are within this.
    pub median: f32,
    /// Nine in ten are within this.
    pub percentile_90: f32,
    /// The number of labels that these figures rest on.
    pub labels: usize,
}

/// A label that may be a slip.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    /// An index into the sources.
    pub source: usize,
    /// An index into the keypoints.
    pub keypoint: usize,
    /// Where the other photos suggest that the keypoint is.
    pub expected: Point,
    /// How far that is from the label, in pixels.
    pub distance: f32,
    /// The keypoint with which this one seems to have changed places, if any.
    pub swapped_with: Option<usize>,
}

/// A label, and what was found in its place.
struct Comparison {
    keypoint: usize,
    label: Vec2,
    found: Vec2,
    confidence: f32,
}

impl Comparison {
    fn error(&self) -> f32 {
        self.label.distance(self.found)
    }
}

impl Report {
    pub(super) fn new(
        sources: usize,
        keypoints: usize,
        held_out: &[HeldOut],
        readout: &Readout,
    ) -> Self {
        let compare = |source: &HeldOut| {
            Vec::from_iter(source.compared().map(|(keypoint, label, found)| {
                let point = readout.read(found, source.labels.bounds.into());
                Comparison {
                    keypoint,
                    label,
                    found: point.position.into(),
                    confidence: point.confidence,
                }
            }))
        };
        let comparisons = Vec::from_iter(held_out.iter().map(compare));
        let mut distances = vec![Vec::new(); keypoints];
        for comparison in comparisons.iter().flatten() {
            distances[comparison.keypoint].push(comparison.error());
        }
        let errors = Vec::from_iter(distances.into_iter().map(ExpectedError::new));
        let suspects = held_out
            .iter()
            .zip(&comparisons)
            .flat_map(|(source, comparisons)| suspects(source, comparisons, &errors));
        Self { sources, suspects: suspects.take(MOST_SUSPECTS).collect(), errors }
    }

    pub(super) fn is_valid(&self, keypoints: usize) -> bool {
        let names_keypoints =
            |suspect: &Suspect| suspect.keypoint.max(suspect.swapped_with.unwrap_or(0)) < keypoints;
        self.errors.len() == keypoints && self.suspects.iter().all(names_keypoints)
    }
}

impl ExpectedError {
    fn new(mut errors: Vec<f32>) -> Option<Self> {
        errors.sort_by(f32::total_cmp);
        let last = errors.len().checked_sub(1)?;
        let median = errors[last / 2].midpoint(errors[last.div_ceil(2)]);
        Some(Self { median, percentile_90: errors[(9 * last).div_ceil(10)], labels: errors.len() })
    }
}

fn suspects(
    source: &HeldOut,
    comparisons: &[Comparison],
    errors: &[Option<ExpectedError>],
) -> Vec<Suspect> {
    let usual_error = |of: &Comparison| errors[of.keypoint].map_or(0.0, |error| error.median);
    let is_far = |of: &Comparison| of.error() > SUSPECT_ERRORS * usual_error(of);
    let have_changed_places = |a: &Comparison, b: &Comparison| {
        let reach = 0.4 * a.label.distance(b.label);
        a.found.distance(b.label).max(b.found.distance(a.label)) < reach && is_far(a) && is_far(b)
    };
    let reach = TOLERANCE * source.object_size();
    let suspect = |own: &Comparison| {
        let swapped_with = comparisons.iter().find(|other| have_changed_places(own, other));
        let is_listed = match swapped_with {
            Some(other) => own.keypoint < other.keypoint,
            None => is_far(own) && own.error() > reach && own.confidence > LEAST_CONFIDENCE,
        };
        is_listed.then(|| Suspect {
            source: source.source,
            keypoint: own.keypoint,
            expected: own.found.into(),
            distance: own.error(),
            swapped_with: swapped_with.map(|other| other.keypoint),
        })
    };
    comparisons.iter().filter_map(suspect).collect()
}
