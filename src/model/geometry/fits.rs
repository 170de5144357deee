//! Where the other matches say a node's partner should be.
//!
//! Each node gets affine maps to the other photo, by weighted least squares over all *other* nodes
//! and their expected partners: one global and two that favour near nodes, which follow perspective
//! and bending. An affine map can turn and mirror, so no pose is assumed. A homography joins them.

use candle_core::{D, Result, Tensor};

use super::homography;
use super::layout::{FITS, Layout, squared_distances};
use crate::model::batch::sides;
use crate::model::entropy::SoftAssignment;
use crate::ops::{ln, matmul};

/// A squared distance below which keypoints are not placed reliably.
const NOISE: f64 = 3e-4;

pub struct Fits {
    /// `[2, fits, batch, n, 2]`.
    predicted: Tensor,
    /// Each fit's mean squared error on the nodes that made it, `[2, fits, batch, n, 1]`.
    error: Tensor,
}

impl Fits {
    pub const CELL_FEATURES: usize = 2 * FITS;
    pub const NODE_FEATURES: usize = FITS;

    pub fn new(assignment: &SoftAssignment, layout: &Layout) -> Result<Self> {
        let (partner, variance) = expected_partners(assignment, layout)?;
        let weight = ((&assignment.mass * assignment.normalised_entropy.affine(-1.0, 1.05)?)?
            / variance.affine(20.0, 1.0)?)?;

        // Weighted moments of z = (1, position, partner), whose first row holds the means.
        let z = Tensor::cat(&[&weight.ones_like()?, &layout.shape, &partner], 3)?;
        let products = z
            .unsqueeze(4)?
            .broadcast_mul(&z.broadcast_mul(&weight)?.unsqueeze(3)?)?
            .flatten_from(3)?;
        let moments = layout.influence.iter().map(|influence| matmul(influence, &products));
        let moments = Tensor::stack(&moments.collect::<Result<Vec<_>>>()?, 1)?;
        let moments = moments.broadcast_div(&(moments.narrow(4, 0, 1)? + 1e-9)?)?;
        let moments = moments.permute((4, 0, 1, 2, 3))?.unsqueeze(5)?.contiguous()?;
        let [x, y, u, v] = [1, 2, 3, 4];
        let mean = |a: usize| moments.get(a);
        let covariance = |a: usize, b: usize| moments.get(5 * a + b)? - (mean(a)? * mean(b)?)?;

        // The ridge keeps the map defined for collinear points.
        let ridge = (covariance(x, x)? + covariance(y, y)?)?.affine(0.01, 1e-4)?;
        let (xx, xy, yy) =
            ((covariance(x, x)? + &ridge)?, covariance(x, y)?, (covariance(y, y)? + &ridge)?);
        let determinant = ((&xx * &yy)? - xy.sqr()?)?;
        let from_mean = |axis: usize| {
            layout.shape.narrow(3, axis - 1, 1)?.unsqueeze(1)?.broadcast_sub(&mean(axis)?)
        };
        let (dx, dy) = (from_mean(x)?, from_mean(y)?);
        let regress = |target: usize| -> Result<_> {
            let (with_x, with_y) = (covariance(x, target)?, covariance(y, target)?);
            let slope_x = (((&with_x * &yy)? - (&with_y * &xy)?)? / &determinant)?;
            let slope_y = (((&with_y * &xx)? - (&with_x * &xy)?)? / &determinant)?;
            let predicted = ((mean(target)? + &slope_x * &dx)? + &slope_y * &dy)?;
            Ok((predicted, ((covariance(target, target)? - slope_x * with_x)? - slope_y * with_y)?))
        };
        let (first, second) = (regress(u)?, regress(v)?);
        let (projected, error) = homography::fit(&layout.shape, &partner, &weight)?;
        let error = error.broadcast_as(weight.shape())?.unsqueeze(1)?.contiguous()?;
        Ok(Self {
            predicted: Tensor::cat(
                &[Tensor::cat(&[first.0, second.0], 4)?, projected.unsqueeze(1)?],
                1,
            )?,
            error: Tensor::cat(&[(first.1 + second.1)?.relu()?, error], 1)?,
        })
    }

    /// `[2, batch, n, fits]`: how well each fit holds.
    pub fn node_features(&self) -> Result<Tensor> {
        ln(&self.error, NOISE)?
            .affine(1.0 / 3.0, 1.0)?
            .squeeze(4)?
            .permute((0, 2, 3, 1))?
            .contiguous()
    }

    /// How far each cell is from each fit's prediction, both ways: on a log scale, and against the
    /// fit's own error. Two of `[fits, batch, count, n]`, for `count` rows from `start`.
    pub fn cell_features(
        &self,
        layout: &Layout,
        start: usize,
        count: usize,
    ) -> Result<[Tensor; 2]> {
        let rows = |x: &Tensor| x.narrow(D::Minus2, start, count);
        let ([forth, back], [first, second]) = (sides(&self.predicted)?, sides(&layout.shape)?);
        let [forth_scale, back_scale] = sides(&self.error.affine(2.0, 1e-3)?.recip()?)?;
        let forth = squared_distances(&rows(&forth)?, &second.broadcast_left(FITS)?)?;
        let back = squared_distances(&rows(&first)?.broadcast_left(FITS)?, &back)?;
        let closeness = |miss: &Tensor, scale: Tensor| (miss.broadcast_mul(&scale)? + 1.0)?.recip();
        let relative =
            (closeness(&forth, rows(&forth_scale)?)? + closeness(&back, back_scale.t()?)?)?;
        Ok([((ln(&forth, NOISE)? + ln(&back, NOISE)?)? / 3.0)?, relative])
    }
}

/// The mean, `[2, batch, n, 2]`, and variance, `[2, batch, n, 1]`, of each node's partner's place.
fn expected_partners(assignment: &SoftAssignment, layout: &Layout) -> Result<(Tensor, Tensor)> {
    let square = |points: &Tensor| points.sqr()?.sum_keepdim(3);
    let [first, second] = sides(&Tensor::cat(&[&layout.shape, &square(&layout.shape)?], 3)?)?;
    let sums = Tensor::stack(
        &[matmul(&assignment.matrix, &second)?, matmul(&assignment.matrix.t()?, &first)?],
        0,
    )?;
    let means = sums.broadcast_div(&(&assignment.mass + 1e-6)?)?;
    let place = means.narrow(3, 0, 2)?.contiguous()?;
    let variance = (means.narrow(3, 2, 1)? - square(&place)?)?.relu()?;
    Ok((place, variance))
}
