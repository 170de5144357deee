//! Differentiable f32 matrix products.
//!
//! On the CPU these call the same `gemm` crate as candle. They exist because candle counts the
//! machine's cores at every product, ignoring container quotas, and computes gradients even for
//! constants. Together those cost more than the head's small products themselves.

use candle_core::{D, Result, Tensor};

use super::{Activation, cpu, is_cpu_f32};

/// `[.., m, k] × [.., k, n] → [.., m, n]`, with equal leading dimensions.
pub fn matmul(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    if is_cpu_f32(left) {
        left.apply_op2(right, cpu::Matmul)
    } else {
        // candle cannot always find one batch stride among several leading dimensions.
        let stacked =
            |x: &Tensor| x.contiguous()?.reshape(((), x.dim(D::Minus2)?, x.dim(D::Minus1)?));
        let shape = [&left.dims()[..left.rank() - 1], &[right.dim(D::Minus1)?]].concat();
        stacked(left)?.matmul(&stacked(right)?)?.reshape(shape)
    }
}

/// `activation(x Wᵀ + b)` for `x: [.., in]`, `weight: [out, in]` and `bias: [out]`.
pub fn linear(
    x: &Tensor,
    weight: &Tensor,
    bias: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let mut shape = x.dims().to_vec();
    shape[x.rank() - 1] = weight.dim(0)?;
    let rows = x.flatten_to(D::Minus2)?;
    let y = if is_cpu_f32(x) {
        let relu = activation == Activation::Relu;
        let y = rows.apply_op3(weight, bias, cpu::Linear { relu })?;
        if relu { y } else { activation.apply(&y)? }
    } else {
        activation.apply(&rows.contiguous()?.matmul(&weight.t()?)?.broadcast_add(bias)?)?
    };
    y.reshape(shape)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::{assert_f32_agrees_with_f64, random};

    #[test]
    fn matmul_agrees_with_candle_on_strided_batches() -> Result<()> {
        for (m, k, n) in [(1, 1, 1), (5, 3, 1), (1, 7, 4), (13, 40, 70)] {
            let inputs = [random(1, (3, 2, k, m)), random(2, (2, 3, k, n + 2))];
            assert_f32_agrees_with_f64(&inputs, 1e-5, |x| {
                matmul(&x[0].permute((1, 0, 3, 2))?, &x[1].narrow(3, 1, n)?)
            })?;
        }
        Ok(())
    }

    #[test]
    fn linear_agrees_with_its_plain_form() -> Result<()> {
        for activation in [Activation::None, Activation::Relu, Activation::Gelu] {
            let inputs = [random(1, (20, 9)), random(2, (7, 20)), random(3, 7)];
            assert_f32_agrees_with_f64(&inputs, 1e-5, |x| {
                linear(&x[0].t()?, &x[1], &x[2], activation)
            })?;
        }
        Ok(())
    }
}
