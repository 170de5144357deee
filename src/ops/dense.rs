//! Fully connected layers, and the chain of steps that the int8 path fuses into one pass.

use candle_core::{Result, Tensor};

use super::{Arithmetic, Elementwise, LayerNorm, cpu, linear};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    None,
    Relu,
    /// The exact form, with the error function.
    Gelu,
}

impl Activation {
    pub(super) fn apply(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::None => Ok(x.clone()),
            Self::Relu => x.rectified(),
            Self::Gelu => x.exact_gelu(),
        }
    }
}

/// `activation(x Wᵀ + b)`.
pub struct Dense(pub(super) Weights);

pub(super) enum Weights {
    Float {
        weight: Tensor,
        bias: Tensor,
        activation: Activation,
    },
    Int8(cpu::Int8Layer),
    #[cfg(feature = "cuda")]
    TensorCores {
        weight: Tensor,
        bias: Tensor,
        activation: Activation,
        libraries: std::sync::Arc<super::cuda::Libraries>,
    },
}

impl Dense {
    /// Takes `weight: [out, in]` and `bias: [out]`. Only in f32 is the layer differentiable.
    pub fn new(
        weight: Tensor,
        bias: Tensor,
        activation: Activation,
        arithmetic: &Arithmetic,
    ) -> Result<Self> {
        let half = |x: &Tensor| x.to_dtype(arithmetic.dtype());
        Ok(Self(match arithmetic {
            Arithmetic::F32 => Weights::Float { weight, bias, activation },
            Arithmetic::Int8(kernel) => {
                Weights::Int8(cpu::Int8Layer::new(&weight, &bias, activation, *kernel)?)
            }
            Arithmetic::F16 => {
                Weights::Float { weight: half(&weight)?, bias: half(&bias)?, activation }
            }
            #[cfg(feature = "cuda")]
            Arithmetic::TensorCores(libraries) => Weights::TensorCores {
                weight: half(&weight)?,
                bias: half(&bias)?,
                activation,
                libraries: libraries.clone(),
            },
        }))
    }

    /// Keeps some input channels in f32. Such outlier channels grow so large that, if they were
    /// quantised, the other channels would get few of the 256 levels. `weight` must be the matrix that
    /// the layer was made from.
    pub fn with_exact_inputs(mut self, inputs: &[usize], weight: &Tensor) -> Result<Self> {
        if let Weights::Int8(layer) = &mut self.0 {
            layer.keep_exact(inputs, weight)?;
        }
        Ok(self)
    }

    /// `[.., in] → [.., out]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match &self.0 {
            Weights::Float { weight, bias, activation } => {
                linear(&x.to_dtype(weight.dtype())?, weight, bias, *activation)
            }
            #[cfg(feature = "cuda")]
            Weights::TensorCores { weight, bias, activation, libraries } => {
                libraries.linear(&x.to_dtype(weight.dtype())?, weight, bias, *activation)
            }
            Weights::Int8(_) => {
                DenseChain { norm: None, layers: &[self], residual: None }.forward(x)
            }
        }
    }

    fn int8(&self) -> Option<&cpu::Int8Layer> {
        if let Weights::Int8(layer) = &self.0 { Some(layer) } else { None }
    }
}

/// `residual + layers(norm(x))`. In int8 this is one fused kernel, which takes a few rows at a time
/// through every step while they are in cache.
pub struct DenseChain<'a> {
    pub norm: Option<&'a LayerNorm>,
    pub layers: &'a [&'a Dense],
    pub residual: Option<&'a Tensor>,
}

impl DenseChain<'_> {
    /// `[.., in] → [.., out]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if let Some(layers) = self.layers.iter().map(|layer| layer.int8()).collect() {
            let op = cpu::Int8Chain::new(self.norm, layers)?;
            let x = x.contiguous()?;
            return match self.residual {
                Some(residual) => x.apply_op2_no_bwd(&residual.contiguous()?, &op),
                None => x.apply_op1_no_bwd(&op),
            };
        }
        let mut y = self.norm.map_or(Ok(x.clone()), |norm| norm.forward(x))?;
        for layer in self.layers {
            y = layer.forward(&y)?;
        }
        self.residual.map_or(Ok(y.clone()), |residual| y.plus(residual))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Int8Kernel;
    use crate::ops::testing::{random, relative_error};

    #[test]
    fn int8_chain_agrees_with_f32() -> Result<()> {
        for (rows, width, hidden) in [(1, 4, 3), (7, 30, 65), (131, 384, 200)] {
            let norm = LayerNorm { weight: random(1, width), bias: random(2, width) };
            let x = random(3, (2, rows, width));
            let residual = random(4, (2, rows, 9));
            let run = |activation, int8: Option<Int8Kernel>| {
                let first = Dense::new(
                    random(5, (hidden, width)),
                    random(6, hidden),
                    activation,
                    &int8.into(),
                )?;
                let second = Dense::new(
                    random(7, (9, hidden)),
                    random(8, 9),
                    Activation::None,
                    &int8.into(),
                )?;
                DenseChain {
                    norm: Some(&norm),
                    layers: &[&first, &second],
                    residual: Some(&residual),
                }
                .forward(&x)
            };
            for activation in [Activation::None, Activation::Relu, Activation::Gelu] {
                for kernel in Int8Kernel::available() {
                    let error =
                        relative_error(&run(activation, Some(kernel))?, &run(activation, None)?);
                    assert!(error < 0.03, "{kernel:?} {activation:?} {rows} rows: {error}");
                }
            }
        }
        Ok(())
    }
}
