//! Matching entropy (eq. 2): how unsure each node is of its partner.

use candle_core::{Result, Tensor};

use super::{GateKind, PairBatch};
use crate::ops::{ln, matmul};

/// Keeps the logarithm of an empty cell finite.
const TINY: f64 = 1e-9;

/// A soft matching, and what follows from it for each node.
pub struct SoftAssignment {
    /// D, `[batch, n, n]`.
    pub matrix: Tensor,
    /// `[2, batch, n, 1]`: the sum of a node's row or column.
    pub mass: Tensor,
    /// E, `[2, batch, n, 1]`.
    entropy: Tensor,
    /// E as a share of the greatest possible, `[2, batch, n, 1]`.
    pub normalised_entropy: Tensor,
}

impl SoftAssignment {
    pub fn new(matrix: Tensor, batch: &PairBatch) -> Result<Self> {
        let allow_unmatched = batch.marginals.allow_unmatched;
        let ones = batch.real.get(0)?.ones_like()?;
        let sums = |x: &Tensor| Tensor::stack(&[matmul(x, &ones)?, matmul(&x.t()?, &ones)?], 0);
        let mass = sums(&matrix)?;
        // What a node lacks went to the dummy rows or its spare cell. Left out, a column with no
        // partner would look sure of one.
        let rest = mass.affine(-1.0, 1.0)?.relu()?;
        let dummies =
            batch.per_pair(|n1, n2| if allow_unmatched { 1.0 } else { (n2 - n1).max(1.0) })?;
        let spread = rest.broadcast_div(&Tensor::stack(&[dummies.ones_like()?, dummies], 0)?)?;
        let entropy =
            (sums(&(&matrix * ln(&matrix, TINY)?)?)? + rest * ln(&spread, TINY)?)?.neg()?;
        let greatest = batch.per_pair(|_, n2| (n2 + f64::from(allow_unmatched)).max(2.0).ln())?;
        let normalised_entropy = entropy.broadcast_div(&greatest)?.clamp(0.0, 1.0)?;
        Ok(Self { matrix, mass, entropy, normalised_entropy })
    }

    /// `h = f_norm(E)`, `[2, batch, n, 1]`.
    pub fn gate_input(&self, kind: GateKind) -> Result<Tensor> {
        match kind {
            GateKind::Ratio => Ok(self.normalised_entropy.clone()),
            GateKind::Sigmoid => candle_nn::ops::sigmoid(&self.entropy),
            GateKind::Constant => self.entropy.zeros_like()? + 0.5,
        }
    }
}
