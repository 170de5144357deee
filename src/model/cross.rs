//! The entropy-driven cross-graph embedding (ECE).

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::batch::from_other_graph;
use super::layers::dense;
use crate::ops::{Activation, Dense};

pub struct Cross(Dense);

impl Cross {
    pub fn new(inputs: usize, width: usize, gain: f64, vb: &VarBuilder) -> Result<Self> {
        Ok(Self(dense([2 * inputs, width], Activation::None, gain, vb)?))
    }

    /// A linear layer over `[D̂ X₂, X₁]` and `[D̂ᵀ X₁, X₂]`, from `x: [2, batch, n, inputs]` and
    /// `mixed: [batch, n, n]` to `[2, batch, n, width]`.
    pub fn forward(&self, x: &Tensor, mixed: &Tensor) -> Result<Tensor> {
        self.0.forward(&Tensor::cat(&[&from_other_graph(x, mixed)?, x], 3)?)
    }
}
