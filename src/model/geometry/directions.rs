//! Evidence from directions. If node i matches node j, the directions from i to the anchors should
//! equal the directions from j to the anchors' matches.
//!
//! Agreement is measured along x and along y as the photos stand, then after the rotation that fits
//! the current matches best, and then after the best rotation with a mirror. The scorer learns which
//! of these four to trust.

use candle_core::{Result, Tensor};

use super::Layout;
use crate::model::batch::split_pair;
use crate::model::entropy::SoftAssignment;
use crate::ops::{Elementwise, matmul};

pub struct Directions {
    /// The directions from the first graph's nodes to its anchors, all x and then all y:
    /// `[batch, n, 2 × anchors]`.
    to_anchors: Tensor,
    /// The directions from the second graph's nodes to the anchors' matches, once for each kind of
    /// agreement: `[4, batch, 2 × anchors, n]`.
    to_matches: Tensor,
    /// Means over the current matches, `[batch, 1, 3]`: the agreement of directions, the same after
    /// a mirror, and the appearance score.
    pub summary: Tensor,
}

impl Directions {
    pub const CELL_FEATURES: usize = 4;
    pub const SUMMARY_FEATURES: usize = 3;

    pub fn new(assignment: &SoftAssignment, layout: &Layout) -> Result<Self> {
        // u is a direction in the first graph, and v its counterpart in the second.
        let ux = layout.to_anchors.x.get(0)?;
        let uy = layout.to_anchors.y.get(0)?;
        let anchors = ux.dim(2)?;
        let anchor_rows = |x: &Tensor| x.narrow(1, 0, anchors);
        let weights = match_weights(assignment, anchors)?;
        let vx = matmul(&weights, &layout.within_second.x.t()?)?;
        let vy = matmul(&weights, &layout.within_second.y.t()?)?;

        let correlation =
            |u: &Tensor, v: &Tensor| sum_per_pair(&matmul(&anchor_rows(u)?, v)?.times(&weights)?);
        let xx = correlation(&ux, &vx)?;
        let xy = correlation(&ux, &vy)?;
        let yx = correlation(&uy, &vx)?;
        let yy = correlation(&uy, &vy)?;
        let agreement = xx.plus(&yy)?;
        let mirrored_agreement = yy.minus(&xx)?;
        let [rotated_x, rotated_y] = rotate_back([&vx, &vy], &agreement, &xy.minus(&yx)?)?;
        let [mirrored_x, mirrored_y] =
            rotate_back([&vx, &vy], &mirrored_agreement, &xy.plus(&yx)?.negated()?)?;

        let zeros = vx.zeros_like()?;
        let to_matches = [
            Tensor::cat(&[&vx, &zeros], 1)?,
            Tensor::cat(&[&zeros, &vy], 1)?,
            Tensor::cat(&[rotated_x, rotated_y], 1)?,
            Tensor::cat(&[mirrored_x.negated()?, mirrored_y], 1)?,
        ];
        let appearance = sum_per_pair(&anchor_rows(&layout.appearance)?.times(&weights)?)?;
        Ok(Self {
            to_anchors: (Tensor::cat(&[ux, uy], 2)? * 2.0)?,
            to_matches: Tensor::stack(&to_matches, 0)?,
            summary: (Tensor::cat(&[agreement, mirrored_agreement, (appearance * 2.0)?], 2)?
                * 2.0)?,
        })
    }

    /// Each kind of agreement for `count` rows from `start`: `[4, batch, count, n]`.
    pub fn cell_features(&self, start: usize, count: usize) -> Result<Tensor> {
        let rows = self.to_anchors.narrow(1, start, count)?;
        matmul(&rows.broadcast_left(Self::CELL_FEATURES)?, &self.to_matches)
    }
}

/// The anchors' rows of the assignment, `[batch, anchors, n]`, weighted by the certainty of both
/// nodes of each cell, and scaled to sum to about one.
fn match_weights(assignment: &SoftAssignment, anchors: usize) -> Result<Tensor> {
    let [row_certainty, column_certainty] = split_pair(&assignment.certainty()?.square_root()?)?;
    let weights = assignment
        .matrix
        .narrow(1, 0, anchors)?
        .times(&row_certainty.narrow(1, 0, anchors)?)?
        .times(&column_certainty.t()?)?;
    weights.divided_by(&(sum_per_pair(&weights)? + 1e-3)?)
}

/// Undoes a rotation by the angle of the vector `(cos, sin)`, which need not have unit length.
fn rotate_back([x, y]: [&Tensor; 2], cos: &Tensor, sin: &Tensor) -> Result<[Tensor; 2]> {
    let length = (cos.squared()?.plus(&sin.squared()?)? + 1e-4)?.square_root()?;
    let cos = cos.divided_by(&length)?;
    let sin = sin.divided_by(&length)?;
    Ok([x.times(&cos)?.plus(&y.times(&sin)?)?, y.times(&cos)?.minus(&x.times(&sin)?)?])
}

/// `[batch, rows, columns] → [batch, 1, 1]`.
fn sum_per_pair(x: &Tensor) -> Result<Tensor> {
    x.flatten_from(1)?.sum_keepdim(1)?.unsqueeze(2)
}
