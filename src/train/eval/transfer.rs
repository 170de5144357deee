//! Scoring label transfer, with no box on the target.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use super::comparison::{Comparison, Confidences};
use super::metrics::{calibration_error, mean};
use super::trials::Sample;
use super::{Protocol, Settings, Trial, Trials};
use crate::annotations::Category;
use crate::labelling::{Source, TOLERANCE, cell_centres};
use crate::matching::Matcher;
use crate::model::Model;
use crate::ops::{in_parallel, matmul, unit_length};
use crate::scene::{Limits, Overview, Point, Rect, distance};
use crate::train::dataset::Dataset;

/// `baseline` is the model whose nearest backbone feature stands for transfer without our method.
pub fn evaluate_transfer(
    matcher: &Matcher,
    baseline: &Model,
    dataset: &Dataset,
    settings: Settings,
) -> Result<Comparison> {
    ensure!(
        matches!(settings.protocol, Protocol::Standard | Protocol::NoBoxes | Protocol::AllLabelled),
        "transfer is scored under the protocols standard, no-boxes and all-labelled"
    );
    let (model, mut judged) = (&matcher.model, Vec::new());
    let mut comparison = Comparison::new(model, dataset, ["pck", "nearest feature"], |members| {
        let mut trials = Trials::new(dataset, members, settings)?;
        let sources = trials.describe(baseline, None)?;
        let mut pairs = Vec::from_iter(&trials.pairs);
        let photo = |trial: &Trial| &trials.samples[trial.sides[1].sample].object.photo;
        pairs.sort_by_key(|trial| photo(trial));
        let by_target = Vec::from_iter(pairs.chunk_by(|a, b| photo(a) == photo(b)));
        let results = in_parallel(&by_target, |pairs| {
            let target = trials.samples[pairs[0].sides[1].sample]
                .object
                .with_photo(|photo| Ok(Overview::new(photo, None)?))?;
            let nearest = NearestFeature::new(baseline, &target)?;
            let run = |trial: &&Trial| {
                let source = &trial.sides[0];
                let Sample { object, view, .. } = &trials.samples[source.sample];
                let points = Vec::from_iter(trials.points(source).into_iter().map(Some));
                let labelled = object.with_photo(|photo| {
                    let photo = photo.clone().into_owned();
                    Ok(Source::new(photo, &points, Some(view.crop), &Limits::default())?)
                })?;
                let template =
                    matcher.learn(&Category::unnamed(points.len()), &[labelled], &mut ())?;
                let found = matcher.transfer(&template, &target)?.keypoints;
                let guesses = nearest.find(&sources[&source.sample])?;
                let ours = judge(&trials, trial, found.iter().map(|point| point.position));
                let theirs = judge(&trials, trial, source.rows.iter().map(|&row| guesses[row]));
                let scores = [&ours, &theirs].map(|verdicts| {
                    100.0 * mean(verdicts.iter().flatten().map(|&right| right.into()))
                });
                Ok((scores, Vec::from_iter(found.iter().map(|point| point.confidence).zip(ours))))
            };
            pairs.iter().map(run).collect::<Result<Vec<_>>>()
        })?;
        let (scores, points): (_, Vec<_>) = results.into_iter().flatten().unzip();
        judged.extend(points.concat());
        Ok(scores)
    })?;
    let of_kind = |kind| {
        let confidences =
            || judged.iter().filter(move |point| point.1 == kind).map(|point| f64::from(point.0));
        confidences().next().map(|_| mean(confidences()))
    };
    comparison.confidence = Some(Confidences {
        right: of_kind(Some(true)),
        wrong: of_kind(Some(false)),
        absent: of_kind(None),
        calibration_error: calibration_error(
            judged.iter().map(|&(confidence, verdict)| (confidence, verdict == Some(true))),
        ),
    });
    Ok(comparison)
}

/// For each source keypoint that has a partner, whether it was found.
fn judge(trials: &Trials, trial: &Trial, found: impl Iterator<Item = Point>) -> Vec<Option<bool>> {
    let truths = trials.points(&trial.sides[1]);
    let sought = Vec::from_iter(trial.truth.iter().flatten().map(|&partner| truths[partner]));
    let reach = TOLERANCE * Rect::extent(&sought).longest_side();
    found
        .zip(&trial.truth)
        .map(|(found, partner)| Some(distance(found, truths[(*partner)?]) <= reach))
        .collect()
}

struct NearestFeature {
    places: Vec<Point>,
    features: Tensor,
}

impl NearestFeature {
    fn new(model: &Model, target: &Overview) -> Result<Self> {
        let side = model.config.image_size;
        let cells = Vec::from_iter(
            cell_centres(model.config.grid_side()).map(|centre| (centre + 0.5).to_array()),
        );
        let features = model.backbone.features_at(&[(&target.crop(target.area, side)?, &cells)])?;
        Ok(Self {
            features: unit_length(&features[0])?,
            places: cells.into_iter().map(|cell| target.area.absolute(cell)).collect(),
        })
    }

    fn find(&self, sought: &Tensor) -> Result<Vec<Point>> {
        let nearest = matmul(sought, &self.features.t()?)?.argmax(1)?.to_vec1::<u32>()?;
        Ok(nearest.into_iter().map(|cell| self.places[cell as usize]).collect())
    }
}
