//! A 3 × 3 convolution as an int8 product over each pixel's neighbourhood.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, bail};
use rayon::prelude::*;

use super::layer::{Int8Layer, Scratch};
use super::simd::{self, nearest_byte, vectorised};
use super::{ROWS_PER_TASK, values};

pub struct Int8Conv<'a> {
    pub layer: &'a Int8Layer,
    pub pool_first: bool,
}

/// One photo's quantised feature map, padded with zeros. A value is `scale × (byte − zero)`.
struct ByteMap {
    bytes: Vec<u8>,
    scale: f32,
    zero: f32,
}

impl ByteMap {
    /// Quantises `map`, with a max pool over `step × step` blocks. `width` is the width after the pool.
    fn new(map: &[f32], width: usize, channels: usize, step: usize) -> Self {
        let line = width * step * channels;
        let padded_line = (width + 2) * channels;
        let (low, high) = vectorised!(simd => simd::range(simd, map));
        // One level is held back, so that rounding `zero` cannot push a byte past 255.
        let scale = (high.max(0.0) - low.min(0.0)).max(1e-20) / 254.0;
        let inverse = scale.recip();
        let zero = (-low.min(0.0) / scale).ceil();
        let mut bytes = vec![zero as u8; (map.len() / line / step + 2) * padded_line];
        let lines = bytes[padded_line..]
            .par_chunks_exact_mut(padded_line)
            .zip(map.par_chunks_exact(line * step));
        lines.for_each(|(out, lines)| {
            let out = &mut out[channels..][..width * channels];
            out.fill(0);
            vectorised!(_ => for line in lines.chunks_exact(line) {
                let blocks = line.chunks_exact(step * channels);
                for (out, block) in out.chunks_exact_mut(channels).zip(blocks) {
                    for pixel in block.chunks_exact(channels) {
                        for (byte, value) in out.iter_mut().zip(pixel) {
                            *byte = nearest_byte(value.mul_add(inverse, zero)).max(*byte);
                        }
                    }
                }
            });
        });
        Self { bytes, scale, zero }
    }
}

impl Int8Conv<'_> {
    /// Fills `out` with consecutive output pixels, from pixel number `first` of a map `width` pixels wide.
    fn convolve(
        &self,
        map: &ByteMap,
        width: usize,
        first: usize,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let matrix = &self.layer.matrix;
        let channels = matrix.depth() / 9;
        scratch.input.clear(matrix.depth());
        for pixel in first..first + out.len() / matrix.columns() {
            let patch = scratch.input.push_bytes(map.scale, -map.zero * map.scale);
            for (dy, run) in patch.chunks_exact_mut(3 * channels).take(3).enumerate() {
                let start = ((pixel / width + dy) * (width + 2) + pixel % width) * channels;
                run.copy_from_slice(&map.bytes[start..start + run.len()]);
            }
        }
        let product = matrix.multiply(&mut scratch.input)?;
        vectorised!(_ => for (r, out) in out.chunks_exact_mut(matrix.columns()).enumerate() {
            self.layer.finish(&product, r, &self.layer.bias, out);
        });
        Ok(())
    }
}

impl CustomOp1 for Int8Conv<'_> {
    fn name(&self) -> &'static str {
        "int8-conv3x3"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (batch, height, width, channels) = layout.shape().dims4()?;
        let step = 1 + usize::from(self.pool_first);
        let columns = self.layer.matrix.columns();
        if 9 * channels != self.layer.matrix.depth() || height % step != 0 || width % step != 0 {
            bail!("this convolution cannot take {:?}", layout.shape());
        }
        let maps = values(x, layout)?.chunks_exact(height * width * channels);
        let height = height / step;
        let width = width / step;
        let mut out = vec![0.0; batch * height * width * columns];
        for (map, out) in maps.zip(out.chunks_exact_mut(height * width * columns)) {
            let map = ByteMap::new(map, width, channels, step);
            out.par_chunks_mut(ROWS_PER_TASK * columns).enumerate().try_for_each(
                |(task, out)| {
                    Scratch::with(|scratch| {
                        self.convolve(&map, width, task * ROWS_PER_TASK, out, scratch)
                    })
                },
            )?;
        }
        Ok((CpuStorage::F32(out), (batch, height, width, columns).into()))
    }
}
