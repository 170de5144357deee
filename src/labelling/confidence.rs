//! How likely a found keypoint is right: a logistic regression on the signs that the search left.

use faer::Mat;
use glam::{Affine2, Vec2};
use serde::{Deserialize, Serialize};

use super::finder::Finder;
use super::geometry::scale_of;
use super::matrix::{Matrix, solve_ridge};
use super::shape::Shape;
use super::sighting::Sighted;
use crate::Result;
use crate::model::{CONFIDENCE_TERMS, ConfidenceWeights};

/// A keypoint is right within this share of the longer side of the true keypoints' extent.
pub const TOLERANCE: f32 = 0.1;
/// Keypoints closer than this, in object space, count as being in one place.
const LEAST_GAP: f32 = 0.03;
/// Stands for the matching head's support where the head has not run.
const USUAL_SUPPORT: f32 = 0.7;
const NEWTON_STEPS: usize = 30;

/// The regression's inputs for one keypoint. Each varies by about 1 between right and wrong ones.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Signs([f32; CONFIDENCE_TERMS]);

/// A found keypoint's signs, whether it was right, and its weight in a fit.
pub struct Outcome {
    pub signs: Signs,
    pub is_right: bool,
    pub weight: f32,
}

/// For each keypoint that some source has, its signs from two close views of an object at `pose`.
pub fn signs(
    finder: &Finder,
    guides: &[usize],
    [first, second]: [&[Sighted]; 2],
    pose: Affine2,
) -> Vec<Option<Signs>> {
    let shape = &finder.shape;
    let mean_heat = mean_over(shape, second, |seen| seen.heat);
    let least_heat = guides.iter().map(|&guide| second[guide].heat).fold(1.0, f32::min);
    let mean_similarity = mean_over(shape, second, |seen| seen.similarity);
    let to_object = pose.inverse();
    let placed =
        Vec::from_iter(second.iter().map(|seen| to_object.transform_point2(seen.position)));
    let warmth = |heat: f32| 2.0 * heat.clamp(0.0, 1.0).sqrt() - 1.0;
    let log_distance = |distance: f32| 0.5 * (distance / 0.05 + 0.3).ln();
    // The head judges only the guides, so every keypoint shares the verdict on the nearest one.
    let support = |keypoint: usize| {
        let distance = |guide: usize| shape.keypoints[guide].distance(shape.keypoints[keypoint]);
        let nearest = guides.iter().min_by(|&&a, &&b| distance(a).total_cmp(&distance(b)));
        nearest.and_then(|&guide| second[guide].support).unwrap_or(USUAL_SUPPORT)
    };
    let of_keypoint = |(keypoint, (first, second)): (usize, (&Sighted, &Sighted))| {
        let presence = shape.presence[keypoint];
        (presence > 0.0).then(|| {
            Signs([
                1.0,
                warmth(0.5 * (first.heat + second.heat)),
                warmth(mean_heat),
                4.0 * (second.similarity - 0.7),
                4.0 * (mean_similarity - 0.7),
                second.share - 0.5,
                log_distance(second.deviation),
                log_distance(second.neighbour_misfit),
                log_distance(first.position.distance(second.position) / scale_of(pose)),
                crowding(keypoint, guides, &shape.keypoints, &placed),
                support(keypoint) - USUAL_SUPPORT,
                warmth(least_heat),
                presence.ln(),
                1.0 / finder.source_count as f32,
                0.0,
            ])
        })
    };
    first.iter().zip(second).enumerate().map(of_keypoint).collect()
}

/// The logarithm of the most by which a keypoint has come nearer to a guide than it is in the mean
/// shape. Hidden keypoints pile up at the edge of what hides them.
fn crowding(keypoint: usize, guides: &[usize], mean: &[Vec2], placed: &[Vec2]) -> f32 {
    let gap = |points: &[Vec2], guide: usize| points[keypoint].distance(points[guide]) + LEAST_GAP;
    guides.iter().map(|&guide| gap(mean, guide) / gap(placed, guide)).fold(1.0, f32::max).ln()
}

/// The mean over the keypoints, each counting as often as the sources have it.
pub fn mean_over(shape: &Shape, keypoints: &[Sighted], value: fn(&Sighted) -> f32) -> f32 {
    let values = keypoints.iter().zip(&shape.presence).map(|(seen, weight)| weight * value(seen));
    values.sum::<f32>() / shape.presence.iter().sum::<f32>()
}

impl Signs {
    /// Adds how familiar the refinement's patches were.
    pub fn with_familiarity(mut self, familiarity: f32) -> Self {
        self.0[CONFIDENCE_TERMS - 1] = 3.0 * (familiarity - 0.5);
        self
    }

    pub fn confidence(&self, weights: &ConfidenceWeights) -> f32 {
        let logit: f32 = self.0.iter().zip(weights).map(|(sign, weight)| sign * weight).sum();
        1.0 / (1.0 + (-logit).exp())
    }
}

/// The most probable weights, under a Gaussian prior around `prior` that is as firm as `firmness`
/// outcomes would be. Newton's method, with damped steps.
pub fn fit(
    outcomes: &[Outcome],
    prior: &ConfidenceWeights,
    firmness: f32,
) -> Result<ConfidenceWeights> {
    let mut weights = *prior;
    for _ in 0..NEWTON_STEPS {
        let mut curvature = Mat::zeros(CONFIDENCE_TERMS, CONFIDENCE_TERMS);
        let mut slope = Vec::from_iter(prior.iter().zip(weights).map(|(a, b)| firmness * (a - b)));
        for Outcome { signs, is_right, weight } in outcomes {
            let confidence = signs.confidence(&weights);
            let variance = (confidence * (1.0 - confidence)).max(0.02);
            for (row, sign) in signs.0.iter().enumerate() {
                slope[row] += weight * (f32::from(*is_right) - confidence) * sign;
                for column in 0..=row {
                    curvature[(row, column)] += weight * variance * sign * signs.0[column];
                }
            }
        }
        let step = solve_ridge(curvature, firmness, Matrix::new(CONFIDENCE_TERMS, slope))?;
        weights.iter_mut().zip(step.values).for_each(|(weight, step)| *weight += 0.5 * step);
    }
    Ok(weights)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fitted_confidences_are_the_shares_that_were_right() {
        let signs = |sign: f32| Signs(std::array::from_fn(|term| [1.0, sign, 0.0][term.min(2)]));
        let outcome = |sign, is_right, weight| Outcome { signs: signs(sign), is_right, weight };
        let outcomes = [
            outcome(1.0, true, 900.0),
            outcome(1.0, false, 100.0),
            outcome(-1.0, true, 200.0),
            outcome(-1.0, false, 800.0),
        ];
        let weights = fit(&outcomes, &[3.0; CONFIDENCE_TERMS], 0.01).unwrap();
        assert!((signs(1.0).confidence(&weights) - 0.9).abs() < 0.005);
        assert!((signs(-1.0).confidence(&weights) - 0.2).abs() < 0.005);
    }
}
