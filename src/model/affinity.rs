//! The affinity between two graphs' nodes (eq. 4, before the division by τ).

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::batch::split_pair;
use super::layers::uniform;
use crate::ops::{Elementwise, matmul};

/// The affinity matrix `K = I + (W + Wᵀ) / 2`. K is symmetric so that swapping the photos changes
/// nothing, and weight decay on W pulls K towards the identity.
pub struct Affinity {
    weight: Tensor,
}

impl Affinity {
    pub fn new(width: usize, vb: &VarBuilder) -> Result<Self> {
        Ok(Self { weight: uniform((width, width), 1.0, vb)? })
    }

    /// `X₁ K X₂ᵀ`, from `[2, batch, n, width]` to `[batch, n, n]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [first, second] = split_pair(x)?;
        let rows = first.flatten_to(1)?;
        let symmetric_sum =
            matmul(&rows, &self.weight)?.plus(&matmul(&rows, &self.weight.t()?)?)?;
        let projected = rows.plus(&(symmetric_sum * 0.5)?)?;
        matmul(&projected.reshape(first.shape())?, &second.t()?)
    }
}

/// `X₁ X₂ᵀ`: the affinity when K is the identity.
pub fn similarity(x: &Tensor) -> Result<Tensor> {
    let [first, second] = split_pair(x)?;
    matmul(&first, &second.t()?)
}
