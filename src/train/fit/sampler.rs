//! Drawing training pairs.

use anyhow::{Context, Result};
use rand::Rng;
use rand::distr::weighted::WeightedIndex;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_distr::StandardNormal;

use super::augment::{Augmented, FIRST_BETWEEN, FIRST_EXTRA, Subject};
use super::config::FitConfig;
use super::data::Category;
use crate::scene::{Graph, Point, distance};
use crate::train::dataset::LEAST_SHARED;
use crate::train::warp;

/// Draws in a row that may fail to give a pair before the data counts as having none.
const ATTEMPTS: usize = 10_000;
/// In a pair that loses keypoints, the chance for each.
const DROP_CHANCE: f64 = 0.25;
/// The share of sides that are bent.
const BEND_CHANCE: f64 = 0.3;
/// How far from a keypoint a place still counts as it, as a share of the crop's longer side.
const NEAR: f32 = 0.025;

/// What all the pairs of a step have in common, so that they are of like size.
#[derive(Clone, Copy)]
pub struct StepKind {
    pub allow_unmatched: bool,
    pub dense: bool,
}

pub struct SampledSide {
    pub subject: usize,
    pub view: usize,
    /// The keypoints, as indices into the view's points.
    pub rows: Vec<usize>,
    /// Each node's label, or `None` if it is an outlier.
    pub labels: Vec<Option<u32>>,
    pub graph: Graph,
}

pub struct Sampler<'a> {
    subjects: &'a [Subject],
    categories: &'a [Category],
    /// By the root of a category's size: small ones are neither drowned out nor learned by heart.
    weights: WeightedIndex<f64>,
    config: &'a FitConfig,
}

impl<'a> Sampler<'a> {
    pub fn new(
        subjects: &'a [Subject],
        categories: &'a [Category],
        config: &'a FitConfig,
    ) -> Result<Self> {
        let weights = WeightedIndex::new(
            categories.iter().map(|category| (category.members.len() as f64).sqrt()),
        )?;
        Ok(Self { subjects, categories, weights, config })
    }

    pub fn step_kind(&self, rng: &mut impl Rng) -> StepKind {
        let FitConfig { model, pairs, views, .. } = self.config;
        StepKind {
            allow_unmatched: rng.random_bool(pairs.unmatched) && model.learns_unmatched(),
            dense: rng.random_bool(pairs.dense) && views.extra_points > 0,
        }
    }

    /// A pair whose first side has no more points than its second.
    pub fn pair(&self, kind: StepKind, rng: &mut impl Rng) -> Result<[SampledSide; 2]> {
        (0..ATTEMPTS).find_map(|_| self.attempt(kind, rng)).with_context(|| format!("hardly any two objects of one category share {LEAST_SHARED} keypoints; `inspect` shows what was read"))
    }

    /// All the points of `target`'s view, and for each node of `source` that is among them, how
    /// much each counts as its place: `[source nodes, points]`.
    pub fn search(&self, source: &SampledSide, target: &SampledSide) -> (SampledSide, Vec<f32>) {
        let shown = self.subjects[target.subject].view(target.view, &self.config.views);
        let graph = Graph::new(&shown.points, shown.view.crop);
        let deviation = NEAR * shown.view.crop.longest_side();
        let mut truth = Vec::new();
        for label in &source.labels {
            let place = label.and_then(|label| shown.labels.binary_search(&label).ok());
            let nearness = |&other: &usize| {
                place.map_or(0.0, |place| {
                    (-0.5
                        * (distance(shown.points[place], shown.points[other]) / deviation).powi(2))
                    .exp()
                })
            };
            let total = graph.order.iter().map(nearness).sum::<f32>().max(1.0);
            truth.extend(graph.order.iter().map(|other| nearness(other) / total));
        }
        let rows = Vec::from_iter(0..shown.points.len());
        (SampledSide { rows, labels: Vec::new(), graph, ..*target }, truth)
    }

    fn attempt(&self, kind: StepKind, rng: &mut impl Rng) -> Option<[SampledSide; 2]> {
        let FitConfig { views, pairs, .. } = self.config;
        let Category { members, either_way } = &self.categories[rng.sample(&self.weights)];
        // Now and then a sparse pair too shows one photo twice, as two frames of a video would.
        let one_photo = kind.dense || members.len() == 1 || rng.random_bool(pairs.dense / 2.0);
        let subjects: [usize; 2] = if one_photo {
            [*members.choose(rng)?; 2]
        } else {
            members.choose_multiple_array(rng)?
        };
        let first = rng.random_range(0..views.count);
        let alike = |index: &usize| {
            *either_way || Subject::is_mirrored(*index, views) == Subject::is_mirrored(first, views)
        };
        let indices = [first, (0..views.count).filter(alike).choose(rng)?];
        let shown = [0, 1].map(|side| self.subjects[subjects[side]].view(indices[side], views));

        let pairable = |label: &u32| *label < FIRST_EXTRA || one_photo;
        let between = !one_photo && views.between_points > 0 && rng.random_bool(pairs.between);
        let wanted =
            |label: &u32| one_photo || *label < if between { FIRST_EXTRA } else { FIRST_BETWEEN };
        let mut shared: Vec<u32> = shown[0]
            .labels
            .iter()
            .copied()
            .filter(|label| wanted(label) && shown[1].labels.contains(label))
            .collect();
        if shared.len() < LEAST_SHARED {
            return None;
        }
        if between || (one_photo && !kind.dense) {
            let count = rng.random_range(LEAST_SHARED..=14);
            shared = shared.choose_multiple(rng, count).copied().collect();
        }
        // A dropped point leaves both sides, or with `allow_unmatched` perhaps only one.
        let mut kept = [shared.clone(), shared.clone()];
        let spare_side = rng.random_bool(pairs.uneven).then(|| rng.random_range(0..2));
        let has_spares = [0, 1].map(|side| kind.allow_unmatched || spare_side == Some(side));
        if rng.random_bool(if one_photo { 0.7 } else { pairs.dropped }) {
            let most = if kind.dense { rng.random_range(0.0..0.5) } else { DROP_CHANCE };
            for label in shared.iter().filter(|_| rng.random_bool(most)).collect::<Vec<_>>() {
                let survivor = rng.random_range(0..3);
                (0..2)
                    .filter(|&side| side != survivor || !has_spares[side])
                    .for_each(|side| kept[side].retain(|other| other != label));
            }
        }
        let (with_unshared, with_outliers) = (
            rng.random_bool(0.6) && !one_photo && !between,
            rng.random_bool(pairs.with_outliers) && !kind.dense,
        );
        for side in (0..2).filter(|&side| has_spares[side]) {
            let unused =
                || shown[side].labels.iter().copied().filter(|label| !shared.contains(label));
            kept[side].extend(unused().filter(|label| with_unshared && *label < FIRST_BETWEEN));
            let count = if with_outliers { rng.random_range(0..=pairs.outliers) } else { 0 };
            kept[side]
                .extend(unused().filter(|label| *label >= FIRST_EXTRA).choose_multiple(rng, count));
        }
        if kept.iter().any(Vec::is_empty) {
            return None;
        }

        let jitter = pairs.jitter * if one_photo { rng.random() } else { 1.0 };
        let bend = if one_photo { 0.0 } else { pairs.bend };
        let mut sides = [0, 1].map(|side| {
            let (rows, graph) = place(&shown[side], &kept[side], jitter, bend, rng);
            let labels = graph
                .order
                .iter()
                .map(|&keypoint| Some(kept[side][keypoint]).filter(pairable))
                .collect();
            SampledSide { subject: subjects[side], view: indices[side], rows, labels, graph }
        });
        sides.sort_by_key(|side| side.rows.len());
        Some(sides)
    }
}

/// The rows of the view's points that have `labels`, and their graph after jitter and a bend.
fn place(
    shown: &Augmented,
    labels: &[u32],
    jitter: f32,
    bend: f32,
    rng: &mut impl Rng,
) -> (Vec<usize>, Graph) {
    let rows: Vec<usize> =
        labels.iter().map(|label| shown.labels.partition_point(|other| other < label)).collect();
    let deviation = jitter * shown.view.crop.longest_side();
    let jittered = |&row: &usize| {
        shown.points[row].map(|value| value + deviation * rng.sample::<f32, _>(StandardNormal))
    };
    let mut points: Vec<Point> = rows.iter().map(jittered).collect();
    if bend > 0.0 && rng.random_bool(BEND_CHANCE) {
        let [part, joint] = [(); 2].map(|()| points[rng.random_range(0..points.len())]);
        let (angle, reach) =
            (rng.random_range(-bend..=bend).to_radians(), distance(part, joint).max(1.0));
        for point in &mut points {
            *point = warp::turned(
                *point,
                joint,
                angle * (-(distance(*point, part) / reach).powi(2)).exp(),
            );
        }
    }
    (rows, Graph::new(&points, shown.view.crop))
}
