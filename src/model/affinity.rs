//! The affinity of two graphs' nodes (eq. 4, before τ).

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::batch::sides;
use super::layers::uniform;
use crate::ops::matmul;

/// `K = I + (W + Wᵀ) / 2`. It is symmetric because neither photo is special, and weight decay draws
/// it to the identity.
pub struct Affinity(Tensor);

impl Affinity {
    pub fn new(width: usize, vb: &VarBuilder) -> Result<Self> {
        Ok(Self(uniform((width, width), 1.0, vb)?))
    }

    /// `X₁ K X₂ᵀ`, from `[2, batch, n, width]` to `[batch, n, n]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [first, second] = sides(x)?;
        let rows = first.flatten_to(1)?;
        let learned = ((matmul(&rows, &self.0)? + matmul(&rows, &self.0.t()?)?)? * 0.5)?;
        matmul(&(rows + learned)?.reshape(first.shape())?, &second.t()?)
    }
}

/// `X₁ X₂ᵀ`: the affinity with nothing learned.
pub fn similarity(x: &Tensor) -> Result<Tensor> {
    matmul(&x.get(0)?, &x.get(1)?.t()?)
}
