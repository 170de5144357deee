//! Matching entropy (eq. 2): how uncertain each node's match is.

use candle_core::{Result, Tensor};

use super::{GateKind, PairBatch};
use crate::ops::{Elementwise, ln, matmul};

/// Keeps the logarithm of a zero cell finite.
const TINY: f64 = 1e-9;

/// A soft assignment matrix, and each node's statistics under it.
pub struct SoftAssignment {
    /// The paper's D, `[batch, n, n]`.
    pub matrix: Tensor,
    /// The sum of each node's row or column of D, `[2, batch, n, 1]`.
    pub mass: Tensor,
    /// The paper's E, `[2, batch, n, 1]`.
    entropy: Tensor,
    /// E divided by the greatest entropy that the pair's size allows, `[2, batch, n, 1]`.
    pub normalised_entropy: Tensor,
}

impl SoftAssignment {
    pub fn new(matrix: Tensor, batch: &PairBatch) -> Result<Self> {
        let allow_unmatched = batch.marginals.allow_unmatched;
        let ones = batch.node_mask.get(0)?.ones_like()?;
        let sum_per_node =
            |x: &Tensor| Tensor::stack(&[matmul(x, &ones)?, matmul(&x.t()?, &ones)?], 0);
        let mass = sum_per_node(&matrix)?;

        // The rest of a node's unit mass lies in the dummy rows, or in its dustbin. The entropy must
        // count it, or a column with no match would seem certain.
        let unmatched_mass = mass.affine(-1.0, 1.0)?.rectified()?;
        let dummy_rows =
            batch.per_pair(|n1, n2| if allow_unmatched { 1.0 } else { (n2 - n1).max(1.0) })?;
        let unmatched_cells = Tensor::stack(&[dummy_rows.ones_like()?, dummy_rows], 0)?;
        let mass_per_unmatched_cell = unmatched_mass.divided_by(&unmatched_cells)?;
        let matched_term = sum_per_node(&matrix.times(&ln(&matrix, TINY)?)?)?;
        let unmatched_term = unmatched_mass.times(&ln(&mass_per_unmatched_cell, TINY)?)?;
        let entropy = matched_term.plus(&unmatched_term)?.negated()?;

        let greatest = batch.per_pair(|_, n2| (n2 + f64::from(allow_unmatched)).max(2.0).ln())?;
        let normalised_entropy = entropy.divided_by(&greatest)?.at_least(0.0)?.at_most(1.0)?;
        Ok(Self { matrix, mass, entropy, normalised_entropy })
    }

    /// `h = f_norm(E)` of eq. 3, `[2, batch, n, 1]`.
    pub fn gate_input(&self, kind: GateKind) -> Result<Tensor> {
        match kind {
            GateKind::Ratio => Ok(self.normalised_entropy.clone()),
            GateKind::Sigmoid => candle_nn::ops::sigmoid(&self.entropy),
            GateKind::Constant => self.entropy.zeros_like()? + 0.5,
        }
    }

    /// About one minus the normalised entropy, but never zero: `[2, batch, n, 1]`.
    pub fn certainty(&self) -> Result<Tensor> {
        self.normalised_entropy.affine(-1.0, 1.05)
    }
}
