//! From matches to figures.

use std::fmt;

use anyhow::Result;
use candle_core::Tensor;
use serde::Serialize;

use super::{Protocol, Trial, Trials};
use crate::matching::{Matching, assign};
use crate::model::Model;
use crate::ops::{matmul, unit_length};
use crate::train::dataset::Dataset;

const CALIBRATION_BINS: usize = 15;
/// Baselines that drop weak matches try the thresholds 0, 0.02, … 0.98.
const THRESHOLDS: usize = 50;

/// One pair's matches, judged.
pub struct Outcome {
    /// Each match's `[source, target]`, its confidence, and whether it is right.
    pub matches: Vec<([usize; 2], f32, bool)>,
    true_pairs: usize,
}

impl Outcome {
    fn new(trial: &Trial, matches: impl Iterator<Item = ([usize; 2], f32)>) -> Self {
        let matches = matches.map(|([source, target], confidence)| {
            ([source, target], confidence, trial.truth[source] == Some(target))
        });
        Self { matches: matches.collect(), true_pairs: trial.truth.iter().flatten().count() }
    }

    pub fn of_all(trials: &Trials, matchings: &[Matching]) -> Vec<Self> {
        let judge = |(trial, matching): (_, &Matching)| {
            Self::new(
                trial,
                matching
                    .matches
                    .iter()
                    .map(|found| ([found.source, found.target], found.confidence)),
            )
        };
        trials.pairs.iter().zip(matchings).map(judge).collect()
    }

    /// F1 in percent. When every point has a partner and gets one, this is the share found.
    pub fn score(&self) -> f64 {
        self.score_from(f32::NEG_INFINITY)
    }

    fn score_from(&self, threshold: f32) -> f64 {
        let kept = self.matches.iter().filter(|(_, confidence, _)| *confidence >= threshold);
        f1(kept.map(|&(.., right)| right), self.true_pairs)
    }

    pub fn mean_score(outcomes: &[Self]) -> f64 {
        mean(outcomes.iter().map(Self::score))
    }

    /// The mean log loss of the confidences.
    pub fn log_loss(outcomes: &[Self]) -> f64 {
        let likelihood = |&(_, confidence, right): &(_, f32, bool)| {
            f64::from(if right { confidence } else { 1.0 - confidence })
        };
        mean(
            outcomes
                .iter()
                .flat_map(|outcome| &outcome.matches)
                .map(|found| -likelihood(found).max(1e-4).ln()),
        )
    }
}

/// In percent, from whether each match is right.
pub(super) fn f1(matches: impl Iterator<Item = bool> + Clone, true_pairs: usize) -> f64 {
    200.0 * matches.clone().filter(|right| *right).count() as f64
        / (matches.count() + true_pairs) as f64
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

#[derive(Serialize)]
pub struct CategoryScore {
    pub category: String,
    pub pairs: usize,
    /// Accuracy, or F1 where points may go unmatched, in percent.
    pub score: f64,
    /// The same for the Hungarian method on the backbone's cosines, with no head.
    pub raw_score: f64,
    #[serde(skip)]
    pub trials: Trials,
    #[serde(skip)]
    pub outcomes: Vec<Outcome>,
    #[serde(skip)]
    raw: Vec<Outcome>,
    /// The model without `allow_unmatched`, where the protocol has it.
    #[serde(skip)]
    all_matched: Vec<Outcome>,
}

impl CategoryScore {
    pub(super) fn new(
        category: &str,
        model: &Model,
        trials: Trials,
        features: &[Tensor],
    ) -> Result<Self> {
        let outcomes = trials.judge(model, features)?;
        let all_matched = if trials.protocol.allows_unmatched() {
            trials.run(model, features, false)?
        } else {
            Vec::new()
        };
        let all_matched = Outcome::of_all(&trials, &all_matched);
        let raw = trials
            .pairs
            .iter()
            .map(|trial| raw_outcome(trial, features))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self {
            category: category.to_owned(),
            pairs: outcomes.len(),
            score: Outcome::mean_score(&outcomes),
            raw_score: Outcome::mean_score(&raw),
            trials,
            outcomes,
            raw,
            all_matched,
        })
    }
}

fn raw_outcome(trial: &Trial, features: &[Tensor]) -> Result<Outcome> {
    let [source, target] = trial.sides.each_ref().map(|side| {
        let rows = Tensor::from_iter(
            side.rows.iter().map(|&row| row as u32),
            features[side.sample].device(),
        )?;
        unit_length(&features[side.sample].index_select(&rows, 0)?)
    });
    let (cosines, columns) = (
        matmul(&source?, &target?.t()?)?.flatten_all()?.to_vec1::<f32>()?,
        trial.sides[1].rows.len(),
    );
    let matches = assign(&cosines, columns, None)?.into_iter();
    Ok(Outcome::new(
        trial,
        matches.map(|[row, column]| ([row, column], cosines[row * columns + column])),
    ))
}

/// Means are over pairs, then over categories.
#[derive(Serialize)]
pub struct Evaluation {
    pub model: String,
    pub precision: &'static str,
    pub dataset: &'static str,
    pub protocol: Protocol,
    /// `accuracy` or `f1`.
    pub metric: &'static str,
    pub mean: f64,
    /// For F1, at the cosine threshold that is best on these very pairs.
    pub raw_mean: f64,
    /// For F1: the model without `allow_unmatched`, at the confidence threshold that is best on these pairs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thresholded_mean: Option<f64>,
    /// The expected calibration error of `confidence`, over all matches in 15 equal bins.
    pub calibration_error: f64,
    /// Over all matches: the mean confidence, and the share that are right.
    pub mean_confidence: f64,
    pub share_right: f64,
    pub categories: Vec<CategoryScore>,
}

impl Evaluation {
    pub(super) fn new(
        model: &Model,
        dataset: &Dataset,
        protocol: Protocol,
        mut categories: Vec<CategoryScore>,
    ) -> Self {
        let allow_unmatched = protocol.allows_unmatched();
        let thresholded_mean = allow_unmatched
            .then(|| best_threshold(&categories, |category| &category.all_matched).1);
        if allow_unmatched {
            let (threshold, _) = best_threshold(&categories, |category| &category.raw);
            for category in &mut categories {
                category.raw_score =
                    mean(category.raw.iter().map(|outcome| outcome.score_from(threshold)));
            }
        }
        let matches = || {
            categories
                .iter()
                .flat_map(|category| &category.outcomes)
                .flat_map(|outcome| &outcome.matches)
        };
        Self {
            model: model.config.name.clone(),
            precision: model.backbone.precision(),
            dataset: dataset.format,
            protocol,
            metric: if allow_unmatched { "f1" } else { "accuracy" },
            mean: mean(categories.iter().map(|category| category.score)),
            raw_mean: mean(categories.iter().map(|category| category.raw_score)),
            thresholded_mean,
            calibration_error: calibration_error(
                matches().map(|&(_, confidence, right)| (confidence, right)),
            ),
            mean_confidence: mean(matches().map(|&(_, confidence, _)| confidence.into())),
            share_right: mean(matches().map(|&(.., right)| right.into())),
            categories,
        }
    }
}

/// The one threshold that gives the best mean, and that mean.
fn best_threshold(
    categories: &[CategoryScore],
    outcomes: fn(&CategoryScore) -> &[Outcome],
) -> (f32, f64) {
    let score = |threshold| {
        mean(categories.iter().map(|category| {
            mean(outcomes(category).iter().map(|outcome| outcome.score_from(threshold)))
        }))
    };
    let scored = (0..THRESHOLDS)
        .map(|step| step as f32 / THRESHOLDS as f32)
        .map(|threshold| (threshold, score(threshold)));
    scored.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

/// From each confidence, and whether it was right.
pub(super) fn calibration_error(judged: impl Iterator<Item = (f32, bool)>) -> f64 {
    let (mut gaps, mut count) = ([0.0; CALIBRATION_BINS], 0u32);
    for (confidence, right) in judged {
        gaps[((confidence * CALIBRATION_BINS as f32) as usize).min(CALIBRATION_BINS - 1)] +=
            f64::from(confidence) - f64::from(right);
        count += 1;
    }
    gaps.iter().map(|gap| gap.abs()).sum::<f64>() / f64::from(count.max(1))
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{} ({}) on {}, {:?} protocol\n",
            self.model.escape_debug(),
            self.precision,
            self.dataset,
            self.protocol
        )?;
        writeln!(f, "{:<20} {:>6} {:>9} {:>13}", "category", "pairs", self.metric, "raw features")?;
        for CategoryScore { category, pairs, score, raw_score, .. } in &self.categories {
            writeln!(
                f,
                "{:<20} {pairs:>6} {score:>9.2} {raw_score:>13.2}",
                category.escape_debug().to_string()
            )?;
        }
        writeln!(f, "{:<20} {:>6} {:>9.2} {:>13.2}\n", "mean", "", self.mean, self.raw_mean)?;
        if let Some(score) = self.thresholded_mean {
            writeln!(f, "without allow_unmatched, at the best fixed threshold: {score:.2}")?;
        }
        let Self { calibration_error, mean_confidence, share_right, .. } = self;
        writeln!(
            f,
            "mean confidence {mean_confidence:.3}, share right {share_right:.3}, expected calibration error {calibration_error:.3}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_follow_their_definitions() {
        let matches = [(0.9, true), (0.9, false), (0.9, true), (0.3, false)]
            .map(|(confidence, right)| ([0, 0], confidence, right));
        let outcome = Outcome { matches: matches.to_vec(), true_pairs: 5 };
        // Precision 2/4 and recall 2/5; above the threshold, precision 2/3.
        assert!((outcome.score() - 400.0 / 9.0).abs() < 1e-9);
        assert!((outcome.score_from(0.5) - 50.0).abs() < 1e-9);
        assert!(
            (calibration_error(matches.into_iter().map(|found| (found.1, found.2)))
                - (0.7 + 0.3) / 4.0)
                .abs()
                < 1e-6
        );
    }
}
