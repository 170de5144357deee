//! Elementwise steps that are fused on the CPU, as candle's own forms took much of the head's time.

use candle_core::{Result, Tensor};

use super::{cpu, is_cpu_f32};

/// `ln(x + offset)`, for x ≥ 0 and offset > 0.
pub fn ln(x: &Tensor, offset: f64) -> Result<Tensor> {
    if is_cpu_f32(x) { x.contiguous()?.apply_op1(cpu::Ln { offset }) } else { (x + offset)?.log() }
}

/// `ReLU(cells[b, i, j] + rows[b, i] + columns[b, j])`, each a vector of the same length.
pub fn add_rows_and_columns(cells: &Tensor, rows: &Tensor, columns: &Tensor) -> Result<Tensor> {
    if is_cpu_f32(cells) {
        cells.contiguous()?.apply_op3(
            &rows.contiguous()?,
            &columns.contiguous()?,
            cpu::AddRowsAndColumns,
        )
    } else {
        cells.broadcast_add(&rows.unsqueeze(2)?)?.broadcast_add(&columns.unsqueeze(1)?)?.relu()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::{assert_f32_agrees_with_f64, random};

    #[test]
    fn ln_agrees_with_its_plain_form() -> Result<()> {
        let x = (random(1, (7, 300)) * 20.0)?.exp()?;
        assert_f32_agrees_with_f64(&[x], 1e-5, |x| ln(&x[0], 1e-9))
    }

    #[test]
    fn adding_rows_and_columns_agrees_with_its_plain_form() -> Result<()> {
        let inputs = [random(1, (2, 3, 5, 20)), random(2, (2, 3, 20)), random(3, (2, 5, 20))];
        assert_f32_agrees_with_f64(&inputs, 1e-5, |x| add_rows_and_columns(&x[0], &x[1], &x[2]))
    }
}
