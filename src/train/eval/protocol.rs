//! The protocols: how an object's photo and keypoints are presented to the model.

use std::f32::consts::TAU;

use anyhow::Result;
use rand::RngExt;
use serde::Serialize;

use super::corners;
use crate::scene::{self, Limits, Point, Rect};
use crate::train::dataset::Object;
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

#[derive(Clone, Copy)]
pub(super) struct LabelledPoint {
    /// `None` for an outlier, which matches nothing.
    pub label: Option<u32>,
    pub position: Point,
}

/// What the model is shown of one object.
pub(super) struct Presented {
    pub view: View,
    pub points: Vec<LabelledPoint>,
}

impl Protocol {
    pub fn allows_unmatched(self) -> bool {
        matches!(self, Self::Outliers | Self::AllLabelled)
    }

    /// Picks an object's points and crop. `bounds` is its photo's, and `shared` lists the labels that
    /// the pair's other object has too.
    pub(super) fn present(
        self,
        object: &Object,
        bounds: Rect,
        shared: &[u32],
        rng: &mut impl RngExt,
    ) -> Result<Presented> {
        let keypoints = object.keypoints.iter();
        let kept =
            keypoints.filter(|(label, _)| self == Self::AllLabelled || shared.contains(label));
        let mut points = Vec::from_iter(
            kept.map(|(&label, &position)| LabelledPoint { label: Some(label), position }),
        );
        if self == Self::Outliers {
            let outlier =
                |_| LabelledPoint { label: None, position: bounds.absolute(rng.random()) };
            points.extend((0..OUTLIERS).map(outlier));
        }
        let bbox = match self {
            Self::NoBoxes => None,
            Self::WholePhotos => Some(bounds),
            _ => object.crop.bbox(bounds),
        };
        let positions = Vec::from_iter(points.iter().map(|point| point.position));
        let crop = scene::checked_crop(bounds, &positions, bbox, &Limits::default())?;
        Ok(Presented { view: View::plain(crop), points })
    }

    /// Rotates or mirrors a pair's target, in the protocols that do.
    pub(super) fn transform_target(self, target: Presented, rng: &mut impl RngExt) -> Presented {
        let centre = target.view.crop.absolute([0.5; 2]);
        match self {
            Self::Turned => {
                let degrees = if rng.random() { TURN_DEGREES } else { -TURN_DEGREES };
                target.warped(|corner| warp::rotated(corner, centre, degrees.to_radians()))
            }
            Self::Mirrored => target.warped(|[x, y]| [2.0 * centre[0] - x, y]),
            _ => target,
        }
    }
}

impl Presented {
    /// Applies the warp that moves the crop's corners as `move_corner` does.
    fn warped(mut self, move_corner: impl Fn(Point) -> Point) -> Self {
        let quad = warp::corners(self.view.crop).map(move_corner);
        let warp = Warp::new(self.view.crop, quad);
        for point in &mut self.points {
            point.position = warp.apply(point.position);
        }
        Self { view: View { warp: Some(warp), crop: Rect::extent(&quad), colour: None }, ..self }
    }

    /// Labels each point with its index, and crops around them all.
    fn numbered(points: Vec<Point>, warp: Option<Warp>, bounds: Rect) -> Self {
        let view = View { warp, crop: Rect::around(&points, bounds), colour: None };
        let points = (0..).zip(points);
        let points = points.map(|(label, position)| LabelledPoint { label: Some(label), position });
        Self { view, points: points.collect() }
    }
}

/// The pair of [`Protocol::Warped`], unless the photo fails. The warp moves each of the photo's
/// corners by 10 to 20% of its side, in any direction.
pub(super) fn warped_pair(object: &Object, rng: &mut impl RngExt) -> Option<[Presented; 2]> {
    object.with_photo_or_skip(|photo| {
        let bounds = photo.bounds();
        let [width, height] = bounds.size();
        let points = corners::strongest(photo, CORNER_POINTS)?;
        let quad = warp::corners(bounds).map(|[x, y]| {
            let shift: f32 = rng.random_range(0.1..0.2);
            let (sin, cos) = rng.random_range(0.0..TAU).sin_cos();
            [x + shift * cos * width, y + shift * sin * height]
        });
        let warp = Warp::new(bounds, quad);
        let warped_points = points.iter().map(|&point| warp.apply(point)).collect();
        Ok([
            Presented::numbered(points, None, bounds),
            Presented::numbered(warped_points, Some(warp), Rect::extent(&quad)),
        ])
    })
}
