//! The result of a task other than matching pairs, beside a baseline's.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::score::mean;
use crate::frontend::progress;
use crate::model::Model;
use crate::train::dataset::{Dataset, LEAST_SHARED};

/// In percent. Means are over pairs, then over categories.
#[derive(Serialize)]
pub struct Comparison {
    pub model: String,
    pub dataset: &'static str,
    pub metric: &'static str,
    pub baseline: &'static str,
    pub mean: f64,
    pub baseline_mean: f64,
    /// For transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidences>,
    pub categories: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub category: String,
    pub pairs: usize,
    pub score: f64,
    pub baseline_score: f64,
}

/// The mean confidence of each kind of point, where there is one.
#[derive(Debug, Serialize)]
pub struct Confidences {
    pub right: Option<f64>,
    pub wrong: Option<f64>,
    /// Points that the target has no label for.
    pub absent: Option<f64>,
    pub calibration_error: f64,
}

impl Comparison {
    /// `score` gives, for each pair among a category's objects, its score and the baseline's.
    pub(super) fn new(
        model: &Model,
        dataset: &Dataset,
        [metric, baseline]: [&'static str; 2],
        mut score: impl FnMut(&[usize]) -> Result<Vec<[f64; 2]>>,
    ) -> Result<Self> {
        let (all, mut categories) = (dataset.categories(), Vec::new());
        let bar = progress("evaluating", all.len());
        for (name, members) in bar.wrap_iter(all.into_iter()) {
            let scores = score(&members)?;
            let [score, baseline_score] =
                [0, 1].map(|which| mean(scores.iter().map(|pair| pair[which])));
            categories.push(Row {
                category: name.to_owned(),
                pairs: scores.len(),
                score,
                baseline_score,
            });
        }
        bar.finish_and_clear();
        categories.retain(|row| row.pairs > 0);
        ensure!(
            !categories.is_empty(),
            "no two objects of one category share {LEAST_SHARED} keypoints, so there is no pair to score"
        );
        Ok(Self {
            model: model.config.name.clone(),
            dataset: dataset.format,
            metric,
            baseline,
            mean: mean(categories.iter().map(|row| row.score)),
            baseline_mean: mean(categories.iter().map(|row| row.baseline_score)),
            confidence: None,
            categories,
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} on {}\n", self.model.escape_debug(), self.dataset)?;
        writeln!(f, "{:<20} {:>6} {:>9} {:>16}", "category", "pairs", self.metric, self.baseline)?;
        for Row { category, pairs, score, baseline_score } in &self.categories {
            writeln!(
                f,
                "{:<20} {pairs:>6} {score:>9.2} {baseline_score:>16.2}",
                category.escape_debug().to_string()
            )?;
        }
        writeln!(f, "{:<20} {:>6} {:>9.2} {:>16.2}\n", "mean", "", self.mean, self.baseline_mean)?;
        let Some(Confidences { right, wrong, absent, calibration_error }) = self.confidence else {
            return Ok(());
        };
        write!(f, "mean confidence: ")?;
        for (kind, value) in [("right", right), ("wrong", wrong), ("absent", absent)] {
            value.map_or(Ok(()), |value| write!(f, "{value:.3} where {kind}, "))?;
        }
        writeln!(f, "expected calibration error {calibration_error:.3}")
    }
}
