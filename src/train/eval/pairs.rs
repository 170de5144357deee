//! Scoring the matching of pairs, beside the backbone's features with no head.

use std::fmt;

use anyhow::Result;
use candle_core::Tensor;
use serde::Serialize;

use super::metrics::{Outcome, calibration_error, mean};
use super::table::{Column, Row, ScoreTable, score_categories};
use super::trials::SamplePoints;
use super::{Protocol, SampleFeatures, Settings, Trial, Trials};
use crate::matching::assign;
use crate::model::Model;
use crate::ops::{matmul, unit_length};
use crate::train::dataset::Dataset;
use crate::train::features::FeatureCache;

/// Baselines that drop weak matches try the thresholds 0, 0.02, … 0.98.
const THRESHOLDS: usize = 50;

#[derive(Serialize)]
pub struct Evaluation {
    pub model: String,
    pub precision: &'static str,
    pub dataset: &'static str,
    pub protocol: Protocol,
    /// `accuracy`, or `f1` where points may stay unmatched.
    pub metric: &'static str,
    /// For F1: the model's score without `allow_unmatched`, at the confidence threshold that is best
    /// on these pairs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thresholded_mean: Option<f64>,
    /// The expected calibration error of `confidence`, over all matches in 15 equal bins.
    pub calibration_error: f64,
    /// The mean confidence of all matches.
    pub mean_confidence: f64,
    /// The share of all matches that are right.
    pub share_right: f64,
    /// The model's scores in percent, and the raw features'. For F1, the raw features get the cosine
    /// threshold that is best on these pairs.
    #[serde(flatten)]
    pub table: ScoreTable<2>,
    #[serde(skip)]
    pub categories: Vec<CategoryOutcomes>,
}

/// One category's pairs, and how each method did on each.
pub struct CategoryOutcomes {
    pub category: String,
    pub trials: Trials,
    pub model: Vec<Outcome>,
    /// The Hungarian method on the cosines of the backbone's features.
    raw: Vec<Outcome>,
    /// The model without `allow_unmatched`. It is empty unless the protocol has `allow_unmatched`.
    all_matched: Vec<Outcome>,
}

/// Scores every category of `dataset` that has a pair.
pub fn evaluate(
    model: &Model,
    dataset: &Dataset,
    settings: Settings,
    cache: Option<&FeatureCache>,
) -> Result<Evaluation> {
    let allow_unmatched = settings.protocol.allows_unmatched();
    let categories = score_categories(dataset, |name, members| {
        let mut trials = Trials::new(dataset, members, settings)?;
        let features = trials.describe(model, cache)?;
        let raw = trials.pairs.iter().map(|trial| raw_outcome(trial, &features));
        let all_matched = allow_unmatched.then(|| trials.judge_with(model, &features, false));
        let outcomes = CategoryOutcomes {
            category: name.to_owned(),
            model: trials.judge(model, &features)?,
            raw: raw.collect::<Result<_>>()?,
            all_matched: all_matched.transpose()?.unwrap_or_default(),
            trials,
        };
        Ok((!outcomes.model.is_empty()).then_some(outcomes))
    })?;
    Ok(Evaluation::new(model, dataset, settings.protocol, categories))
}

fn raw_outcome(trial: &Trial, features: &SampleFeatures) -> Result<Outcome> {
    let unit_features = |side: &SamplePoints| {
        let all = &features[&side.sample];
        let rows = Tensor::from_iter(side.rows.iter().map(|&row| row as u32), all.device())?;
        unit_length(&all.index_select(&rows, 0)?)
    };
    let [source, target] = &trial.sides;
    let cosines = matmul(&unit_features(source)?, &unit_features(target)?.t()?)?;
    let cosines = cosines.flatten_all()?.to_vec1::<f32>()?;
    let columns = target.rows.len();
    let matches = assign(&cosines, columns, None)?.into_iter();
    Ok(Outcome::new(
        trial,
        matches.map(|[row, column]| ([row, column], cosines[row * columns + column])),
    ))
}

impl Evaluation {
    fn new(
        model: &Model,
        dataset: &Dataset,
        protocol: Protocol,
        categories: Vec<CategoryOutcomes>,
    ) -> Self {
        let allow_unmatched = protocol.allows_unmatched();
        let metric = if allow_unmatched { "f1" } else { "accuracy" };
        let raw_threshold = if allow_unmatched {
            best_threshold(&categories, |category| &category.raw).threshold
        } else {
            f32::NEG_INFINITY
        };
        let rows = categories.iter().filter_map(|category| {
            let pairs = category.model.iter().zip(&category.raw);
            let scores = pairs.map(|(model, raw)| [model.score(), raw.score_at(raw_threshold)]);
            Row::of_means(&category.category, &Vec::from_iter(scores))
        });
        let columns = [
            Column { title: metric, json_prefix: "" },
            Column { title: "raw features", json_prefix: "raw_" },
        ];
        let outcomes = categories.iter().flat_map(|category| &category.model);
        let matches = outcomes.flat_map(|outcome| &outcome.matches);
        Self {
            model: model.config.name.clone(),
            precision: model.backbone.precision(),
            dataset: dataset.format,
            protocol,
            metric,
            thresholded_mean: allow_unmatched
                .then(|| best_threshold(&categories, |category| &category.all_matched).score),
            calibration_error: calibration_error(
                matches.clone().map(|found| (found.confidence, found.is_right)),
            ),
            mean_confidence: mean(matches.clone().map(|found| found.confidence.into())),
            share_right: mean(matches.map(|found| found.is_right.into())),
            table: ScoreTable { counted: "pairs", columns, rows: rows.collect() },
            categories,
        }
    }
}

#[derive(Default)]
struct Thresholded {
    threshold: f32,
    score: f64,
}

/// The one threshold for all categories that gives the best mean score.
fn best_threshold(
    categories: &[CategoryOutcomes],
    outcomes: fn(&CategoryOutcomes) -> &[Outcome],
) -> Thresholded {
    let candidates = (0..THRESHOLDS).map(|step| {
        let threshold = step as f32 / THRESHOLDS as f32;
        let category_score =
            |category| mean(outcomes(category).iter().map(|outcome| outcome.score_at(threshold)));
        Thresholded { threshold, score: mean(categories.iter().map(category_score)) }
    });
    candidates.max_by(|a, b| a.score.total_cmp(&b.score)).unwrap_or_default()
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { model, precision, dataset, protocol, table, .. } = self;
        let model = model.escape_debug();
        writeln!(f, "{model} ({precision}) on {dataset}, {protocol:?} protocol\n\n{table}")?;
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
