//! The entropy-driven intra-graph embedding (EIE).

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::gate::Gate;
use super::layers::dense;
use crate::ops::{Activation, Dense, Elementwise};

pub struct Intra {
    message: Dense,
    node: Dense,
}

impl Intra {
    pub fn new(inputs: usize, width: usize, vb: &VarBuilder) -> Result<Self> {
        let layer = |name| dense([inputs, width], Activation::Relu, 1.0, &vb.pp(name));
        Ok(Self { message: layer("message")?, node: layer("node")? })
    }

    /// `mix(ReLU(X Wa)) + ReLU(X Wu)`, from `[2, batch, n, inputs]` to `[2, batch, n, width]`.
    pub fn forward(&self, x: &Tensor, gate: &Gate) -> Result<Tensor> {
        gate.mix(&self.message.forward(x)?)?.plus(&self.node.forward(x)?)
    }
}
