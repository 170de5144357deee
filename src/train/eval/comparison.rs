//! The result of a task other than matching pairs, beside a baseline's.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::table::{Column, Row, ScoreTable, score_categories};
use crate::model::Model;
use crate::train::dataset::Dataset;

/// In percent. Means are over pairs, then over categories.
#[derive(Serialize)]
pub struct Comparison {
    pub model: String,
    pub dataset: &'static str,
    pub metric: &'static str,
    pub baseline: &'static str,
    /// For transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidences>,
    #[serde(flatten)]
    pub table: ScoreTable<2>,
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
        let rows =
            score_categories(dataset, |name, members| Ok(Row::of_means(name, &score(members)?)))?;
        let columns = [
            Column { title: metric, json_prefix: "" },
            Column { title: baseline, json_prefix: "baseline_" },
        ];
        Ok(Self {
            model: model.config.name.clone(),
            dataset: dataset.format,
            metric,
            baseline,
            confidence: None,
            table: ScoreTable { counted: "pairs", columns, rows },
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} on {}\n\n{}", self.model.escape_debug(), self.dataset, self.table)?;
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
