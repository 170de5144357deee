//! What is learned from the backbone's features, as sums over sources.

use glam::{Affine2, Vec2};
use image::RgbImage;
use serde::{Deserialize, Serialize};

use super::feature_map::FeatureMap;
use super::geometry::cell_centres;
use super::matrix::{Matrix, normalise};
use super::regression::{NormalEquations, TARGETS_PER_KEYPOINT};
use super::shape::{Placement, Shape};
use crate::Result;
use crate::model::BackboneKind;

/// *Anchors* are the cells of a grid over the object's frame, this many a side. Where they go on a
/// new photo shows the pose and the deformation, however few the keypoints are.
const ANCHORS_A_SIDE: usize = 12;
pub const ANCHORS: usize = ANCHORS_A_SIDE.pow(2);

/// The anchors, in object space.
pub fn anchor_points(shape: &Shape) -> impl Iterator<Item = Vec2> + use<> {
    let frame = shape.frame;
    cell_centres(ANCHORS_A_SIDE).map(move |centre| centre * frame)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Range {
    Wide,
    Close,
}

/// A view of a source, with the answers in the view's own coordinates.
pub struct TrainingView {
    pub range: Range,
    keypoints: Vec<Option<Vec2>>,
    anchors: Vec<Vec2>,
}

impl TrainingView {
    pub fn new(range: Range, view: Affine2, shape: &Shape, placement: &Placement) -> Self {
        let to_view = view.inverse();
        let in_view = |point: Vec2| to_view.transform_point2(point);
        let anchors = anchor_points(shape).map(|anchor| placement.pose.transform_point2(anchor));
        Self {
            range,
            keypoints: placement.keypoints.iter().map(|point| point.map(in_view)).collect(),
            anchors: anchors.map(in_view).collect(),
        }
    }
}

/// A training view and its pixels.
pub type RenderedView = (TrainingView, RgbImage);

#[derive(Clone, Serialize, Deserialize)]
pub struct Sums {
    wide: NormalEquations,
    close: NormalEquations,
    /// The deepest features at each keypoint and then at each anchor, summed over close views.
    features: Matrix,
}

/// What the object looks like to the backbone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Appearance {
    /// The heat maps' regression weights for wide views.
    pub wide: Matrix,
    /// The same for close views.
    pub close: Matrix,
    /// The mean direction of the deepest features at each keypoint, and then at each anchor.
    pub features: Matrix,
}

impl Sums {
    pub fn new(backbone: BackboneKind, keypoints: usize) -> Self {
        let equations = || NormalEquations::new(backbone.map_channels(), keypoints);
        let features = Matrix::zeros(keypoints + ANCHORS, backbone.channels());
        Self { wide: equations(), close: equations(), features }
    }

    /// A negative weight takes the view out again.
    pub fn add_view(&mut self, view: &TrainingView, map: &FeatureMap, weight: f32) {
        if view.range == Range::Wide {
            return self.wide.add_view(map, &view.keypoints, weight);
        }
        self.close.add_view(map, &view.keypoints, weight);
        let points = view.keypoints.iter().copied().chain(view.anchors.iter().copied().map(Some));
        for (row, point) in points.enumerate() {
            if let Some(point) = point {
                map.add_features_at(point, weight, self.features.row_mut(row));
            }
        }
    }

    /// Solves the total of at least one fold's sums.
    pub fn solve(folds: &[&Self], source_count: usize) -> Result<Appearance> {
        let solve = |range: fn(&Self) -> &NormalEquations| {
            NormalEquations::solve(
                &Vec::from_iter(folds.iter().map(|sums| range(sums))),
                source_count,
            )
        };
        let (wide, close) = rayon::join(|| solve(|sums| &sums.wide), || solve(|sums| &sums.close));
        let mut features = Matrix::sum(folds.iter().map(|sums| &sums.features));
        for row in 0..features.row_count() {
            // A keypoint that no source has gets some direction, so that its descriptor is a number.
            features.row_mut(row)[0] += 1e-3;
            normalise(features.row_mut(row), 0.0);
        }
        Ok(Appearance { wide: wide?, close: close?, features })
    }
}

impl Appearance {
    pub fn is_valid(&self, backbone: BackboneKind, keypoints: usize) -> bool {
        let targets = TARGETS_PER_KEYPOINT * keypoints;
        [&self.wide, &self.close]
            .iter()
            .all(|weights| weights.is_valid(targets, backbone.map_channels()))
            && self.features.is_valid(keypoints + ANCHORS, backbone.channels())
    }
}
