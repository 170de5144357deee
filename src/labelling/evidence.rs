//! What one view of a new photo says about where each keypoint and each anchor is.

use glam::{Affine2, Vec2};

use super::feature_map::FeatureMap;
use super::geometry::{Correspondence, cell_centres, scale_of, weighted_mean};
use super::matrix::Matrix;
use super::regression::TARGETS_PER_KEYPOINT;
use super::shape::Shape;
use super::sums::{ANCHORS, anchor_points};
use crate::model::SHARPNESS;

/// Turns a heat map, which is 1 at its keypoint, into logits.
const HEAT_SHARPNESS: f32 = 6.5;
/// The heat at which the offsets alone give the position.
const FULL_VOTE: f32 = 1.2;
/// Scales the logits for the softmax that gives a position between cells.
const SOFTNESS: f32 = 0.7;

pub struct Evidence {
    pub view: Affine2,
    pub map: FeatureMap,
    /// Each cell's centre on the photo.
    pub cells: Vec<Vec2>,
    /// The regression's targets for each keypoint, at each cell.
    regressed: Matrix,
    /// How much more the heat counts than it would from one source.
    heat_gain: f32,
    /// The cosine between each keypoint's or anchor's descriptor and each cell's.
    pub similarity: Matrix,
    /// How well each cell suits each keypoint, going by both the heat and the descriptors.
    pub logits: Matrix,
    /// From each anchor to the place on the photo that suits it best.
    pub anchors: Vec<Correspondence>,
}

impl Evidence {
    /// `inexperience` weighs the descriptors against the heat maps.
    pub fn new(
        shape: &Shape,
        (view, map): (Affine2, FeatureMap),
        regressed: Matrix,
        similarity: Matrix,
        inexperience: f32,
    ) -> Self {
        let keypoints = shape.keypoints.len();
        let cells = cell_centres(map.cells_a_side()).map(|centre| view.transform_point2(centre));
        let cells = Vec::from_iter(cells);
        let sharpness = SHARPNESS as f32;
        let of_anchors = &similarity.values[keypoints * cells.len()..];
        let claims = of_anchors.iter().map(|cosine| (sharpness * cosine).exp());
        let claims = Matrix::new(cells.len(), claims.collect());
        // A cell that suits much of the object says little for any one part of it.
        let discounts = Vec::from_iter((0..cells.len()).map(|cell| {
            0.5 * (0..ANCHORS).map(|anchor| claims.row(anchor)[cell]).sum::<f32>().ln()
        }));
        let distinction = |row: usize| {
            similarity
                .row(row)
                .iter()
                .zip(&discounts)
                .map(|(cosine, less)| sharpness * cosine - less)
        };

        let heat_gain = inexperience.powf(-0.7);
        let logits = (0..keypoints).flat_map(|keypoint| {
            let heats = regressed.row(TARGETS_PER_KEYPOINT * keypoint);
            distinction(keypoint).zip(heats).map(|(distinction, heat)| {
                inexperience * distinction + HEAT_SHARPNESS * heat_gain * heat
            })
        });
        let logits = Matrix::new(cells.len(), logits.collect());

        // An anchor's weight is the geometric mean of the softmax along its row and its column.
        let anchors = anchor_points(shape).enumerate().map(|(anchor, from)| {
            let logits = Vec::from_iter(distinction(keypoints + anchor));
            let peak = peak_of(&logits);
            let weight = logits[peak].exp() / claims.row(anchor).iter().sum::<f32>().sqrt();
            Correspondence { from, to: soft_centre(&cells, &logits, peak, 1), weight }
        });
        let anchors = anchors.collect();
        Self { view, map, cells, regressed, heat_gain, similarity, logits, anchors }
    }

    /// The side of a cell, in pixels of the photo.
    pub fn cell_size(&self) -> f32 {
        scale_of(self.view) / self.map.cells_a_side() as f32
    }

    pub fn heat(&self, keypoint: usize, cell: usize) -> f32 {
        self.regressed.row(TARGETS_PER_KEYPOINT * keypoint)[cell]
    }

    /// Where the keypoint is, given that `peak` is the best cell of `logits`. Where the heat is
    /// strong, the cells around the peak vote with their offsets. Elsewhere the logits decide.
    pub fn position(&self, keypoint: usize, logits: &[f32], peak: usize) -> Vec2 {
        let side = self.map.cells_a_side();
        let centre = soft_centre(&self.cells, logits, peak, 2);
        let votes = neighbourhood(side, peak, 1).filter_map(|cell| {
            let [heat, x, y] = [0, 1, 2]
                .map(|target| self.regressed.row(TARGETS_PER_KEYPOINT * keypoint + target)[cell]);
            let offset = (Vec2::new(x, y) / heat).clamp_length_max(2.0) / side as f32;
            (heat > 0.01)
                .then(|| (self.cells[cell] + self.view.transform_vector2(offset), heat * heat))
        });
        let trust = (self.heat_gain * self.heat(keypoint, peak) / FULL_VOTE).clamp(0.0, 1.0);
        weighted_mean(votes).map_or(centre, |vote| centre.lerp(vote, trust))
    }

    /// The share of the softmax of the keypoint's logits that lies around `peak`.
    pub fn share_near(&self, keypoint: usize, peak: usize) -> f32 {
        let logits = self.logits.row(keypoint);
        let highest = logits[peak_of(logits)];
        let odds = |cell: usize| (logits[cell] - highest).exp();
        let near: f32 = neighbourhood(self.map.cells_a_side(), peak, 1).map(odds).sum();
        near / (0..logits.len()).map(odds).sum::<f32>()
    }

    /// The cells at which the keypoint's logits are higher than all around, best first.
    pub fn peaks(&self, keypoint: usize) -> Vec<usize> {
        let logits = self.logits.row(keypoint);
        let is_peak = |&cell: &usize| {
            neighbourhood(self.map.cells_a_side(), cell, 1)
                .all(|other| logits[other] <= logits[cell])
        };
        let mut peaks = Vec::from_iter((0..logits.len()).filter(is_peak));
        peaks.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        peaks
    }
}

pub fn peak_of(logits: &[f32]) -> usize {
    (1..logits.len()).fold(0, |best, cell| if logits[cell] > logits[best] { cell } else { best })
}

/// The mean of the cells around `peak`, under the softmax.
fn soft_centre(cells: &[Vec2], logits: &[f32], peak: usize, radius: usize) -> Vec2 {
    let weighted = neighbourhood(cells.len().isqrt(), peak, radius)
        .map(|cell| (cells[cell], (SOFTNESS * (logits[cell] - logits[peak])).exp()));
    weighted_mean(weighted).unwrap_or(cells[peak])
}

/// The cells of a square grid within `radius` rows and columns of `cell`.
fn neighbourhood(side: usize, cell: usize, radius: usize) -> impl Iterator<Item = usize> {
    let around = move |index: usize| index.saturating_sub(radius)..(index + radius + 1).min(side);
    around(cell / side)
        .flat_map(move |row| around(cell % side).map(move |column| row * side + column))
}
