//! Layer normalisation, int8 layers and a residual sum, fused.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Layout, Result, Shape, bail};
use rayon::prelude::*;

use super::int8::room_for;
use super::layer::{Int8Layer, Scratch};
use super::norm::standardise_row;
use super::simd::vectorised;
use super::{ROWS_PER_TASK, row_length, values};
use crate::ops::LayerNorm;

/// A layer normalisation's learned values.
struct Norm {
    scales: Vec<f32>,
    shifts: Vec<f32>,
}

pub struct Int8Chain<'a> {
    norm: Option<Norm>,
    hidden: Vec<&'a Int8Layer>,
    last: &'a Int8Layer,
}

impl<'a> Int8Chain<'a> {
    pub fn new(norm: Option<&LayerNorm>, mut layers: Vec<&'a Int8Layer>) -> Result<Self> {
        if layers.iter().skip(usize::from(norm.is_some())).any(|layer| !layer.exact.is_empty()) {
            bail!("only the layer after a normalisation can have exact inputs");
        }
        let Some(last) = layers.pop() else { bail!("a chain needs a layer") };
        let norm = match norm {
            Some(norm) => {
                Some(Norm { scales: norm.weight.to_vec1()?, shifts: norm.bias.to_vec1()? })
            }
            None => None,
        };
        Ok(Self { norm, hidden: layers, last })
    }

    fn first(&self) -> &Int8Layer {
        self.hidden.first().unwrap_or(&self.last)
    }

    fn depth(&self) -> usize {
        self.first().matrix.depth()
    }

    fn run(
        &self,
        x: &CpuStorage,
        layout: &Layout,
        residual: Option<&[f32]>,
    ) -> Result<(CpuStorage, Shape)> {
        let x = values(x, layout)?;
        let depth = self.depth();
        let width = self.last.matrix.columns();
        let length = x.len() / depth * width;
        if row_length(layout)? != depth || residual.is_some_and(|r| r.len() != length) {
            bail!("a {depth} × {width} chain cannot take {:?} and its residual", layout.shape());
        }
        let mut out = vec![0.0; length];
        let tasks =
            x.par_chunks(ROWS_PER_TASK * depth).zip(out.par_chunks_mut(ROWS_PER_TASK * width));
        tasks.enumerate().try_for_each(|(task, (x, out))| {
            let residual = residual.map(|r| &r[task * ROWS_PER_TASK * width..]);
            Scratch::with(|scratch| self.run_rows(x, residual, out, scratch))
        })?;
        let mut shape = layout.dims().to_vec();
        shape[layout.dims().len() - 1] = width;
        Ok((CpuStorage::F32(out), shape.into()))
    }

    fn run_rows(
        &self,
        x: &[f32],
        residual: Option<&[f32]>,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { input, next, row } = scratch;
        let depth = self.depth();
        let width = self.last.matrix.columns();
        let first = self.first();
        // The values of the first layer's f32 inputs, row after row.
        let mut exact = Vec::new();
        let mut bias = Vec::new();
        vectorised!(simd => {
            input.clear(depth);
            for x in x.chunks_exact(depth) {
                let Some(Norm { scales, shifts }) = &self.norm else {
                    input.push(simd, x);
                    continue;
                };
                let row = room_for(row, depth);
                standardise_row(simd, x, row);
                for ((value, scale), shift) in row.iter_mut().zip(scales).zip(shifts) {
                    *value = value.mul_add(*scale, *shift);
                }
                exact.extend(first.exact.iter().map(|(index, _)| std::mem::take(&mut row[*index])));
                input.push(simd, row);
            }
            let exact_of = |r: usize| exact.get(r * first.exact.len()..).unwrap_or_default();
            for layer in &self.hidden {
                let row = room_for(row, layer.matrix.columns());
                let product = layer.matrix.multiply(input)?;
                next.clear(row.len());
                for r in 0..x.len() / depth {
                    layer.finish(&product, r, layer.bias_with(exact_of(r), &mut bias), row);
                    next.push(simd, row);
                }
                std::mem::swap(input, next);
            }
            let product = self.last.matrix.multiply(input)?;
            for (r, out) in out.chunks_exact_mut(width).enumerate() {
                self.last.finish(&product, r, self.last.bias_with(exact_of(r), &mut bias), out);
                if let Some(residual) = residual {
                    for (out, extra) in out.iter_mut().zip(&residual[r * width..]) {
                        *out += extra;
                    }
                }
            }
            Ok(())
        })
    }
}

impl CustomOp1 for Int8Chain<'_> {
    fn name(&self) -> &'static str {
        "int8-chain"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        self.run(x, layout, None)
    }
}

impl CustomOp2 for Int8Chain<'_> {
    fn name(&self) -> &'static str {
        "int8-residual-chain"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        layout: &Layout,
        residual: &CpuStorage,
        residual_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        self.run(x, layout, Some(values(residual, residual_layout)?))
    }
}
