//! Scoring labelling from a few photos, with no box on the target.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;
use serde::Serialize;

use super::Settings;
use super::metrics::{calibration_error, mean};
use super::table::{Column, Row, ScoreTable, score_categories};
use crate::annotations::Category;
use crate::frontend::DEFAULT_MIN_CONFIDENCE;
use crate::labelling::{Source, TOLERANCE, Template};
use crate::matching::Matcher;
use crate::ops::in_parallel;
use crate::scene::{Limits, Overview, Photo, Point, Rect, distance};
use crate::train::dataset::{Dataset, Object};
use crate::train::generator;

/// Which photos labelling learns from.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Draws {
    /// For --task label: learn from this many photos of the training split.
    #[arg(long, default_value = "10", value_name = "K")]
    pub photos: NonZeroUsize,
    /// For --task label: do so this many times. Draw d takes the K photos from position d × K on,
    /// wrapping round.
    #[arg(long, default_value = "2")]
    pub draws: NonZeroUsize,
}

/// A category's figures are over all of its points in all draws.
#[derive(Serialize)]
pub struct LabellingScores {
    pub model: String,
    pub dataset: &'static str,
    pub sources: usize,
    pub draws: usize,
    #[serde(flatten)]
    pub table: ScoreTable<5>,
    /// The expected calibration error of the confidence, for being right at 0.1. A keypoint that the
    /// target has no label for counts as wrong.
    pub calibration_error: f64,
    /// The percentage of the right points whose confidence is below the default threshold.
    pub right_but_dropped: f64,
    /// The percentage of the absent points whose confidence is below it, if there are any.
    pub absent_and_dropped: Option<f64>,
    pub seconds_to_learn: f64,
    pub photos_a_second: f64,
}

/// A keypoint that was found. Its errors are infinite if the target has no label for it.
#[derive(Clone, Copy)]
struct Judged {
    pixels: f32,
    /// As a share of the longer side of the true keypoints' extent.
    relative: f32,
    confidence: f32,
}

/// A template, and the label that each of its keypoints stands for.
pub struct Drawn<'a> {
    pub sources: Vec<&'a Object>,
    pub template: Template,
    labels: Vec<u32>,
}

impl<'a> Drawn<'a> {
    /// Learns from the `draw`th run of `photos` of the category's objects in `pool`.
    pub fn learn(
        matcher: &Matcher,
        pool: &'a Dataset,
        category: &str,
        photos: usize,
        draw: usize,
    ) -> Result<Self> {
        let members =
            Vec::from_iter(pool.objects.iter().filter(|object| object.category == category));
        ensure!(
            members.len() >= photos,
            "the training split has {} objects of the category {category:?}, and {photos} are needed; lower --photos",
            members.len()
        );
        let sources =
            Vec::from_iter(members.iter().copied().cycle().skip(draw * photos).take(photos));
        let labels = BTreeSet::from_iter(members.iter().flat_map(|object| object.keypoints.keys()));
        let labels = Vec::from_iter(labels.into_iter().copied());
        let names =
            labels.iter().map(|label| pool.label_names.get(label).cloned().unwrap_or_default());
        let read = sources.iter().map(|object| source_of(object, &labels));
        let category = Category::new(category, names.collect());
        let template = matcher.learn(&category, &read.collect::<Result<Vec<_>>>()?, &mut ())?;
        Ok(Self { sources, template, labels })
    }

    /// An object's keypoints, in the template's order.
    pub fn labels_of(&self, object: &Object) -> Vec<Option<Point>> {
        in_order(object, &self.labels)
    }

    pub fn has_photo_of(&self, object: &Object) -> bool {
        self.sources.iter().any(|source| source.photo == object.photo)
    }

    /// Leaves out the labels that no source has.
    fn judge(&self, matcher: &Matcher, target: &Object) -> Result<Vec<Judged>> {
        let overview = target.with_photo(|photo| Ok(Overview::new(photo, None)?))?;
        let found = matcher.transfer(&self.template, &overview)?.keypoints;
        let size = Rect::extent(&target.points()).longest_side().max(1.0);
        let is_taught =
            |label| self.sources.iter().any(|source| source.keypoints.contains_key(label));
        let taught = self.labels.iter().zip(found).filter(|(label, _)| is_taught(*label));
        let judged = taught.map(|(label, found)| {
            let truth = target.keypoints.get(label);
            let pixels = truth.map_or(f32::INFINITY, |&truth| distance(truth, found.position));
            Judged { pixels, relative: pixels / size, confidence: found.confidence }
        });
        Ok(judged.collect())
    }
}

fn in_order(object: &Object, labels: &[u32]) -> Vec<Option<Point>> {
    labels.iter().map(|label| object.keypoints.get(label).copied()).collect()
}

fn source_of(object: &Object, labels: &[u32]) -> Result<Source> {
    let keypoints = in_order(object, labels);
    let limits = Limits::default();
    let photo = Photo::read(&object.photo, &limits)?;
    let bbox = object.crop.bbox(photo.bounds());
    Ok(Source::new(photo, &keypoints, bbox, &limits)?.kept_on_disk(&object.photo, &limits))
}

/// Learns from `pool`, and labels the objects of `targets` that are on other photos.
pub fn evaluate_labelling(
    matcher: &Matcher,
    pool: &Dataset,
    targets: &Dataset,
    Draws { photos, draws }: Draws,
    settings: Settings,
) -> Result<LabellingScores> {
    let mut all = Vec::new();
    let mut learning_times = Vec::new();
    let mut labelling_time = 0.0;
    let mut labelled = 0;
    let rows = score_categories(targets, |name, members| {
        let mut judged = Vec::new();
        for draw in 0..draws.get() {
            let start = Instant::now();
            let drawn = Drawn::learn(matcher, pool, name, photos.get(), draw)?;
            learning_times.push(start.elapsed().as_secs_f64());

            let others = members.iter().map(|&index| &targets.objects[index]);
            let others = Vec::from_iter(others.filter(|object| !drawn.has_photo_of(object)));
            let rng = &mut generator(settings.seed, name, draw);
            let chosen = Vec::from_iter(others.sample(rng, settings.pairs));
            let start = Instant::now();
            judged.extend(in_parallel(&chosen, |target| drawn.judge(matcher, target))?);
            labelling_time += start.elapsed().as_secs_f64();
            labelled += chosen.len();
        }
        all.extend(judged.concat());
        Ok(row(name, &judged))
    })?;

    let is_right = |point: &Judged| point.relative <= TOLERANCE;
    let percent_dropped = |kind: &dyn Fn(&Judged) -> bool| {
        let dropped = all.iter().filter(|point| kind(point));
        let dropped = dropped.map(|point| f64::from(point.confidence < DEFAULT_MIN_CONFIDENCE));
        all.iter().any(kind).then(|| 100.0 * mean(dropped))
    };
    let columns = [
        Column { title: "pck@0.1", json_prefix: "" },
        Column { title: "pck@0.05", json_prefix: "pck05_" },
        Column { title: "pck@0.02", json_prefix: "pck02_" },
        Column { title: "median %", json_prefix: "median_percent_" },
        Column { title: "median px", json_prefix: "median_pixels_" },
    ];
    Ok(LabellingScores {
        model: matcher.model.config.name.clone(),
        dataset: targets.format,
        sources: photos.get(),
        draws: draws.get(),
        table: ScoreTable { counted: "photos", columns, rows },
        calibration_error: calibration_error(
            all.iter().map(|point| (point.confidence, is_right(point))),
        ),
        right_but_dropped: percent_dropped(&is_right).unwrap_or(0.0),
        absent_and_dropped: percent_dropped(&|point| point.pixels.is_infinite()),
        seconds_to_learn: mean(learning_times.into_iter()),
        photos_a_second: labelled as f64 / labelling_time,
    })
}

/// From each labelled photo's points. With no labelled point, there is no row.
fn row(category: &str, photos: &[Vec<Judged>]) -> Option<Row<5>> {
    let points = Vec::from_iter(photos.iter().flatten().filter(|point| point.pixels.is_finite()));
    let pck = |share| 100.0 * mean(points.iter().map(|point| f64::from(point.relative <= share)));
    let median = |error: fn(&Judged) -> f32| {
        let mut errors = Vec::from_iter(points.iter().map(|point| error(point)));
        errors.sort_by(f32::total_cmp);
        errors.get(errors.len() / 2).copied().map(f64::from)
    };
    let median_percent = 100.0 * median(|point| point.relative)?;
    let scores =
        [pck(TOLERANCE), pck(0.05), pck(0.02), median_percent, median(|point| point.pixels)?];
    Some(Row { category: category.to_owned(), count: photos.len(), scores })
}

impl fmt::Display for LabellingScores {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { model, dataset, sources, draws, table, .. } = self;
        let model = model.escape_debug();
        writeln!(f, "{model} on {dataset}, {draws} draws of {sources} photos\n\n{table}")?;
        writeln!(f, "expected calibration error {:.3}", self.calibration_error)?;
        write!(
            f,
            "below a confidence of {DEFAULT_MIN_CONFIDENCE}: {:.1}% of the right points",
            self.right_but_dropped
        )?;
        if let Some(percent) = self.absent_and_dropped {
            write!(f, ", {percent:.1}% of the absent ones")?;
        }
        writeln!(
            f,
            "\n{:.2} s to learn, {:.1} photos a second",
            self.seconds_to_learn, self.photos_a_second
        )
    }
}
