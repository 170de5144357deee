//! Drawing training pairs.

use anyhow::{Context, Result};
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_distr::StandardNormal;

use super::augment::{Augmented, FIRST_BETWEEN, FIRST_EXTRA, TrainingObject};
use super::config::FitConfig;
use super::data::{Category, TrainingData};
use crate::scene::{Graph, Point, distance};
use crate::train::dataset::LEAST_SHARED;
use crate::train::warp;

/// After this many draws in a row give no pair, the data counts as having none.
const ATTEMPTS: usize = 10_000;
/// In a pair that loses keypoints, each keypoint's chance of being dropped.
const DROP_CHANCE: f64 = 0.25;
/// The share of graphs that get `pairs.bend`.
const BEND_CHANCE: f64 = 0.3;
/// The standard deviation of the locator's Gaussian target, as a share of the crop's longer side.
const TARGET_DEVIATION: f32 = 0.025;

/// What all the pairs of a step have in common, so that they are of similar size.
#[derive(Clone, Copy)]
pub struct StepKind {
    pub allow_unmatched: bool,
    /// Whether each pair is two views of one photo, with all its extra points.
    pub dense: bool,
}

/// One half of a training pair: some of the points in one view of one object.
pub struct TrainingGraph {
    /// An index into [`TrainingData::objects`].
    pub object: usize,
    pub view: usize,
    /// The keypoints, as indices into the view's points.
    pub rows: Vec<usize>,
    /// Each node's label, or `None` if it is an outlier.
    pub labels: Vec<Option<u32>>,
    pub graph: Graph,
}

/// The locator's task: to find a source graph's nodes among all the points of a view.
pub struct Search {
    pub candidates: TrainingGraph,
    /// How much each candidate counts as each node's position: `[source nodes, candidates]`.
    pub truth: Vec<f32>,
}

/// Where a pair's corresponding points come from.
#[derive(Clone, Copy, PartialEq)]
enum Correspondence {
    /// The keypoints of two objects.
    Keypoints,
    /// The keypoints of two objects, and the points interpolated between them.
    Between,
    /// All the points of two views of one photo.
    OnePhoto,
}

pub struct Sampler<'a> {
    data: &'a TrainingData,
    /// A category is drawn in proportion to the square root of its size, so that a small one is
    /// neither swamped nor overfitted.
    weights: WeightedIndex<f64>,
    config: &'a FitConfig,
}

impl<'a> Sampler<'a> {
    pub fn new(data: &'a TrainingData, config: &'a FitConfig) -> Result<Self> {
        let sizes = data.categories.iter().map(|category| category.members.len() as f64);
        Ok(Self { data, weights: WeightedIndex::new(sizes.map(f64::sqrt))?, config })
    }

    pub fn step_kind(&self, rng: &mut impl RngExt) -> StepKind {
        let FitConfig { model, pairs, views, .. } = self.config;
        StepKind {
            allow_unmatched: rng.random_bool(pairs.unmatched) && model.learns_unmatched(),
            dense: rng.random_bool(pairs.dense) && views.extra_points > 0,
        }
    }

    /// A pair whose first graph has no more nodes than its second.
    pub fn pair(&self, kind: StepKind, rng: &mut impl RngExt) -> Result<[TrainingGraph; 2]> {
        (0..ATTEMPTS).find_map(|_| self.try_pair(kind, rng)).with_context(|| {
            format!(
                "hardly any two objects of one category share {LEAST_SHARED} keypoints; `inspect` shows what was read"
            )
        })
    }

    /// Searches for `source`'s nodes in `target`'s view.
    pub fn search(&self, source: &TrainingGraph, target: &TrainingGraph) -> Search {
        let shown = self.data.objects[target.object].view(target.view, &self.config.views);
        let graph = Graph::new(&shown.points, shown.view.crop);
        let deviation = TARGET_DEVIATION * shown.view.crop.longest_side();
        let mut truth = Vec::new();
        for label in &source.labels {
            let true_row = label.and_then(|label| shown.labels.binary_search(&label).ok());
            let gaussian = |&row: &usize| {
                true_row.map_or(0.0, |true_row| {
                    let miss = distance(shown.points[true_row], shown.points[row]);
                    (-0.5 * (miss / deviation).powi(2)).exp()
                })
            };
            let total = graph.order.iter().map(gaussian).sum::<f32>().max(1.0);
            truth.extend(graph.order.iter().map(|row| gaussian(row) / total));
        }
        let rows = Vec::from_iter(0..shown.points.len());
        Search { candidates: TrainingGraph { rows, labels: Vec::new(), graph, ..*target }, truth }
    }

    fn try_pair(&self, kind: StepKind, rng: &mut impl RngExt) -> Option<[TrainingGraph; 2]> {
        let FitConfig { views, pairs, .. } = self.config;
        let Category { members, either_way } = &self.data.categories[rng.sample(&self.weights)];
        // Some sparse pairs also show one photo twice, as two frames of a video would.
        let one_photo = kind.dense || members.len() == 1 || rng.random_bool(pairs.dense / 2.0);
        let objects: [usize; 2] =
            if one_photo { [*members.choose(rng)?; 2] } else { members.sample_array(rng)? };
        let first_view = rng.random_range(0..views.count);
        let is_mirrored = |view| TrainingObject::is_mirrored(view, views);
        let can_pair = |&view: &usize| *either_way || is_mirrored(view) == is_mirrored(first_view);
        let view_indices = [first_view, (0..views.count).filter(can_pair).choose(rng)?];
        let shown =
            [0, 1].map(|side| self.data.objects[objects[side]].view(view_indices[side], views));

        let correspondence = if one_photo {
            Correspondence::OnePhoto
        } else if views.between_points > 0 && rng.random_bool(pairs.between) {
            Correspondence::Between
        } else {
            Correspondence::Keypoints
        };
        let shared = shared_labels(&shown, correspondence, kind, rng)?;
        let kept = self.drop_and_add_points(&shown, &shared, correspondence, kind, rng)?;

        let jitter = pairs.jitter * if one_photo { rng.random() } else { 1.0 };
        let bend = if one_photo { 0.0 } else { pairs.bend };
        let corresponds = |label: &u32| one_photo || *label < FIRST_EXTRA;
        let mut pair = [0, 1].map(|side| {
            let row_of = |label| shown[side].labels.partition_point(|other| other < label);
            let rows = Vec::from_iter(kept[side].iter().map(row_of));
            let graph = perturbed_graph(&shown[side], &rows, jitter, bend, rng);
            let labels =
                graph.order.iter().map(|&index| Some(kept[side][index]).filter(corresponds));
            let labels = labels.collect();
            TrainingGraph { object: objects[side], view: view_indices[side], rows, labels, graph }
        });
        pair.sort_by_key(|graph| graph.rows.len());
        Some(pair)
    }

    /// Each side's labels, after dropping some shared points and adding some that have no match.
    fn drop_and_add_points(
        &self,
        shown: &[Augmented; 2],
        shared: &[u32],
        correspondence: Correspondence,
        kind: StepKind,
        rng: &mut impl RngExt,
    ) -> Option<[Vec<u32>; 2]> {
        let pairs = &self.config.pairs;
        let mut kept = [shared.to_vec(), shared.to_vec()];
        let larger_side = rng.random_bool(pairs.uneven).then(|| rng.random_range(0..2));
        let may_have_unmatched =
            [0, 1].map(|side| kind.allow_unmatched || larger_side == Some(side));

        let one_photo = correspondence == Correspondence::OnePhoto;
        if rng.random_bool(if one_photo { 0.7 } else { pairs.dropped }) {
            let chance = if kind.dense { rng.random_range(0.0..0.5) } else { DROP_CHANCE };
            let dropped = Vec::from_iter(shared.iter().filter(|_| rng.random_bool(chance)));
            for label in dropped {
                // A dropped point is kept in the first graph, in the second or in neither. It is kept
                // only in a graph that may have unmatched points.
                let stays_on = rng.random_range(0..3);
                for side in (0..2).filter(|&side| side != stays_on || !may_have_unmatched[side]) {
                    kept[side].retain(|other| other != label);
                }
            }
        }

        let add_keypoints = rng.random_bool(0.6) && correspondence == Correspondence::Keypoints;
        let add_outliers = rng.random_bool(pairs.with_outliers) && !kind.dense;
        for side in (0..2).filter(|&side| may_have_unmatched[side]) {
            let unshared =
                shown[side].labels.iter().copied().filter(|label| !shared.contains(label));
            if add_keypoints {
                kept[side].extend(unshared.clone().filter(|label| *label < FIRST_BETWEEN));
            }
            let count = if add_outliers { rng.random_range(0..=pairs.outliers) } else { 0 };
            let extra_points = unshared.filter(|label| *label >= FIRST_EXTRA);
            kept[side].extend(extra_points.sample(rng, count));
        }
        kept.iter().all(|labels| !labels.is_empty()).then_some(kept)
    }
}

/// The labels of the points that a pair is built on. `None` if the two views share too few.
fn shared_labels(
    [first, second]: &[Augmented; 2],
    correspondence: Correspondence,
    kind: StepKind,
    rng: &mut impl RngExt,
) -> Option<Vec<u32>> {
    let first_excluded = match correspondence {
        Correspondence::Keypoints => FIRST_BETWEEN,
        Correspondence::Between => FIRST_EXTRA,
        Correspondence::OnePhoto => u32::MAX,
    };
    let is_shared = |label: &u32| *label < first_excluded && second.labels.contains(label);
    let shared = Vec::from_iter(first.labels.iter().copied().filter(is_shared));
    if shared.len() < LEAST_SHARED {
        return None;
    }
    if kind.dense || correspondence == Correspondence::Keypoints {
        return Some(shared);
    }
    // Use a subset of the points, about as large as the number of keypoints on a labelled object.
    let count = rng.random_range(LEAST_SHARED..=14);
    Some(shared.sample(rng, count).copied().collect())
}

/// The graph of some of a view's points, after noise on their positions and perhaps a bend. A bend
/// simulates a moving limb: the points near one keypoint are rotated about another.
fn perturbed_graph(
    shown: &Augmented,
    rows: &[usize],
    jitter: f32,
    bend_degrees: f32,
    rng: &mut impl RngExt,
) -> Graph {
    let deviation = jitter * shown.view.crop.longest_side();
    let jittered = |&row: &usize| {
        shown.points[row].map(|value| value + deviation * rng.sample::<f32, _>(StandardNormal))
    };
    let mut points: Vec<Point> = rows.iter().map(jittered).collect();
    if bend_degrees > 0.0 && rng.random_bool(BEND_CHANCE) {
        let limb = points[rng.random_range(0..points.len())];
        let joint = points[rng.random_range(0..points.len())];
        let angle = rng.random_range(-bend_degrees..=bend_degrees).to_radians();
        let limb_length = distance(limb, joint).max(1.0);
        for point in &mut points {
            let falloff = (-(distance(*point, limb) / limb_length).powi(2)).exp();
            *point = warp::rotated(*point, joint, angle * falloff);
        }
    }
    Graph::new(&points, shown.view.crop)
}
