//! The inputs that every round shares: the nodes' positions, and the similarity of their features.

use candle_core::{D, Result, Tensor};

use super::ANCHORS;
use crate::model::PairBatch;
use crate::model::affinity::similarity;
use crate::model::batch::split_pair;
use crate::ops::{Elementwise, ln, matmul, unit_length};

/// Two nodes whose features have about this cosine are as likely to match as not.
const NEUTRAL_COSINE: f64 = 0.45;
/// The radii of the local affine fits, in units of the graph's spread.
const RADII: [f64; 2] = [0.6, 0.25];
/// The global affine fit, the local ones, and the homography.
pub const FITS: usize = RADII.len() + 2;

pub struct Layout<'a> {
    pub batch: &'a PairBatch<'a>,
    /// The backbone's features at unit length, `[2, batch, n, channels]`.
    pub features: Tensor,
    /// The features' cosine minus [`NEUTRAL_COSINE`], `[batch, n, n]`.
    pub appearance: Tensor,
    /// Each node's highest appearance score, `[2, batch, n, 1]`.
    pub best_appearance: Tensor,
    /// The nodes' positions, centred and scaled to unit spread: `[2, batch, n, 2]`.
    pub shape: Tensor,
    /// The nodes' positions in the crop, from -1 to 1: `[2, batch, n, 2]`.
    pub in_crop: Tensor,
    /// For each affine fit, the weight of node j in node i's fit: `[2, batch, n, n]`. The global fit
    /// comes first. A node has no weight in its own fits.
    pub fit_weights: Vec<Tensor>,
    /// The logarithm of the squared distance to the nearest other node, `[2, batch, n, 1]`.
    pub log_spacing: Tensor,
    /// From each node to each anchor of its graph, `[2, batch, n, anchors]`.
    pub to_anchors: Offsets,
    /// From each node of the second graph to each other, `[batch, n, n]`.
    pub within_second: Offsets,
}

impl<'a> Layout<'a> {
    pub fn new(batch: &'a PairBatch<'a>) -> Result<Self> {
        let n = batch.n;
        let features = unit_length(&batch.features)?;
        let appearance = (similarity(&features)? - NEUTRAL_COSINE)?;
        let [row_mask, column_mask] = split_pair(&batch.node_mask)?;
        let best_in_row = |scores: &Tensor, mask: Tensor| {
            let padding_penalty = mask.affine(4.0, -4.0)?.t()?;
            scores.plus(&padding_penalty)?.max_keepdim(2)
        };
        let best_appearance =
            [best_in_row(&appearance, column_mask)?, best_in_row(&appearance.t()?, row_mask)?];

        let shape = batch.points(|graph| &graph.shape)?;
        let other_nodes = batch.per_graph([n, n], |graph, out| {
            for (node, row) in out.chunks_exact_mut(n).enumerate() {
                row[..graph.node_count()].fill(1.0);
                row[node] = 0.0;
            }
        })?;
        let distances = squared_distances(&shape, &shape)?;
        let mut fit_weights = vec![other_nodes.clone()];
        for radius in RADII {
            let falloff = distances.affine(radius.powi(-2), 1.0)?;
            fit_weights.push(other_nodes.divided_by(&falloff.squared()?.times(&falloff)?)?);
        }
        let to_other_nodes = distances.plus(&other_nodes.affine(-4.0, 4.0)?)?;
        let to_nearest = to_other_nodes.min_keepdim(3)?.at_most(4.0)?;
        Ok(Self {
            batch,
            features,
            appearance,
            best_appearance: Tensor::stack(&best_appearance, 0)?,
            in_crop: batch.points(|graph| &graph.in_crop)?.affine(2.0, -1.0)?,
            fit_weights,
            log_spacing: ln(&to_nearest, 1e-4)?,
            to_anchors: Offsets::new(&shape, ANCHORS.min(n))?,
            within_second: Offsets::new(&shape.get(1)?, n)?,
            shape,
        })
    }

    /// One where j is a real node other than i, and zero elsewhere: `[2, batch, n, n]`.
    pub fn other_nodes(&self) -> &Tensor {
        &self.fit_weights[0]
    }
}

/// Directions and distances between points. The distance has a small floor, so the direction has
/// unit length between far points and shrinks to zero between close ones.
pub struct Offsets {
    pub x: Tensor,
    pub y: Tensor,
    pub distance: Tensor,
}

impl Offsets {
    /// From each of `points` to each of the first `count` of them.
    fn new(points: &Tensor, count: usize) -> Result<Self> {
        let along = |axis| {
            let values = points.narrow(D::Minus1, axis, 1)?.contiguous()?;
            values.narrow(D::Minus2, 0, count)?.t()?.minus(&values)
        };
        let x = along(0)?;
        let y = along(1)?;
        let distance = (x.squared()?.plus(&y.squared()?)? + 0.0025)?.square_root()?;
        Ok(Self { x: x.divided_by(&distance)?, y: y.divided_by(&distance)?, distance })
    }
}

/// `[.., 2] → [.., 1]`.
pub fn squared_length(points: &Tensor) -> Result<Tensor> {
    points.squared()?.sum_keepdim(D::Minus1)
}

/// From `[.., a, 2]` and `[.., b, 2]` to `[.., a, b]`, as one product: `|p|² − 2 p·q + |q|²`.
pub fn squared_distances(from: &Tensor, to: &Tensor) -> Result<Tensor> {
    let from_square = squared_length(from)?;
    let to_square = squared_length(to)?;
    let left = Tensor::cat(&[from_square.ones_like()?, from_square, (from * -2.0)?], D::Minus1)?;
    let right = Tensor::cat(&[&to_square, &to_square.ones_like()?, to], D::Minus1)?;
    matmul(&left, &right.t()?)?.rectified()
}
