//! One robust perspective map between the photos. Local fits can settle on a chain of matches that
//! is shifted by one; where the two views are of a flat or distant thing, this pulls it back.

use candle_core::{D, Result, Tensor};

use crate::ops::matmul;

/// Fits, each giving less weight to the nodes that the one before missed.
const REFITS: usize = 4;
const UNKNOWNS: usize = 8;
const RIDGE: f64 = 1e-4;

/// Where the map from `places` to `partners`, both `[2, batch, n, 2]`, takes each node, and its mean
/// squared error, `[2, batch, 1, 1]`. `trust` is `[2, batch, n, 1]`.
pub fn fit(places: &Tensor, partners: &Tensor, trust: &Tensor) -> Result<(Tensor, Tensor)> {
    // With p = (x, y, 1), each node gives a·p − u g·(x, y) = u, and the same for b and v.
    let p = Tensor::cat(&[places, &trust.ones_like()?], 3)?;
    let equation = |own: [&Tensor; 2], axis: usize| {
        let target = partners.narrow(3, axis, 1)?;
        Tensor::cat(&[own[0], own[1], &places.broadcast_mul(&target.neg()?)?, &target], 3)
    };
    let none = p.zeros_like()?;
    let equations = Tensor::cat(&[equation([&p, &none], 0)?, equation([&none, &p], 1)?], 2)?;
    let ridge = (Tensor::eye(UNKNOWNS + 1, p.dtype(), p.device())? * RIDGE)?;

    let (mut weights, mut result) = (trust.clone(), (places.clone(), trust.clone()));
    for _ in 0..REFITS {
        let shares = weights.broadcast_div(&(weights.sum_keepdim(2)? + 1e-9)?)?;
        let normal = matmul(
            &equations.t()?,
            &equations.broadcast_mul(&Tensor::cat(&[&shares, &shares], 2)?)?,
        )?;
        let solution =
            solve((&normal + (&normal + 1.0)?.broadcast_mul(&ridge)?)?.narrow(2, 0, UNKNOWNS)?)?;
        let map = solution.pad_with_zeros(2, 0, 1)?.reshape((2, (), 3, 3))?;
        let mapped = matmul(&p, &map.t()?)?;
        // Near the map's horizon, a prediction would run off to infinity.
        let predicted = mapped
            .narrow(3, 0, 2)?
            .broadcast_div(&(mapped.narrow(3, 2, 1)? + 1.0)?.maximum(0.2)?)?;
        let misses = (&predicted - partners)?.sqr()?.sum_keepdim(3)?;
        let error = (&misses * shares)?.sum_keepdim(2)?;
        weights = (trust / (misses.broadcast_div(&error.affine(2.0, 1e-4)?)? + 1.0)?.sqr()?)?;
        result = (predicted, error);
    }
    Ok(result)
}

/// Gauss-Jordan elimination of `[.., k, k + 1]` to `[.., k, 1]`. A positive definite system needs
/// no pivoting.
fn solve(mut system: Tensor) -> Result<Tensor> {
    let identity = Tensor::eye(UNKNOWNS, system.dtype(), system.device())?;
    for k in 0..UNKNOWNS {
        let row = system.narrow(D::Minus2, k, 1)?;
        let row = row.broadcast_div(&row.narrow(D::Minus1, k, 1)?)?;
        let column = system.narrow(D::Minus1, k, 1)?.broadcast_sub(&identity.narrow(1, k, 1)?)?;
        system = (system - column.broadcast_mul(&row)?)?;
    }
    system.narrow(D::Minus1, UNKNOWNS, 1)
}
