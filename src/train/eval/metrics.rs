//! From matches to figures.

use super::Trial;
use crate::matching::Matching;

const CALIBRATION_BINS: usize = 15;

#[derive(Clone, Copy)]
pub struct JudgedMatch {
    /// The source keypoint's index, and the target keypoint's.
    pub keypoints: [usize; 2],
    pub confidence: f32,
    pub is_right: bool,
}

/// One pair's matches, compared with the truth.
pub struct Outcome {
    pub matches: Vec<JudgedMatch>,
    true_matches: usize,
}

impl Outcome {
    /// From each match's `[source, target]` keypoints and its confidence.
    pub(super) fn new(trial: &Trial, matches: impl Iterator<Item = ([usize; 2], f32)>) -> Self {
        let matches = matches.map(|(keypoints @ [source, target], confidence)| JudgedMatch {
            keypoints,
            confidence,
            is_right: trial.truth[source] == Some(target),
        });
        Self { matches: matches.collect(), true_matches: trial.truth.iter().flatten().count() }
    }

    pub(super) fn of_matching(trial: &Trial, matching: &Matching) -> Self {
        let matches = matching.matches.iter();
        Self::new(trial, matches.map(|found| ([found.source, found.target], found.confidence)))
    }

    /// F1 in percent. When every point has a true match and is given a match, this is the accuracy.
    pub fn score(&self) -> f64 {
        self.score_at(f32::NEG_INFINITY)
    }

    /// The score if matches with a confidence below `threshold` are dropped.
    pub(super) fn score_at(&self, threshold: f32) -> f64 {
        let kept = self.matches.iter().filter(|found| found.confidence >= threshold);
        f1(kept.map(|found| found.is_right), self.true_matches)
    }

    /// The mean log loss of the confidences.
    pub fn log_loss(outcomes: &[Self]) -> f64 {
        let matches = outcomes.iter().flat_map(|outcome| &outcome.matches);
        mean(matches.map(|found| {
            let likelihood = if found.is_right { found.confidence } else { 1.0 - found.confidence };
            -f64::from(likelihood).max(1e-4).ln()
        }))
    }
}

/// F1 in percent, from whether each match is right.
pub(super) fn f1(matches: impl Iterator<Item = bool> + Clone, true_matches: usize) -> f64 {
    let right = matches.clone().filter(|is_right| *is_right).count();
    200.0 * right as f64 / (matches.count() + true_matches) as f64
}

/// Zero if there are no values.
pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count = 0;
    for value in values {
        sum += value;
        count += 1;
    }
    sum / f64::from(count.max(1))
}

/// The expected calibration error, from each prediction's confidence and whether it was right.
pub(super) fn calibration_error(judged: impl Iterator<Item = (f32, bool)>) -> f64 {
    let mut gaps = [0.0; CALIBRATION_BINS];
    let mut count = 0u32;
    for (confidence, is_right) in judged {
        let bin = ((confidence * CALIBRATION_BINS as f32) as usize).min(CALIBRATION_BINS - 1);
        gaps[bin] += f64::from(confidence) - f64::from(is_right);
        count += 1;
    }
    gaps.iter().map(|gap| gap.abs()).sum::<f64>() / f64::from(count.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_follow_their_definitions() {
        let judged = [(0.9, true), (0.9, false), (0.9, true), (0.3, false)];
        let matches = judged.map(|(confidence, is_right)| JudgedMatch {
            keypoints: [0, 0],
            confidence,
            is_right,
        });
        let outcome = Outcome { matches: matches.to_vec(), true_matches: 5 };
        // Precision is 2/4 and recall 2/5. Above the threshold, precision is 2/3.
        assert!((outcome.score() - 400.0 / 9.0).abs() < 1e-9);
        assert!((outcome.score_at(0.5) - 50.0).abs() < 1e-9);
        assert!((calibration_error(judged.into_iter()) - (0.7 + 0.3) / 4.0).abs() < 1e-6);
    }
}
