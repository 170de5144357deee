//! The pairs on which one category is scored.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::protocol::{Presented, warped_pair};
use super::{Protocol, Settings};
use crate::scene::{Point, Rect};
use crate::train::dataset::{Dataset, LEAST_SHARED, Object};
use crate::train::generator;
use crate::train::view::View;

/// One view of one object, with every point that any pair uses in it. Pairs share samples, so that
/// the backbone runs once on each.
pub struct Sample {
    pub object: Object,
    pub view: View,
    pub points: Vec<Point>,
}

/// Some of a sample's points: the source or the target of a pair.
pub struct SamplePoints {
    /// An index into [`Trials::samples`].
    pub sample: usize,
    /// Indices into the sample's points, in the order in which the model gets them.
    pub rows: Vec<usize>,
}

/// A pair to match, and the right answer.
pub struct Trial {
    /// The source, and the target.
    pub sides: [SamplePoints; 2],
    /// For each source keypoint, the target keypoint that truly matches it.
    pub truth: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct Trials {
    pub protocol: Protocol,
    pub samples: Vec<Sample>,
    pub pairs: Vec<Trial>,
    /// From an object's index in the dataset to its samples.
    samples_of_object: HashMap<usize, Vec<usize>>,
}

impl Trials {
    /// For the objects `members` of `dataset`, all of one category. Photos that fail are left out.
    pub fn new(dataset: &Dataset, members: &[usize], settings: Settings) -> Result<Self> {
        let protocol = settings.protocol;
        let mut trials = Self { protocol, ..Self::default() };
        let Some(&first) = members.first() else { return Ok(trials) };
        let rng = &mut generator(settings.seed, &dataset.objects[first].category, 0);
        if protocol == Protocol::Warped {
            for &index in members.sample(rng, settings.pairs) {
                if let Some(pair) = warped_pair(&dataset.objects[index], rng)
                    && pair[0].points.len() >= LEAST_SHARED
                {
                    trials.add_pair(dataset, [index; 2], pair, rng);
                }
            }
            return Ok(trials);
        }
        let bounds = members.iter().filter_map(|&index| Some((index, bounds_of(dataset, index)?)));
        let bounds: HashMap<usize, Rect> = bounds.collect();
        for [a, b] in choose_pairs(dataset, members, settings.pairs, rng) {
            let Some((&bounds_a, &bounds_b)) = bounds.get(&a).zip(bounds.get(&b)) else { continue };
            let shared = dataset.objects[a].shared_labels(&dataset.objects[b]);
            let source = protocol.present(&dataset.objects[a], bounds_a, &shared, rng)?;
            let target = protocol.present(&dataset.objects[b], bounds_b, &shared, rng)?;
            let target = protocol.transform_target(target, rng);
            trials.add_pair(dataset, [a, b], [source, target], rng);
        }
        Ok(trials)
    }

    /// Adds one object with all its points, in the order of their labels, unless its photo fails.
    pub(super) fn add_object(
        &mut self,
        dataset: &Dataset,
        index: usize,
        rng: &mut impl RngExt,
    ) -> Result<Option<SamplePoints>> {
        let Some(bounds) = bounds_of(dataset, index) else { return Ok(None) };
        let presented = Protocol::AllLabelled.present(&dataset.objects[index], bounds, &[], rng)?;
        Ok(Some(self.add_points(dataset, index, &presented)))
    }

    pub fn points(&self, side: &SamplePoints) -> Vec<Point> {
        side.rows.iter().map(|&row| self.samples[side.sample].points[row]).collect()
    }

    /// Shuffles both objects' points. In the order of their labels, the identity would score 100%.
    fn add_pair(
        &mut self,
        dataset: &Dataset,
        objects: [usize; 2],
        mut pair: [Presented; 2],
        rng: &mut impl RngExt,
    ) {
        pair.iter_mut().for_each(|presented| presented.points.shuffle(rng));
        let [source, target] = &pair;
        let in_target = |label| target.points.iter().position(|point| point.label == Some(label));
        let truth = source.points.iter().map(|point| point.label.and_then(in_target)).collect();
        let sides = [0, 1].map(|side| self.add_points(dataset, objects[side], &pair[side]));
        self.pairs.push(Trial { sides, truth });
    }

    /// Adds points to the sample with this object and view, which is made if it is new.
    fn add_points(
        &mut self,
        dataset: &Dataset,
        object: usize,
        presented: &Presented,
    ) -> SamplePoints {
        let view = presented.view;
        let known = self.samples_of_object.entry(object).or_default();
        let existing = known.iter().copied().find(|&sample| self.samples[sample].view == view);
        let sample = existing.unwrap_or(self.samples.len());
        if existing.is_none() {
            known.push(sample);
            let object = dataset.objects[object].clone();
            self.samples.push(Sample { object, view, points: Vec::new() });
        }
        let points = &mut self.samples[sample].points;
        let rows = presented.points.iter().map(|point| {
            points.iter().position(|known| *known == point.position).unwrap_or_else(|| {
                points.push(point.position);
                points.len() - 1
            })
        });
        SamplePoints { sample, rows: rows.collect() }
    }
}

fn bounds_of(dataset: &Dataset, index: usize) -> Option<Rect> {
    dataset.objects[index].with_photo_or_skip(|photo| Ok(photo.bounds()))
}

/// The dataset's own list of pairs if it has one. Otherwise all pairs, or a random `most` of them.
fn choose_pairs(
    dataset: &Dataset,
    members: &[usize],
    most: usize,
    rng: &mut impl RngExt,
) -> Vec<[usize; 2]> {
    let usable = |&[a, b]: &[usize; 2]| {
        dataset.objects[a].shared_labels(&dataset.objects[b]).len() >= LEAST_SHARED
    };
    if !dataset.listed_pairs.is_empty() {
        let members: HashSet<_> = members.iter().collect();
        let listed = dataset.listed_pairs.iter().copied();
        return listed.filter(|pair| members.contains(&pair[0]) && usable(pair)).collect();
    }
    // Draws cells of the members × members matrix, with plenty to spare for unusable pairs.
    let count = members.len();
    let draws = (count * count).min(most.saturating_mul(100));
    let cells = rand::seq::index::sample(rng, count * count, draws);
    let pairs = cells.into_iter().map(|cell| [cell / count, cell % count]).filter(|[a, b]| a < b);
    pairs.map(|pair| pair.map(|index| members[index])).filter(usable).take(most).collect()
}
