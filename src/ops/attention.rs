//! Multi-head attention.

use candle_core::{Result, Tensor};

use super::{Int8Kernel, cpu, matmul, softmax};

/// `softmax(Q Kᵀ / √d) V` for `queries: [batch, q, width]` and `keys_values: [batch, tokens, 2 × width]`,
/// giving `[batch, q, width]`.
pub fn attention(
    queries: &Tensor,
    keys_values: &Tensor,
    heads: usize,
    int8: Option<Int8Kernel>,
) -> Result<Tensor> {
    if let Some(kernel) = int8 {
        let op = cpu::Int8Attention { heads, kernel };
        return queries.contiguous()?.apply_op2_no_bwd(&keys_values.contiguous()?, &op);
    }
    let (batch, _, width) = queries.dims3()?;
    let by_head = |x: &Tensor| x.reshape((batch, (), heads, width / heads))?.transpose(1, 2);
    let scaled = (queries / ((width / heads) as f64).sqrt())?;
    let keys = by_head(&keys_values.narrow(2, 0, width)?)?;
    let values = by_head(&keys_values.narrow(2, width, width)?)?;
    let weights = softmax(&matmul(&by_head(&scaled)?, &keys.t()?)?)?;
    matmul(&weights, &values)?.transpose(1, 2)?.reshape(queries.shape())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::{random, relative_error};

    #[test]
    fn int8_agrees_with_f32() -> Result<()> {
        for (queries, tokens, width, heads) in [(1, 1, 8, 1), (5, 18, 24, 2), (100, 257, 384, 6)] {
            let q = (random(1, (2, queries, width)) * 4.0)?;
            let kv = random(2, (2, tokens, 2 * width));
            let plain = attention(&q, &kv, heads, None)?;
            for kernel in Int8Kernel::available() {
                let error = relative_error(&attention(&q, &kv, heads, Some(kernel))?, &plain);
                assert!(error < 0.03, "{kernel:?} {tokens} tokens: {error}");
            }
        }
        Ok(())
    }
}
