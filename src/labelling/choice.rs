//! The matching head's choice among the peaks of a close view.

use glam::Vec2;

use super::evidence::peak_of;
use super::geometry::scale_of;
use super::matrix::Matrix;
use super::shape::Shape;
use super::sighting::Sighting;
use crate::Result;
use crate::matching::{DescribedPair, MatchOptions, soft_matchings};
use crate::model::{AttributedGraph, Model};
use crate::scene::{Graph, Rect};

/// How far apart candidates are, and how far one's support reaches, as a share of the view.
const REACH: f32 = 0.08;
/// A second peak is a candidate if its logit is within this of the first's.
const MOST_GAP: f32 = 4.0;
/// The support of a place that the head does not choose.
const LEAST_SUPPORT: f32 = 0.05;

pub struct Choices {
    /// For each keypoint, the places on the photo that the head thinks likely, and how likely.
    likely: Vec<Vec<(Vec2, f32)>>,
    /// [`REACH`] in pixels of the photo.
    reach: f32,
}

impl Choices {
    /// Matches the graph of the mean shape's `guides` with the graph of their best two peaks.
    pub fn new(
        model: &Model,
        shape: &Shape,
        mean_features: &Matrix,
        guides: &[usize],
        sighting: &Sighting,
    ) -> Result<Self> {
        let evidence = sighting.evidence;
        let reach = REACH * scale_of(evidence.view);
        let logits = Vec::from_iter(guides.iter().map(|&guide| sighting.guided_logits(guide).0));
        let best = guides.iter().zip(&logits);
        let mut candidates = Vec::from_iter(
            best.map(|(&guide, logits)| evidence.position(guide, logits, peak_of(logits))),
        );
        for logits in &logits {
            let least = logits[peak_of(logits)] - MOST_GAP;
            let is_new = |cell: Vec2| candidates.iter().all(|other| other.distance(cell) > reach);
            let rivals = logits.iter().zip(&evidence.cells);
            let rivals = rivals.filter(|&(&logit, &cell)| logit > least && is_new(cell));
            let second = rivals.max_by(|a, b| a.0.total_cmp(b.0)).map(|(_, &cell)| cell);
            candidates.extend(second);
        }

        // The head sees both graphs upright, in the proportions of their own photos.
        let graph = |points: Vec<Vec2>, size: Vec2| {
            let points = Vec::from_iter(points.into_iter().map(Vec2::into));
            Graph::new(&points, Rect { min: (-0.5 * size).into(), max: (0.5 * size).into() })
        };
        let source =
            graph(guides.iter().map(|&guide| shape.keypoints[guide]).collect(), shape.frame);
        let rows = source.order.iter().map(|&node| mean_features.row(guides[node]));
        let source_features =
            Matrix::new(mean_features.column_count(), Vec::from_iter(rows).concat());

        let to_view = evidence.view.inverse();
        let axes = evidence.view.matrix2;
        let size = Vec2::new(axes.x_axis.length(), axes.y_axis.length());
        let in_view =
            Vec::from_iter(candidates.iter().map(|&place| to_view.transform_point2(place)));
        let target = graph(in_view.iter().map(|place| place * size).collect(), size);
        let mut target_features = Matrix::zeros(in_view.len(), mean_features.column_count());
        for (node, &candidate) in target.order.iter().enumerate() {
            evidence.map.add_features_at(in_view[candidate], 1.0, target_features.row_mut(node));
        }

        let pair = DescribedPair {
            sides: [
                AttributedGraph { graph: &source, features: &source_features.to_tensor()? },
                AttributedGraph { graph: &target, features: &target_features.to_tensor()? },
            ],
            options: MatchOptions { allow_unmatched: true, return_matrix: false },
        };
        let mut likely = vec![Vec::new(); shape.keypoints.len()];
        for soft in soft_matchings(model, &[pair], &mut ())? {
            for ([guide, candidate], probability) in soft.cells().filter(|cell| cell.1 > 0.01) {
                likely[guides[guide]].push((candidates[candidate], probability));
            }
        }
        Ok(Self { likely, reach })
    }

    /// The probability that the head gives to places near `position`.
    pub fn support(&self, keypoint: usize, position: Vec2) -> f32 {
        let near = self.likely[keypoint].iter().map(|(place, probability)| {
            probability * (-0.5 * place.distance_squared(position) / self.reach.powi(2)).exp()
        });
        near.sum()
    }

    /// Adds to each cell's logit the log of its support.
    pub fn add_support(&self, keypoint: usize, cells: &[Vec2], logits: &mut [f32]) {
        for (logit, &cell) in logits.iter_mut().zip(cells) {
            *logit += (1.0 + self.support(keypoint, cell) / LEAST_SUPPORT).ln();
        }
    }
}
