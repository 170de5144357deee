//! im2col: each pixel's 3 × 3 neighbourhood as a row, forwards and backwards.
//! Written in candle's own operations, these copies take longer than the convolution's product.

use std::ops::Range;

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor};

use super::values;

/// Calls `visit` for each line of each patch, with that line's range in the map and its start among
/// the patches.
fn for_each_run(
    [batch, height, width, channels]: [usize; 4],
    mut visit: impl FnMut(Range<usize>, usize),
) {
    for line in 0..batch * height {
        for x in 0..width {
            let left = x.saturating_sub(1);
            let right = width.min(x + 2);
            for dy in (0..3).filter(|dy| (1..=height).contains(&(line % height + dy))) {
                let source = (line + dy - 1) * width;
                let start = (line * width + x) * 9 + dy * 3 + (left + 1 - x);
                visit((source + left) * channels..(source + right) * channels, start * channels);
            }
        }
    }
}

pub struct Patches;

impl CustomOp1 for Patches {
    fn name(&self) -> &'static str {
        "patches"
    }

    fn cpu_fwd(&self, map: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let map = values(map, layout)?;
        let (batch, height, width, channels) = layout.shape().dims4()?;
        let mut out = vec![0.0; 9 * map.len()];
        for_each_run([batch, height, width, channels], |run, start| {
            out[start..][..run.len()].copy_from_slice(&map[run])
        });
        Ok((CpuStorage::F32(out), (batch * height * width, 9 * channels).into()))
    }

    fn bwd(&self, map: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        gradient.contiguous()?.apply_op1_no_bwd(&Backward(map.dims4()?.into())).map(Some)
    }
}

struct Backward([usize; 4]);

impl CustomOp1 for Backward {
    fn name(&self) -> &'static str {
        "patches-backward"
    }

    fn cpu_fwd(&self, gradient: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let gradient = values(gradient, layout)?;
        let mut out = vec![0.0; gradient.len() / 9];
        for_each_run(self.0, |run, start| {
            out[run].iter_mut().zip(&gradient[start..]).for_each(|(sum, part)| *sum += part)
        });
        Ok((CpuStorage::F32(out), Shape::from(&self.0)))
    }
}
