//! An object's training views.

use std::array::from_fn;
use std::collections::BTreeMap;

use anyhow::Result;
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use super::config::ViewConfig;
use crate::scene::{self, Limits, Point, Rect};
use crate::train::dataset::Object;
use crate::train::generator;
use crate::train::view::{Colour, View};
use crate::train::warp::{self, Warp};

/// The labels of points made between keypoints start here, above any dataset's.
pub const FIRST_BETWEEN: u32 = 1 << 29;
/// The labels of extra points, which mean nothing on another photo, start here.
pub const FIRST_EXTRA: u32 = 1 << 30;

/// An object, ready to give any of its views. They depend on its annotation and not on the run's
/// seed, so that runs can share their features.
pub struct Subject {
    pub object: Object,
    bounds: Rect,
    /// The dataset's own crop.
    frame: Rect,
    seed: u64,
}

pub struct Augmented {
    pub view: View,
    pub labels: Vec<u32>,
    /// In the warped photo's pixels. Labelled points come first.
    pub points: Vec<Point>,
}

impl Subject {
    pub fn new(object: Object) -> Result<Self> {
        let (bounds, points) = (object.with_photo(|photo| Ok(photo.bounds()))?, object.points());
        let frame =
            scene::checked_crop(bounds, &points, object.crop.bbox(bounds), &Limits::default())?;
        let seed = points
            .as_flattened()
            .iter()
            .fold(0u64, |seed, value| seed.rotate_left(7) ^ u64::from(value.to_bits()));
        Ok(Self { object, bounds, frame, seed })
    }

    pub fn is_mirrored(index: usize, config: &ViewConfig) -> bool {
        config.mirror && index % 2 == 1
    }

    pub fn view(&self, index: usize, config: &ViewConfig) -> Augmented {
        let view =
            if index == 0 { View::plain(self.frame) } else { self.random_view(index, config) };
        // A dataset's keypoints may stray outside its box, and stay so that they are learned too.
        let shown = |point: &Point| {
            index == 0 || view.crop.grown(view.crop.size().map(|side| 0.03 * side)).contains(*point)
        };
        let points = self
            .object
            .keypoints
            .clone()
            .into_iter()
            .chain(self.between_points(config))
            .chain((FIRST_EXTRA..).zip(self.extra_points(config)));
        let (labels, points): (Vec<_>, _) = points
            .map(|(label, point)| (label, view.place(point)))
            .filter(|(_, point)| shown(point))
            .unzip();
        if labels.is_empty() { self.view(0, config) } else { Augmented { view, labels, points } }
    }

    /// Points part of the way from one keypoint to another. The two labels decide which and how far,
    /// so they correspond between objects, like the keypoints of a category that nobody labelled.
    fn between_points(&self, config: &ViewConfig) -> impl Iterator<Item = (u32, Point)> {
        let (keypoints, mut points) = (&self.object.keypoints, BTreeMap::new());
        for (&first, a) in keypoints.iter().take(config.between_points) {
            for (&second, b) in keypoints.range(first + 1..).take(config.between_points) {
                let mixed = first
                    .wrapping_mul(0x9e37_79b9)
                    .wrapping_add(second)
                    .wrapping_mul(0x85eb_ca6b)
                    .rotate_left(13)
                    .wrapping_mul(0xc2b2_ae35);
                let share = 0.25 + 0.5 * f32::from((mixed >> 8) as u8) / 255.0;
                points.insert(
                    FIRST_BETWEEN + (mixed >> 3),
                    from_fn(|axis| a[axis] + share * (b[axis] - a[axis])),
                );
            }
        }
        points.into_iter().take(config.between_points)
    }

    /// Uniform over the frame, but with every third next to an earlier one, as dense points are.
    fn extra_points(&self, config: &ViewConfig) -> Vec<Point> {
        let (rng, mut points) = (&mut generator(self.seed, "extra points", 0), Vec::<Point>::new());
        for index in 0..config.extra_points {
            let point = match points.choose(rng).filter(|_| index % 3 == 2) {
                Some(near) => near.map(|value| {
                    (value + 0.02 * rng.sample::<f32, _>(StandardNormal)).clamp(0.0, 1.0)
                }),
                None => rng.random(),
            };
            points.push(point);
        }
        points.into_iter().map(|point| self.frame.absolute(point)).collect()
    }

    fn random_view(&self, index: usize, config: &ViewConfig) -> View {
        let rng = &mut generator(self.seed, "view", index);
        // Most photos that users bring are upright, so most views stay nearly so.
        let strength = if rng.random_bool(0.35) { 1.0 } else { 0.25 };
        let mut signed = |largest: f32| largest * rng.random_range(-1.0..=1.0);
        let (angle, centre) =
            (signed(strength * config.rotation.to_radians()), self.frame.absolute([0.5; 2]));
        let quad = warp::corners(self.frame).map(|corner| {
            let [x, y] = from_fn(|axis| {
                corner[axis] + signed(strength * config.perspective) * self.frame.size()[axis]
            });
            warp::turned(
                [if Self::is_mirrored(index, config) { 2.0 * centre[0] - x } else { x }, y],
                centre,
                angle,
            )
        });
        let colour = Colour {
            brightness: 1.0 + signed(config.colour),
            saturation: 1.0 + signed(2.0 * config.colour),
        };
        let warp = Warp::new(self.frame, quad);

        let mut points: Vec<Point> =
            self.object.points().into_iter().map(|point| warp.apply(point)).collect();
        // Far from the frame, a perspective warp can pass its horizon.
        let near =
            self.frame.grown(self.frame.size().map(|side| side / 3.0)).intersection(self.bounds);
        let canvas = Rect::extent(&warp::corners(near).map(|corner| warp.apply(corner)));
        let crop = if rng.random_bool(config.no_box) {
            // A request may hold only some of an object's keypoints, which gives a closer crop.
            let count = if rng.random_bool(0.4) {
                rng.random_range(points.len().div_ceil(2)..=points.len())
            } else {
                points.len()
            };
            Rect::around(&points.choose_multiple(rng, count).copied().collect::<Vec<_>>(), canvas)
        } else {
            // A box around a turned object lies between its turned edges' midpoints and corners.
            let midpoints = [[0.5, 0.0], [1.0, 0.5], [0.5, 1.0], [0.0, 0.5]]
                .map(|point| warp.apply(self.frame.absolute(point)));
            points.extend(if rng.random_bool(0.5) { quad } else { midpoints });
            let tight = Rect::extent(&points);
            let mut shift = || config.crop * rng.random_range(-0.2..=1.0);
            Rect {
                min: tight.absolute([-shift(), -shift()]),
                max: tight.absolute([1.0 + shift(), 1.0 + shift()]),
            }
            .intersection(canvas)
        };
        View {
            warp: Some(warp),
            crop: if crop.is_empty() { canvas } else { crop },
            colour: Some(colour),
        }
    }
}
