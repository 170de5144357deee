//! The pairs on which one category is scored.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Serialize;

use super::{Settings, corners};
use crate::scene::{self, Limits, Point, Rect};
use crate::train::dataset::{Dataset, LEAST_SHARED, Object};
use crate::train::generator;
use crate::train::view::View;
use crate::train::warp::{self, Warp};

const OUTLIERS: usize = 5;
const TURN_DEGREES: f32 = 30.0;
const CORNER_POINTS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// Two objects of a category, reduced to the labels both have, in the dataset's own crop.
    #[default]
    Standard,
    /// The same with no boxes.
    NoBoxes,
    /// The same with each whole photo as its box.
    WholePhotos,
    /// The same with 5 more points a side, uniform over the photo. Scored by F1, with `allow_unmatched`.
    Outliers,
    /// All labelled points, shared or not. Scored by F1, with `allow_unmatched`.
    AllLabelled,
    /// The target is turned by 30° either way, on a canvas that holds all of it.
    Turned,
    /// The target is mirrored and keeps its labels. This suits only labels with no left and right.
    Mirrored,
    /// 200 corner points of a photo, against a perspective warp of it, with no boxes.
    Warped,
}

impl Protocol {
    pub fn allows_unmatched(self) -> bool {
        matches!(self, Self::Outliers | Self::AllLabelled)
    }
}

/// One pass of the backbone: a view, and every point that some pair reads from it.
pub struct Sample {
    pub object: Object,
    pub view: View,
    pub points: Vec<Point>,
}

pub struct SamplePoints {
    pub sample: usize,
    /// This side's keypoints, as indices into the sample's points.
    pub rows: Vec<usize>,
}

pub struct Trial {
    pub sides: [SamplePoints; 2],
    /// For each source keypoint, the target keypoint that is its partner.
    pub truth: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct Trials {
    pub protocol: Protocol,
    pub samples: Vec<Sample>,
    pub pairs: Vec<Trial>,
    samples_of_object: HashMap<usize, Vec<usize>>,
}

/// One side before it is filed. Points with no label have no partner.
struct Posed {
    object: usize,
    view: View,
    points: Vec<(Option<u32>, Point)>,
}

impl Trials {
    /// For the objects `members` of `dataset`, all of one category.
    pub fn new(dataset: &Dataset, members: &[usize], settings: Settings) -> Result<Self> {
        let mut trials = Self { protocol: settings.protocol, ..Self::default() };
        let Some(&first) = members.first() else { return Ok(trials) };
        let rng = &mut generator(settings.seed, &dataset.objects[first].category, 0);
        if settings.protocol == Protocol::Warped {
            for &index in members.choose_multiple(rng, settings.pairs) {
                let sides = warped(dataset, index, rng)?;
                if sides[0].points.len() >= LEAST_SHARED {
                    trials.add(dataset, sides, rng);
                }
            }
            return Ok(trials);
        }
        let bounds = members.iter().map(|&index| {
            Ok((index, dataset.objects[index].with_photo(|photo| Ok(photo.bounds()))?))
        });
        let bounds: HashMap<usize, Rect> = bounds.collect::<Result<_>>()?;
        for [a, b] in choose_pairs(dataset, members, settings.pairs, rng) {
            let shared = dataset.objects[a].shared_labels(&dataset.objects[b]);
            let source = pose(dataset, a, bounds[&a], &shared, settings.protocol, rng)?;
            let mut target = pose(dataset, b, bounds[&b], &shared, settings.protocol, rng)?;
            let centre = target.view.crop.absolute([0.5; 2]);
            if settings.protocol == Protocol::Turned {
                let degrees = if rng.random() { TURN_DEGREES } else { -TURN_DEGREES };
                target = moved(target, |corner| warp::turned(corner, centre, degrees.to_radians()));
            } else if settings.protocol == Protocol::Mirrored {
                target = moved(target, |[x, y]| [2.0 * centre[0] - x, y]);
            }
            trials.add(dataset, [source, target], rng);
        }
        Ok(trials)
    }

    /// No pairs, but a side for each of `objects`, with all its points in the order of their labels.
    pub fn of_objects(
        dataset: &Dataset,
        objects: &[usize],
        rng: &mut impl Rng,
    ) -> Result<(Self, Vec<SamplePoints>)> {
        let mut trials = Self::default();
        let sides = objects.iter().map(|&index| {
            let bounds = dataset.objects[index].with_photo(|photo| Ok(photo.bounds()))?;
            Ok(trials.file(dataset, pose(dataset, index, bounds, &[], Protocol::AllLabelled, rng)?))
        });
        sides.collect::<Result<_>>().map(|sides| (trials, sides))
    }

    pub fn points(&self, side: &SamplePoints) -> Vec<Point> {
        side.rows.iter().map(|&row| self.samples[side.sample].points[row]).collect()
    }

    /// Both sides are shuffled: in label order, the identity would score 100%.
    fn add(&mut self, dataset: &Dataset, mut sides: [Posed; 2], rng: &mut impl Rng) {
        sides.iter_mut().for_each(|side| side.points.shuffle(rng));
        let partner =
            |label: u32| sides[1].points.iter().position(|(other, _)| *other == Some(label));
        let truth = sides[0].points.iter().map(|(label, _)| label.and_then(partner)).collect();
        let sides = sides.map(|side| self.file(dataset, side));
        self.pairs.push(Trial { sides, truth });
    }

    fn file(&mut self, dataset: &Dataset, side: Posed) -> SamplePoints {
        let known = self.samples_of_object.entry(side.object).or_default();
        let sample = known
            .iter()
            .copied()
            .find(|&sample| self.samples[sample].view == side.view)
            .unwrap_or_else(|| {
                known.push(self.samples.len());
                self.samples.push(Sample {
                    object: dataset.objects[side.object].clone(),
                    view: side.view,
                    points: Vec::new(),
                });
                self.samples.len() - 1
            });
        let points = &mut self.samples[sample].points;
        let row = |(_, point): (_, Point)| {
            points.iter().position(|known| *known == point).unwrap_or_else(|| {
                points.push(point);
                points.len() - 1
            })
        };
        SamplePoints { sample, rows: side.points.into_iter().map(row).collect() }
    }
}

/// The dataset's own list if it has one; else all pairs, or a sample of `most`.
fn choose_pairs(
    dataset: &Dataset,
    members: &[usize],
    most: usize,
    rng: &mut impl Rng,
) -> Vec<[usize; 2]> {
    let usable = |&[a, b]: &[usize; 2]| {
        dataset.objects[a].shared_labels(&dataset.objects[b]).len() >= LEAST_SHARED
    };
    if !dataset.listed_pairs.is_empty() {
        let members: HashSet<_> = members.iter().collect();
        return dataset
            .listed_pairs
            .iter()
            .copied()
            .filter(|pair| members.contains(&pair[0]) && usable(pair))
            .collect();
    }
    let count = members.len();
    let cells =
        rand::seq::index::sample(rng, count * count, (count * count).min(most.saturating_mul(100)));
    let pairs = cells.into_iter().map(|cell| [cell / count, cell % count]).filter(|[a, b]| a < b);
    pairs.map(|pair| pair.map(|index| members[index])).filter(usable).take(most).collect()
}

fn pose(
    dataset: &Dataset,
    index: usize,
    bounds: Rect,
    shared: &[u32],
    protocol: Protocol,
    rng: &mut impl Rng,
) -> Result<Posed> {
    let object = &dataset.objects[index];
    let kept = object
        .keypoints
        .iter()
        .filter(|(label, _)| protocol == Protocol::AllLabelled || shared.contains(label));
    let mut points: Vec<_> = kept.map(|(&label, &point)| (Some(label), point)).collect();
    if protocol == Protocol::Outliers {
        points.extend((0..OUTLIERS).map(|_| (None, bounds.absolute(rng.random()))));
    }
    let bbox = match protocol {
        Protocol::NoBoxes => None,
        Protocol::WholePhotos => Some(bounds),
        _ => object.crop.bbox(bounds),
    };
    let places: Vec<Point> = points.iter().map(|(_, point)| *point).collect();
    Ok(Posed {
        object: index,
        view: View::plain(scene::checked_crop(bounds, &places, bbox, &Limits::default())?),
        points,
    })
}

/// The side after the warp that moves its crop's corners as given.
fn moved(side: Posed, move_corner: impl Fn(Point) -> Point) -> Posed {
    let crop = side.view.crop;
    let quad = warp::corners(crop).map(move_corner);
    let view = View { warp: Some(Warp::new(crop, quad)), crop: Rect::extent(&quad), colour: None };
    Posed {
        view,
        points: side.points.iter().map(|&(label, point)| (label, view.place(point))).collect(),
        ..side
    }
}

/// Each of the photo's corners moves by 10 to 20% of the side, in any direction.
fn warped(dataset: &Dataset, index: usize, rng: &mut impl Rng) -> Result<[Posed; 2]> {
    let (bounds, points) = dataset.objects[index]
        .with_photo(|photo| Ok((photo.bounds(), corners::strongest(photo, CORNER_POINTS)?)))?;
    let quad = warp::corners(bounds).map(|[x, y]| {
        let (reach, (sin, cos)) =
            (rng.random_range(0.1..0.2), rng.random_range(0.0..std::f32::consts::TAU).sin_cos());
        [x + reach * cos * bounds.size()[0], y + reach * sin * bounds.size()[1]]
    });
    let warp = Warp::new(bounds, quad);
    let moved: Vec<Point> = points.iter().map(|&point| warp.apply(point)).collect();
    let side = |warp, points: Vec<Point>, bounds| Posed {
        object: index,
        view: View { warp, crop: Rect::around(&points, bounds), colour: None },
        points: (0..).map(Some).zip(points).collect(),
    };
    Ok([side(None, points, bounds), side(Some(warp), moved, Rect::extent(&quad))])
}
