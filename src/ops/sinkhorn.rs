//! Sinkhorn normalisation (eq. 5) over a padded batch.

use candle_core::{D, DType, Result, Shape, Tensor, bail};

use super::{cpu, is_cpu_f32};

/// What each pair's rows and columns must sum to.
#[derive(Clone, Debug)]
pub struct Marginals {
    /// Each pair's numbers of rows and columns, with rows ≤ columns. The rest of its matrix is padding.
    pub counts: Vec<[usize; 2]>,
    /// If false, dummy rows make the matrix square, so that every real row is matched. If true, each
    /// row and each column has a dustbin: an extra cell of score 0, which takes the probability of
    /// having no match.
    pub allow_unmatched: bool,
}

impl Marginals {
    pub(super) fn check(&self, scores: &Shape) -> Result<()> {
        let (batch, rows, columns) = scores.dims3()?;
        let counts = &self.counts;
        let fits = |&[n1, n2]: &[usize; 2]| (1..=rows.min(n2)).contains(&n1) && n2 <= columns;
        if counts.len() != batch || !counts.iter().all(fits) {
            bail!("counts {counts:?} do not fit scores {scores:?}");
        }
        Ok(())
    }

    /// The logarithm of the scale that the columns start with. It changes the speed of convergence and
    /// not the limit. With dustbins and a first scale of one, t steps would bring a certain match only
    /// to t / (t + 1).
    pub(super) fn first_column_scale(&self) -> f32 {
        if self.allow_unmatched { -4.0 } else { 0.0 }
    }
}

/// Alternately scales the rows and the columns of `exp(scores)`, `[batch, rows, columns]`, `steps`
/// times each. Padding comes out as zero. Any finite scores give finite results.
pub fn sinkhorn(scores: &Tensor, marginals: &Marginals, steps: usize) -> Result<Tensor> {
    // The CUDA kernel gives no gradient.
    #[cfg(feature = "cuda")]
    if scores.device().is_cuda() && !scores.track_op() && scores.dim(2)? <= super::cuda::MOST_NODES
    {
        return super::cuda::sinkhorn(scores, marginals, steps);
    }
    if is_cpu_f32(scores) {
        scores.contiguous()?.apply_op1(cpu::Sinkhorn { marginals: marginals.clone(), steps })
    } else {
        plain_sinkhorn(scores, marginals, steps)
    }
}

/// Sinkhorn in the log domain, where `f` and `g` are the logarithms of the rows' and the columns'
/// scales. The dummy rows are all the same, so one row with their total mass stands for them.
fn plain_sinkhorn(scores: &Tensor, marginals: &Marginals, steps: usize) -> Result<Tensor> {
    /// The score of a cell that does not exist.
    const ABSENT: f64 = -1e30;
    let (batch, rows, columns) = scores.dims3()?;
    let per_pair = |length: usize, value: &dyn Fn([usize; 2], usize) -> f64| {
        let values =
            marginals.counts.iter().flat_map(|&counts| (0..length).map(move |i| value(counts, i)));
        Tensor::from_vec(values.collect(), (batch, 1, length), scores.device())?
            .to_dtype(scores.dtype())
    };
    let real_rows = per_pair(rows, &|[n1, _], i| f64::from(i < n1))?.t()?;
    let real_columns = per_pair(columns, &|[_, n2], j| f64::from(j < n2))?;
    let real = real_rows.broadcast_mul(&real_columns)?.to_dtype(DType::U8)?;
    let scores = real.where_cond(scores, &(scores.zeros_like()? + ABSENT)?)?;
    let dummy_mass = per_pair(1, &|[n1, n2], _| ((n2 - n1) as f64).ln().max(ABSENT))?;
    let allow_unmatched = marginals.allow_unmatched;
    let dustbin_column = (dummy_mass.zeros_like()? + if allow_unmatched { 0.0 } else { ABSENT })?;

    let mut f = real_rows.zeros_like()?;
    let mut g = (&real_columns * f64::from(marginals.first_column_scale()))?;
    for _ in 0..steps {
        let row_sums = log_sum_exp(&scores.broadcast_add(&g)?, &dustbin_column, D::Minus1)?;
        f = (row_sums.neg()? * &real_rows)?;
        let last_row = if allow_unmatched {
            dustbin_column.clone()
        } else {
            let dummy_row = (&g + real_columns.affine(-ABSENT, ABSENT)?)?;
            (&dummy_mass - log_sum_exp(&dummy_row, &dustbin_column, D::Minus1)?)?
        };
        let column_sums = log_sum_exp(&scores.broadcast_add(&f)?, &last_row, D::Minus2)?;
        g = (column_sums.neg()? * &real_columns)?;
    }
    scores.broadcast_add(&f)?.broadcast_add(&g)?.exp()
}

/// `ln(Σ exp(x) + exp(extra))` along `axis`.
fn log_sum_exp(x: &Tensor, extra: &Tensor, axis: D) -> Result<Tensor> {
    let peak = x.max_keepdim(axis)?.broadcast_maximum(extra)?.detach();
    let sum = x.broadcast_sub(&peak)?.exp()?.sum_keepdim(axis)?;
    (sum + extra.broadcast_sub(&peak)?.exp()?)?.log()? + peak
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::{assert_f32_agrees_with_f64, random};

    fn marginals(allow_unmatched: bool) -> Marginals {
        Marginals { counts: vec![[1, 1], [1, 4], [5, 5], [3, 20], [6, 7]], allow_unmatched }
    }

    #[test]
    fn kernel_agrees_with_its_plain_form_in_values_and_gradients() -> Result<()> {
        for (allow_unmatched, spread) in [(false, 2.0), (true, 2.0), (false, 30.0), (true, 30.0)] {
            let scores = (random(1, (5, 6, 21)) * spread)?;
            assert_f32_agrees_with_f64(&[scores], 1e-3, |x| {
                sinkhorn(&x[0], &marginals(allow_unmatched), 10)
            })?;
        }
        Ok(())
    }

    #[test]
    fn real_rows_converge_to_unit_sums() -> Result<()> {
        let matrix = sinkhorn(&random(1, (5, 6, 21)), &marginals(false), 50)?;
        for (sums, [rows, _]) in
            matrix.sum(2)?.to_vec2::<f32>()?.iter().zip(marginals(false).counts)
        {
            for (i, sum) in sums.iter().enumerate() {
                assert!((sum - f32::from(i < rows)).abs() < 1e-4, "row {i} sums to {sum}");
            }
        }
        Ok(())
    }

    #[test]
    fn a_certain_match_is_near_one_despite_its_dustbins() -> Result<()> {
        let scores = Tensor::new(&[[[12f32, -12.0], [-12.0, -12.0]]], &candle_core::Device::Cpu)?;
        let cells =
            sinkhorn(&scores, &Marginals { counts: vec![[2, 2]], allow_unmatched: true }, 10)?
                .flatten_all()?
                .to_vec1::<f32>()?;
        assert!(cells[0] > 0.98 && cells[1..].iter().all(|cell| *cell < 1e-3), "{cells:?}");
        Ok(())
    }

    #[test]
    fn extreme_scores_give_probabilities() -> Result<()> {
        for (scale, shift) in [(1e4, 0.0), (1.0, 1e6), (1.0, -1e6), (1e20, 0.0), (0.0, 0.0)] {
            for allow_unmatched in [false, true] {
                let scores = random(3, (5, 6, 21)).affine(scale, shift)?;
                for run in [sinkhorn, plain_sinkhorn] {
                    let cells = run(&scores, &marginals(allow_unmatched), 10)?
                        .flatten_all()?
                        .to_vec1::<f32>()?;
                    assert!(
                        cells.iter().all(|p| (0.0..=1.001).contains(p)),
                        "{scale} {shift} {allow_unmatched}"
                    );
                }
            }
        }
        Ok(())
    }
}
