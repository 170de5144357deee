//! One robust homography between the photos. The local fits can settle on a row of matches that is
//! shifted by one keypoint. Where the photos show something flat or distant, this fit corrects them.

use candle_core::{D, Result, Tensor};

use super::layout::squared_length;
use crate::ops::{Elementwise, matmul};

/// Rounds of iteratively reweighted least squares.
const ITERATIONS: usize = 4;
const UNKNOWNS: usize = 8;
const RIDGE: f64 = 1e-4;

pub struct Fit {
    /// Where the homography takes each node, `[2, batch, n, 2]`.
    pub predicted: Tensor,
    /// The weighted mean squared error, `[2, batch, 1, 1]`.
    pub error: Tensor,
}

/// Fits a homography from `points` to `matches`, both `[2, batch, n, 2]`, starting with the weights
/// `prior: [2, batch, n, 1]`.
pub fn fit(points: &Tensor, matches: &Tensor, prior: &Tensor) -> Result<Fit> {
    // The homography's rows are a, b and (g, 1). A node p = (x, y, 1) with the match (u, v) gives two
    // linear equations: a·p − u g·(x, y) = u, and b·p − v g·(x, y) = v.
    let p = Tensor::cat(&[points, &prior.ones_like()?], 3)?;
    let zeros = p.zeros_like()?;
    let equation = |times_a: &Tensor, times_b: &Tensor, axis: usize| {
        let target = matches.narrow(3, axis, 1)?;
        Tensor::cat(&[times_a, times_b, &points.times(&target.negated()?)?, &target], 3)
    };
    let equations = Tensor::cat(&[equation(&p, &zeros, 0)?, equation(&zeros, &p, 1)?], 2)?;
    let ridge = (Tensor::eye(UNKNOWNS + 1, p.dtype(), p.device())? * RIDGE)?;

    let mut weights = prior.clone();
    let mut fit = Fit { predicted: points.clone(), error: prior.clone() };
    for _ in 0..ITERATIONS {
        let shares = weights.divided_by(&(weights.sum_keepdim(2)? + 1e-9)?)?;
        let weighted = equations.times(&Tensor::cat(&[&shares, &shares], 2)?)?;
        let normal = matmul(&equations.t()?, &weighted)?;
        let regularised = normal.plus(&(&normal + 1.0)?.times(&ridge)?)?;
        let solution = solve(regularised.narrow(2, 0, UNKNOWNS)?)?;
        let homography = solution.pad_with_zeros(2, 0, 1)?.reshape((2, (), 3, 3))?;
        let mapped = matmul(&p, &homography.t()?)?;
        // Without the floor, a prediction near the horizon would run off to infinity.
        let depth = (mapped.narrow(3, 2, 1)? + 1.0)?.at_least(0.2)?;
        let predicted = mapped.narrow(3, 0, 2)?.divided_by(&depth)?;
        let residuals = squared_length(&predicted.minus(matches)?)?;
        let error = residuals.times(&shares)?.sum_keepdim(2)?;
        // Geman-McClure weights, at a scale set by this fit's error.
        let relative_residuals = residuals.divided_by(&error.affine(2.0, 1e-4)?)?;
        weights = prior.divided_by(&(relative_residuals + 1.0)?.squared()?)?;
        fit = Fit { predicted, error };
    }
    Ok(fit)
}

/// Gauss-Jordan elimination, from `[.., k, k + 1]` to the solution `[.., k, 1]`. A positive definite
/// system needs no pivoting.
fn solve(mut system: Tensor) -> Result<Tensor> {
    let identity = Tensor::eye(UNKNOWNS, system.dtype(), system.device())?;
    for k in 0..UNKNOWNS {
        let row = system.narrow(D::Minus2, k, 1)?;
        let row = row.divided_by(&row.narrow(D::Minus1, k, 1)?)?;
        let column = system.narrow(D::Minus1, k, 1)?.minus(&identity.narrow(1, k, 1)?)?;
        system = system.minus(&column.times(&row)?)?;
    }
    system.narrow(D::Minus1, UNKNOWNS, 1)
}
