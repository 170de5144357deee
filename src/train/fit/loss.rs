//! The permutation loss (EPloss), and the locator's loss.

use candle_core::{Result, Tensor};

use crate::model::{Prediction, SHARPNESS};
use crate::ops::{ln, matmul, softmax};

/// A floor on the likelihood. It bounds the loss of a confident mistake, which may be the label's.
const FLOOR: f64 = 1e-4;

/// Binary cross-entropy between each given round's D̂ and `truth: [batch, n, n]`, summed, and divided
/// by the number of rows in the batch. Padding is zero in both, and so adds nothing.
pub fn permutation_loss(prediction: &Prediction, truth: &Tensor, rows: usize) -> Result<Tensor> {
    // A cell's likelihood is p where the truth is one, and 1 − p where it is zero.
    let sign = truth.affine(2.0, -1.0)?;
    let offset = truth.affine(-1.0, 1.0)?;
    let losses = prediction.earlier.iter().chain([&prediction.matrix]).map(|matrix| {
        let likelihood = ((matrix * &sign)? + &offset)?;
        ln(&(likelihood * (1.0 - FLOOR))?, FLOOR)?.sum_all()
    });
    Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0)?.sum_all()? / -(rows as f64)
}

/// Cross-entropy between each query's softmax over the candidates and `truth: [queries, candidates]`,
/// from the descriptors of both.
pub fn location_loss(queries: &Tensor, candidates: &Tensor, truth: &Tensor) -> Result<Tensor> {
    let probabilities = softmax(&(matmul(queries, &candidates.t()?)? * SHARPNESS)?)?;
    (ln(&probabilities, FLOOR * FLOOR)? * truth)?.sum_all()? / -(truth.dim(0)? as f64)
}
