//! Vectorised elementwise steps, forwards and backwards.

use candle_core::{
    CpuStorage, CustomOp1, CustomOp2, CustomOp3, Layout, Result, Shape, Tensor, bail,
};

use super::simd::{self, vectorised};
use super::{Matmul, values};

pub struct Ln {
    pub offset: f64,
}

impl CustomOp1 for Ln {
    fn name(&self) -> &'static str {
        "ln"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let mut out = values(x, layout)?.to_vec();
        let offset = self.offset as f32;
        vectorised!(_ => for x in &mut out {
            *x = simd::ln(*x + offset);
        });
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        (gradient / (x.detach() + self.offset)?).map(Some)
    }
}

pub struct AddRowsAndColumns;

impl CustomOp3 for AddRowsAndColumns {
    fn name(&self) -> &'static str {
        "add-rows-and-columns"
    }

    fn cpu_fwd(
        &self,
        cells: &CpuStorage,
        layout: &Layout,
        rows: &CpuStorage,
        rows_layout: &Layout,
        columns: &CpuStorage,
        columns_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (batch, height, width, length) = layout.shape().dims4()?;
        if rows_layout.dims() != [batch, height, length]
            || columns_layout.dims() != [batch, width, length]
        {
            bail!("rows and columns do not fit cells {:?}", layout.shape());
        }
        let rows = values(rows, rows_layout)?;
        let columns = values(columns, columns_layout)?;
        let mut out = values(cells, layout)?.to_vec();
        let lines = out.chunks_exact_mut(width * length).zip(rows.chunks_exact(length));
        vectorised!(_ => for (index, (line, row)) in lines.enumerate() {
            let columns = columns[index / height * width * length..].chunks_exact(length);
            for (cell, column) in line.chunks_exact_mut(length).zip(columns) {
                for ((cell, row), column) in cell.iter_mut().zip(row).zip(column) {
                    *cell = simd::at_least(*cell + row + column, 0.0);
                }
            }
        });
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }

    fn bwd(
        &self,
        _: &Tensor,
        rows: &Tensor,
        columns: &Tensor,
        y: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let gradient = relu_gradient(gradient, y)?;
        let of_rows = sum_rows(&gradient)?.reshape(rows.shape())?;
        let of_columns = sum_rows(&gradient.flatten_from(2)?)?.reshape(columns.shape())?;
        Ok((Some(gradient), Some(of_rows), Some(of_columns)))
    }
}

/// `[.., rows, columns] → [.., 1, columns]`, as a product with ones. candle's own sum over an inner
/// dimension is slow, because it divides an index for every element.
pub(super) fn sum_rows(x: &Tensor) -> Result<Tensor> {
    let leading = &x.dims()[..x.rank() - 2];
    let rows = x.dims()[x.rank() - 2];
    let ones = Tensor::ones((1, rows), x.dtype(), x.device())?;
    ones.broadcast_left(leading)?.apply_op2_no_bwd(x, &Matmul)
}

/// The gradient of a ReLU's input, from that of its output `y`.
pub(super) fn relu_gradient(gradient: &Tensor, y: &Tensor) -> Result<Tensor> {
    gradient.contiguous()?.apply_op2_no_bwd(y, &WherePositive)
}

/// Keeps the first tensor where the second is positive.
struct WherePositive;

impl CustomOp2 for WherePositive {
    fn name(&self) -> &'static str {
        "where-positive"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        layout: &Layout,
        gate: &CpuStorage,
        gate_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let cells = values(x, layout)?.iter().zip(values(gate, gate_layout)?);
        let out = cells.map(|(&x, &gate)| if gate > 0.0 { x } else { 0.0 }).collect();
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }
}
