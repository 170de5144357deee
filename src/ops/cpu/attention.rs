//! Attention with both products in int8 and the softmax fused between them.

use candle_core::{CpuStorage, CustomOp2, Layout, Result, Shape, bail};
use rayon::prelude::*;

use super::int8::{Int8Kernel, Int8Matrix, room_for};
use super::layer::Scratch;
use super::simd::{self, exp, nearest_byte, vectorised};
use super::{ROWS_PER_TASK, values};

pub struct Int8Attention {
    pub heads: usize,
    pub kernel: Int8Kernel,
}

/// One head's keys and values for one photo.
struct Head {
    keys: Int8Matrix,
    values: Int8Matrix,
}

impl Int8Attention {
    /// Quantises one head's part of a photo's `[tokens, 2 × width]` keys and values.
    fn pack(&self, keys_values: &[f32], width: usize, head: usize) -> Head {
        let size = width / self.heads;
        let tokens = keys_values.len() / (2 * width);
        let part = |start: usize| {
            keys_values.chunks_exact(2 * width).map(move |token| &token[start..start + size])
        };
        let mut channels = vec![0.0; size * tokens];
        for (t, token) in part(width + head * size).enumerate() {
            for (channel, value) in channels.chunks_exact_mut(tokens).zip(token) {
                channel[t] = *value;
            }
        }
        Head {
            keys: Int8Matrix::from_columns(part(head * size), size, self.kernel),
            values: Int8Matrix::from_columns(channels.chunks_exact(tokens), tokens, self.kernel),
        }
    }
}

/// Attention for a few query rows, over all heads.
fn attend(queries: &[f32], heads: &[Head], out: &mut [f32], scratch: &mut Scratch) -> Result<()> {
    let Scratch { input, next, row } = scratch;
    vectorised!(simd => {
        for (h, Head { keys, values }) in heads.iter().enumerate() {
            let size = keys.depth();
            let scores = room_for(row, keys.columns());
            let width = size * heads.len();
            let temperature = (size as f32).sqrt().recip();
            input.clear(size);
            for query in queries.chunks_exact(width) {
                input.push(simd, &query[h * size..][..size]);
            }
            let product = keys.multiply(input)?;
            next.clear(scores.len());
            for r in 0..queries.len() / width {
                for (score, value) in scores.iter_mut().zip(product.row(r)) {
                    *score = value * temperature;
                }
                // With this shift the largest weight is 255, so the weights fill a byte's range.
                let peak = simd::range(simd, scores).1 - 255f32.ln();
                for score in scores.iter_mut() {
                    *score = exp(*score - peak);
                }
                let bytes = next.push_bytes(simd::sum(simd, scores).recip(), 0.0);
                for (byte, weight) in bytes.iter_mut().zip(&*scores) {
                    *byte = nearest_byte(*weight);
                }
            }
            let product = values.multiply(next)?;
            for (r, out) in out.chunks_exact_mut(width).enumerate() {
                for (out, value) in out[h * size..].iter_mut().zip(product.row(r)) {
                    *out = value;
                }
            }
        }
        Ok(())
    })
}

impl CustomOp2 for Int8Attention {
    fn name(&self) -> &'static str {
        "int8-attention"
    }

    fn cpu_fwd(
        &self,
        queries: &CpuStorage,
        layout: &Layout,
        keys_values: &CpuStorage,
        kv_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (batch, count, width) = layout.shape().dims3()?;
        let tokens = kv_layout.shape().dim(1)?;
        if kv_layout.dims() != [batch, tokens, 2 * width] {
            bail!(
                "queries {:?} do not fit keys and values {:?}",
                layout.shape(),
                kv_layout.shape()
            );
        }
        let mut out = vec![0.0; batch * count * width];
        let photos = values(queries, layout)?
            .chunks_exact(count * width)
            .zip(values(keys_values, kv_layout)?.chunks_exact(tokens * 2 * width));
        for ((queries, keys_values), out) in photos.zip(out.chunks_exact_mut(count * width)) {
            let heads: Vec<_> = (0..self.heads)
                .into_par_iter()
                .map(|head| self.pack(keys_values, width, head))
                .collect();
            let tasks = queries
                .par_chunks(ROWS_PER_TASK * width)
                .zip(out.par_chunks_mut(ROWS_PER_TASK * width));
            tasks.try_for_each(|(queries, out)| {
                Scratch::with(|scratch| attend(queries, &heads, out, scratch))
            })?;
        }
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }
}
