//! Elementwise arithmetic that stays on the calling thread.
//!
//! From 65,536 elements on, candle gives its own unary and binary operations to a pool with a
//! spinning thread for each of the host's cores. That pool ignores a container's CPU quota, takes
//! cores from rayon, and serves one caller at a time, and only an environment variable turns it off.
//! So code that runs a model uses [`Elementwise`] in place of these:
//!
//! - `+`, `-`, `*` and `/` between two tensors, and every `broadcast_*` form of them;
//! - `maximum`, `minimum` and `clamp`;
//! - `exp`, `log`, `sqr`, `sqrt`, `recip`, `neg`, `abs`, `tanh`, `relu`, `gelu` and their like.
//!
//! Arithmetic with a number, `affine`, `sigmoid`, comparisons, reductions and casts never use the
//! pool. A backward pass always may, so the trainer turns the pool off for its process.

use std::marker::PhantomData;

use candle_core::cpu_backend::{binary_map_vec, unary_map_vec};
use candle_core::op::{self, BinaryOpT, UnaryOpT};
use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, Tensor};

use super::is_cpu_f32;

/// Each method gives exactly the values and gradients of candle's own form. Operands broadcast.
pub trait Elementwise {
    fn plus(&self, other: &Tensor) -> Result<Tensor>;
    fn minus(&self, other: &Tensor) -> Result<Tensor>;
    fn times(&self, other: &Tensor) -> Result<Tensor>;
    fn divided_by(&self, other: &Tensor) -> Result<Tensor>;
    fn max_with(&self, other: &Tensor) -> Result<Tensor>;
    fn at_least(&self, floor: f64) -> Result<Tensor>;
    fn at_most(&self, ceiling: f64) -> Result<Tensor>;
    fn negated(&self) -> Result<Tensor>;
    fn reciprocal(&self) -> Result<Tensor>;
    fn squared(&self) -> Result<Tensor>;
    fn square_root(&self) -> Result<Tensor>;
    fn exponential(&self) -> Result<Tensor>;
    /// ReLU.
    fn rectified(&self) -> Result<Tensor>;
    /// GELU with the error function.
    fn exact_gelu(&self) -> Result<Tensor>;
}

impl Elementwise for Tensor {
    fn plus(&self, other: &Tensor) -> Result<Tensor> {
        binary::<op::Add>(self, other, Tensor::add)
    }

    fn minus(&self, other: &Tensor) -> Result<Tensor> {
        binary::<op::Sub>(self, other, Tensor::sub)
    }

    fn times(&self, other: &Tensor) -> Result<Tensor> {
        binary::<op::Mul>(self, other, Tensor::mul)
    }

    fn divided_by(&self, other: &Tensor) -> Result<Tensor> {
        binary::<op::Div>(self, other, Tensor::div)
    }

    fn max_with(&self, other: &Tensor) -> Result<Tensor> {
        binary::<op::Maximum>(self, other, |left, right| left.maximum(right))
    }

    fn at_least(&self, floor: f64) -> Result<Tensor> {
        self.max_with(&scalar_like(self, floor)?)
    }

    fn at_most(&self, ceiling: f64) -> Result<Tensor> {
        binary::<op::Minimum>(self, &scalar_like(self, ceiling)?, |left, right| left.minimum(right))
    }

    fn negated(&self) -> Result<Tensor> {
        unary::<op::Neg>(self, Tensor::neg)
    }

    fn reciprocal(&self) -> Result<Tensor> {
        unary::<op::Recip>(self, Tensor::recip)
    }

    fn squared(&self) -> Result<Tensor> {
        unary::<op::Sqr>(self, Tensor::sqr)
    }

    fn square_root(&self) -> Result<Tensor> {
        unary::<op::Sqrt>(self, Tensor::sqrt)
    }

    fn exponential(&self) -> Result<Tensor> {
        unary::<op::Exp>(self, Tensor::exp)
    }

    fn rectified(&self) -> Result<Tensor> {
        unary::<op::Relu>(self, Tensor::relu)
    }

    fn exact_gelu(&self) -> Result<Tensor> {
        unary::<op::GeluErf>(self, Tensor::gelu_erf)
    }
}

fn scalar_like(tensor: &Tensor, value: f64) -> Result<Tensor> {
    Tensor::new(value, &candle_core::Device::Cpu)?
        .to_dtype(tensor.dtype())?
        .to_device(tensor.device())
}

/// Whether [`OnThisThread`] can take `tensor`. It passes no gradient back.
fn can_bypass_pool(tensor: &Tensor) -> bool {
    is_cpu_f32(tensor) && !tensor.track_op() && tensor.elem_count() > 0
}

fn unary<Op: UnaryOpT>(x: &Tensor, candles_form: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if can_bypass_pool(x) {
        x.apply_op1_no_bwd(&OnThisThread::<Op>(PhantomData))
    } else {
        candles_form(x)
    }
}

fn binary<Op: BinaryOpT>(
    left: &Tensor,
    right: &Tensor,
    candles_form: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if left.shape() != right.shape() {
        let shape = left.shape().broadcast_shape_binary_op(right.shape(), Op::NAME)?;
        let expanded =
            |x: &Tensor| if *x.shape() == shape { Ok(x.clone()) } else { x.broadcast_as(&shape) };
        return binary::<Op>(&expanded(left)?, &expanded(right)?, candles_form);
    }
    if can_bypass_pool(left) && can_bypass_pool(right) {
        left.apply_op2_no_bwd(right, &OnThisThread::<Op>(PhantomData))
    } else {
        candles_form(left, right)
    }
}

/// One of candle's operations, through the loop that candle itself uses for small tensors.
struct OnThisThread<Op>(PhantomData<Op>);

impl<Op: UnaryOpT> CustomOp1 for OnThisThread<Op> {
    fn name(&self) -> &'static str {
        Op::NAME
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let out = unary_map_vec(x.as_slice::<f32>()?, layout, Op::f32, Op::f32_vec);
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }
}

impl<Op: BinaryOpT> CustomOp2 for OnThisThread<Op> {
    fn name(&self) -> &'static str {
        Op::NAME
    }

    fn cpu_fwd(
        &self,
        left: &CpuStorage,
        left_layout: &Layout,
        right: &CpuStorage,
        right_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let out = binary_map_vec(
            left_layout,
            right_layout,
            left.as_slice::<f32>()?,
            right.as_slice::<f32>()?,
            Op::f32,
            Op::f32_vec,
            Op::f32_scalar_vec,
        );
        Ok((CpuStorage::F32(out), left_layout.shape().clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::random;

    #[test]
    fn every_method_gives_candles_own_values() -> Result<()> {
        let other = random(2, (300, 1));
        for x in [random(1, (300, 300)), random(1, (2, 7, 300)).t()?, random(1, 5)] {
            let positive = x.abs()?;
            let cases = [
                (x.plus(&other), x.broadcast_add(&other)),
                (x.minus(&other), x.broadcast_sub(&other)),
                (x.times(&x), x.mul(&x)),
                (other.divided_by(&x), other.broadcast_div(&x)),
                (x.max_with(&other), x.broadcast_maximum(&other)),
                (x.at_least(-0.3)?.at_most(0.4), x.clamp(-0.3, 0.4)),
                (x.negated(), x.neg()),
                (x.reciprocal(), x.recip()),
                (x.squared(), x.sqr()),
                (positive.square_root(), positive.sqrt()),
                (x.exponential(), x.exp()),
                (x.rectified(), x.relu()),
                (x.exact_gelu(), x.gelu_erf()),
            ];
            let values = |tensor: Result<Tensor>| tensor?.flatten_all()?.to_vec1::<f32>();
            for (index, (ours, candles)) in cases.into_iter().enumerate() {
                assert!(values(ours)? == values(candles)?, "case {index} on {:?}", x.shape());
            }
        }
        Ok(())
    }
}
