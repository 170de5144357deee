//! An object's augmented views.

use std::array::from_fn;
use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use super::config::ViewConfig;
use crate::scene::{self, Limits, Point, Rect};
use crate::train::dataset::Object;
use crate::train::generator;
use crate::train::view::{Colour, View};
use crate::train::warp::{self, Warp};

/// The labels of points interpolated between two keypoints start here, above any dataset's labels.
pub const FIRST_BETWEEN: u32 = 1 << 29;
/// The labels of random extra points start here. They correspond only between views of one photo.
pub const FIRST_EXTRA: u32 = 1 << 30;

/// An object that can give any of its views. The views depend on its annotation and not on the run's
/// seed, so that runs can share their features.
pub struct TrainingObject {
    pub object: Object,
    /// The whole photo.
    bounds: Rect,
    /// The dataset's own crop.
    frame: Rect,
    seed: u64,
}

/// A view, and the points that it shows.
pub struct Augmented {
    pub view: View,
    /// In rising order, so the dataset's own keypoints come first.
    pub labels: Vec<u32>,
    /// In the warped photo's pixels.
    pub points: Vec<Point>,
}

impl TrainingObject {
    /// `None` if the object's photo fails.
    pub fn new(object: &Object) -> Option<Self> {
        let points = object.points();
        let bits = points.as_flattened().iter().map(|value| u64::from(value.to_bits()));
        let seed = bits.fold(0u64, |seed, bits| seed.rotate_left(7) ^ bits);
        object.with_photo_or_skip(|photo| {
            let bounds = photo.bounds();
            let bbox = object.crop.bbox(bounds);
            let frame = scene::checked_crop(bounds, &points, bbox, &Limits::default())?;
            Ok(Self { object: object.clone(), bounds, frame, seed })
        })
    }

    pub fn is_mirrored(index: usize, config: &ViewConfig) -> bool {
        config.mirror && index % 2 == 1
    }

    pub fn view(&self, index: usize, config: &ViewConfig) -> Augmented {
        let view =
            if index == 0 { View::plain(self.frame) } else { self.random_view(index, config) };
        let visible_area = view.crop.grown(view.crop.size().map(|side| 0.03 * side));
        let keypoints = self.object.keypoints.clone().into_iter();
        let extra_points = (FIRST_EXTRA..).zip(self.extra_points(config));
        let mut shown = Augmented { view, labels: Vec::new(), points: Vec::new() };
        for (label, point) in keypoints.chain(self.between_points(config)).chain(extra_points) {
            let point = view.place(point);
            // The first view keeps keypoints outside the dataset's box, so that those are learned too.
            if index == 0 || visible_area.contains(point) {
                shown.labels.push(label);
                shown.points.push(point);
            }
        }
        if shown.labels.is_empty() { self.view(0, config) } else { shown }
    }

    /// Points part of the way from one keypoint to another. A hash of the two labels gives the new
    /// label and the distance, so these points correspond between objects, as keypoints do.
    fn between_points(&self, config: &ViewConfig) -> impl Iterator<Item = (u32, Point)> {
        let keypoints = &self.object.keypoints;
        let mut points = BTreeMap::new();
        for (&first, a) in keypoints.iter().take(config.between_points) {
            for (&second, b) in keypoints.range(first + 1..).take(config.between_points) {
                let hash = first
                    .wrapping_mul(0x9e37_79b9)
                    .wrapping_add(second)
                    .wrapping_mul(0x85eb_ca6b)
                    .rotate_left(13)
                    .wrapping_mul(0xc2b2_ae35);
                let share = 0.25 + 0.5 * f32::from((hash >> 8) as u8) / 255.0;
                let point = from_fn(|axis| a[axis] + share * (b[axis] - a[axis]));
                points.insert(FIRST_BETWEEN + (hash >> 3), point);
            }
        }
        points.into_iter().take(config.between_points)
    }

    /// Random points in the frame. Every third lies near an earlier one, as detected corners often do.
    fn extra_points(&self, config: &ViewConfig) -> Vec<Point> {
        let rng = &mut generator(self.seed, "extra points", 0);
        let mut points = Vec::<Point>::new();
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
        // Most photos that users bring are upright, so most views stay nearly upright.
        let strength = if rng.random_bool(0.35) { 1.0 } else { 0.25 };
        let mut plus_or_minus = |largest: f32| largest * rng.random_range(-1.0..=1.0);
        let angle = plus_or_minus(strength * config.rotation.to_radians());
        let centre = self.frame.absolute([0.5; 2]);
        let quad = warp::corners(self.frame).map(|corner| {
            let [x, y] = from_fn(|axis| {
                corner[axis]
                    + plus_or_minus(strength * config.perspective) * self.frame.size()[axis]
            });
            let x = if Self::is_mirrored(index, config) { 2.0 * centre[0] - x } else { x };
            warp::rotated([x, y], centre, angle)
        });
        let colour = Colour {
            brightness: 1.0 + plus_or_minus(config.colour),
            saturation: 1.0 + plus_or_minus(2.0 * config.colour),
        };
        let warp = Warp::new(self.frame, quad);
        View {
            warp: Some(warp),
            crop: self.random_crop(warp, quad, config, rng),
            colour: Some(colour),
        }
    }

    /// A crop of the warped photo, in which the frame's corners lie at `quad`.
    fn random_crop(
        &self,
        warp: Warp,
        quad: [Point; 4],
        config: &ViewConfig,
        rng: &mut impl RngExt,
    ) -> Rect {
        let mut points =
            Vec::from_iter(self.object.points().into_iter().map(|point| warp.apply(point)));
        // Crops stay near the frame, because far from it a perspective warp can pass its horizon.
        let margin = self.frame.size().map(|side| side / 3.0);
        let surroundings = self.frame.grown(margin).intersection(self.bounds);
        let canvas = Rect::extent(&warp::corners(surroundings).map(|corner| warp.apply(corner)));
        let crop = if rng.random_bool(config.no_box) {
            // A request may hold only some of an object's keypoints, which gives a closer crop.
            let all = points.len();
            let count =
                if rng.random_bool(0.4) { rng.random_range(all.div_ceil(2)..=all) } else { all };
            Rect::around(&Vec::from_iter(points.sample(rng, count).copied()), canvas)
        } else {
            // A rotated object's box is at least the extent of the rotated frame's edge midpoints, and
            // at most the extent of its corners.
            let midpoints = [[0.5, 0.0], [1.0, 0.5], [0.5, 1.0], [0.0, 0.5]]
                .map(|point| warp.apply(self.frame.absolute(point)));
            points.extend(if rng.random_bool(0.5) { quad } else { midpoints });
            let tight = Rect::extent(&points);
            let mut growth = || config.crop * rng.random_range(-0.2..=1.0);
            let min = tight.absolute([-growth(), -growth()]);
            let max = tight.absolute([1.0 + growth(), 1.0 + growth()]);
            Rect { min, max }.intersection(canvas)
        };
        if crop.is_empty() { canvas } else { crop }
    }
}
