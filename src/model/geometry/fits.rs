//! Evidence from position: where the other nodes' matches predict that a node's match lies.
//!
//! Each node gets three affine maps to the other photo, by weighted least squares over all *other*
//! nodes and their expected matches. One map is global. Two favour near nodes, and so follow
//! perspective and bending. An affine map can rotate and mirror, so no pose is assumed. The fourth
//! fit is one homography for all nodes.

use candle_core::{D, Result, Tensor};

use super::homography;
use super::layout::{FITS, Layout, squared_distances, squared_length};
use crate::model::batch::{from_other_graph, split_pair};
use crate::model::entropy::SoftAssignment;
use crate::ops::{Elementwise, ln, matmul};

/// A squared distance below which keypoints are not placed reliably.
const NOISE: f64 = 3e-4;

/// Indices into a node's vector `(1, x, y, u, v)`: its own position, and then its match's.
const X: usize = 1;
const Y: usize = 2;
const U: usize = 3;
const V: usize = 4;

pub struct Fits {
    /// Where each fit puts each node's match, `[2, fits, batch, n, 2]`.
    predicted: Tensor,
    /// Each fit's mean squared error on the nodes that it was fitted to, `[2, fits, batch, n, 1]`.
    error: Tensor,
}

impl Fits {
    pub const CELL_FEATURES: usize = 2 * FITS;
    pub const NODE_FEATURES: usize = FITS;

    pub fn new(assignment: &SoftAssignment, layout: &Layout) -> Result<Self> {
        let matches = ExpectedMatches::new(assignment, layout)?;
        let weight = assignment
            .mass
            .times(&assignment.certainty()?)?
            .divided_by(&matches.variance.affine(20.0, 1.0)?)?;
        let affine = Self::affine(&Moments::new(layout, &matches.position, &weight)?, layout)?;
        let homography = homography::fit(&layout.shape, &matches.position, &weight)?;
        let homography_error =
            homography.error.broadcast_as(weight.shape())?.unsqueeze(1)?.contiguous()?;
        Ok(Self {
            predicted: Tensor::cat(&[affine.predicted, homography.predicted.unsqueeze(1)?], 1)?,
            error: Tensor::cat(&[affine.error, homography_error], 1)?,
        })
    }

    /// The three affine fits: ridge regressions of u and of v on (x, y).
    fn affine(moments: &Moments, layout: &Layout) -> Result<Self> {
        // The ridge keeps the map defined for collinear points.
        let trace = moments.covariance(X, X)?.plus(&moments.covariance(Y, Y)?)?;
        let ridge = trace.affine(0.01, 1e-4)?;
        let xx = moments.covariance(X, X)?.plus(&ridge)?;
        let xy = moments.covariance(X, Y)?;
        let yy = moments.covariance(Y, Y)?.plus(&ridge)?;
        let determinant = xx.times(&yy)?.minus(&xy.squared()?)?;
        let centred =
            |axis| layout.shape.narrow(3, axis - X, 1)?.unsqueeze(1)?.minus(&moments.mean(axis)?);
        let x = centred(X)?;
        let y = centred(Y)?;

        let regress = |target: usize| -> Result<Self> {
            let with_x = moments.covariance(X, target)?;
            let with_y = moments.covariance(Y, target)?;
            let slope_x =
                with_x.times(&yy)?.minus(&with_y.times(&xy)?)?.divided_by(&determinant)?;
            let slope_y =
                with_y.times(&xx)?.minus(&with_x.times(&xy)?)?.divided_by(&determinant)?;
            let mean = moments.mean(target)?;
            let variance = moments.covariance(target, target)?;
            Ok(Self {
                predicted: mean.plus(&slope_x.times(&x)?)?.plus(&slope_y.times(&y)?)?,
                error: variance.minus(&slope_x.times(&with_x)?)?.minus(&slope_y.times(&with_y)?)?,
            })
        };
        let u = regress(U)?;
        let v = regress(V)?;
        Ok(Self {
            predicted: Tensor::cat(&[u.predicted, v.predicted], 4)?,
            error: u.error.plus(&v.error)?.rectified()?,
        })
    }

    /// The logarithm of each fit's error, `[2, batch, n, fits]`.
    pub fn node_features(&self) -> Result<Tensor> {
        let log_error = ln(&self.error, NOISE)?.affine(1.0 / 3.0, 1.0)?;
        log_error.squeeze(4)?.permute((0, 2, 3, 1))?.contiguous()
    }

    /// Two measures of how far each cell lies from each fit's prediction, summed over both
    /// directions: the log distance, and a closeness relative to the fit's own error. Each is
    /// `[fits, batch, count, n]`, for `count` rows from `start`.
    pub fn cell_features(
        &self,
        layout: &Layout,
        start: usize,
        count: usize,
    ) -> Result<[Tensor; 2]> {
        let rows = |x: &Tensor| x.narrow(D::Minus2, start, count);
        let [first, second] = split_pair(&layout.shape)?;
        let [first_mapped, second_mapped] = split_pair(&self.predicted)?;
        let forward = squared_distances(&rows(&first_mapped)?, &second.broadcast_left(FITS)?)?;
        let backward = squared_distances(&rows(&first)?.broadcast_left(FITS)?, &second_mapped)?;
        let log_distance = (ln(&forward, NOISE)?.plus(&ln(&backward, NOISE)?)? / 3.0)?;

        let [forward_scale, backward_scale] =
            split_pair(&self.error.affine(2.0, 1e-3)?.reciprocal()?)?;
        let cauchy = |squared: &Tensor, scale: Tensor| (squared.times(&scale)? + 1.0)?.reciprocal();
        let closeness = cauchy(&forward, rows(&forward_scale)?)?
            .plus(&cauchy(&backward, backward_scale.t()?)?)?;
        Ok([log_distance, closeness])
    }
}

/// Where each node's match lies, under the soft assignment.
struct ExpectedMatches {
    /// The mean, `[2, batch, n, 2]`.
    position: Tensor,
    /// `[2, batch, n, 1]`.
    variance: Tensor,
}

impl ExpectedMatches {
    fn new(assignment: &SoftAssignment, layout: &Layout) -> Result<Self> {
        let SoftAssignment { matrix, mass, .. } = assignment;
        let with_square = Tensor::cat(&[&layout.shape, &squared_length(&layout.shape)?], 3)?;
        let means = from_other_graph(&with_square, matrix)?.divided_by(&(mass + 1e-6)?)?;
        let position = means.narrow(3, 0, 2)?.contiguous()?;
        let variance = means.narrow(3, 2, 1)?.minus(&squared_length(&position)?)?.rectified()?;
        Ok(Self { position, variance })
    }
}

/// For each affine fit of each node, the weighted mean of the outer product of `(1, x, y, u, v)`
/// with itself: `[25, 2, fits, batch, n, 1]`.
struct Moments(Tensor);

impl Moments {
    fn new(layout: &Layout, matches: &Tensor, weight: &Tensor) -> Result<Self> {
        let vectors = Tensor::cat(&[&weight.ones_like()?, &layout.shape, matches], 3)?;
        let weighted = vectors.times(weight)?;
        let products = vectors.unsqueeze(4)?.times(&weighted.unsqueeze(3)?)?.flatten_from(3)?;
        let sums = layout.fit_weights.iter().map(|weights| matmul(weights, &products));
        let sums = Tensor::stack(&sums.collect::<Result<Vec<_>>>()?, 1)?;
        let means = sums.divided_by(&(sums.narrow(4, 0, 1)? + 1e-9)?)?;
        Ok(Self(means.permute((4, 0, 1, 2, 3))?.unsqueeze(5)?.contiguous()?))
    }

    /// The vector starts with 1, so the outer product's first row is the vector itself.
    fn mean(&self, index: usize) -> Result<Tensor> {
        self.0.get(index)
    }

    fn covariance(&self, a: usize, b: usize) -> Result<Tensor> {
        self.0.get(5 * a + b)?.minus(&self.mean(a)?.times(&self.mean(b)?)?)
    }
}
