//! The head's learned layers.

use candle_core::{D, Result, Tensor};
use candle_nn::{Init, VarBuilder};

use crate::ops::{Activation, Arithmetic, Dense, Elementwise};

/// A fully connected layer. In a new model its weights start as [`uniform`] gives them.
pub fn dense(
    [inputs, outputs]: [usize; 2],
    activation: Activation,
    gain: f64,
    vb: &VarBuilder,
) -> Result<Dense> {
    let weight = uniform((outputs, inputs), gain, vb)?;
    Dense::new(
        weight,
        vb.get_with_hints(outputs, "bias", Init::Const(0.0))?,
        activation,
        &Arithmetic::F32,
    )
}

/// A weight matrix. In a new model its values are uniform within `±gain / √inputs`.
pub fn uniform((outputs, inputs): (usize, usize), gain: f64, vb: &VarBuilder) -> Result<Tensor> {
    let bound = gain / (inputs as f64).sqrt();
    vb.get_with_hints((outputs, inputs), "weight", Init::Uniform { lo: -bound, up: bound })
}

/// Scales vectors of unit length so that their elements have unit size, and applies any dropout.
pub fn scale_and_drop_out(features: &Tensor, dropout_mask: Option<&Tensor>) -> Result<Tensor> {
    let scaled = (features * (features.dim(D::Minus1)? as f64).sqrt())?;
    match dropout_mask {
        Some(mask) => scaled.times(mask),
        None => Ok(scaled),
    }
}

/// Two layers with a ReLU between them.
pub struct Mlp {
    hidden: Dense,
    output: Dense,
}

impl Mlp {
    pub fn new(
        [inputs, hidden, outputs]: [usize; 3],
        output_gain: f64,
        vb: &VarBuilder,
    ) -> Result<Self> {
        Ok(Self {
            hidden: dense([inputs, hidden], Activation::Relu, 1.0, &vb.pp("hidden"))?,
            output: dense([hidden, outputs], Activation::None, output_gain, &vb.pp("output"))?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.hidden.forward(x)?)
    }
}
