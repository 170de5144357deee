//! The Hungarian step.

use anyhow::{Result, anyhow};

/// The one-to-one `[row, column]` pairs of greatest total score in a row-major matrix. With no
/// threshold there are as many as possible. With one, a pair counts for what it scores above it,
/// and the rest are left out.
pub fn assign(scores: &[f32], columns: usize, threshold: Option<f32>) -> Result<Vec<[usize; 2]>> {
    let floor = threshold.unwrap_or(f32::NEG_INFINITY);
    let costs =
        scores.iter().map(|&score| -f64::from(if score < floor { floor } else { score })).collect();
    let (rows, partners) = lsap::solve(scores.len() / columns, columns, &costs, false)
        .map_err(|_| anyhow!("the model gave scores that are not finite"))?;
    let pairs = rows.into_iter().zip(partners).map(<[usize; 2]>::from);
    Ok(pairs.filter(|[row, column]| scores[row * columns + column] > floor).collect())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The best total over every way to pair the rows with distinct free columns, or skip them.
    fn brute_force(rows: &[&[f32]], taken: u32, skips: usize) -> f32 {
        let Some((row, rest)) = rows.split_first() else { return 0.0 };
        let skipped =
            if skips > 0 { brute_force(rest, taken, skips - 1) } else { f32::NEG_INFINITY };
        let free = (0..row.len()).filter(|column| taken >> column & 1 == 0);
        free.map(|column| row[column] + brute_force(rest, taken | 1 << column, skips))
            .fold(skipped, f32::max)
    }

    #[test]
    fn agrees_with_brute_force() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..400 {
            let (rows, columns) = (rng.random_range(1..=6usize), rng.random_range(1..=6usize));
            // Few distinct values, so that ties are common.
            let scores: Vec<f32> =
                (0..rows * columns).map(|_| rng.random_range(0..8) as f32).collect();
            for threshold in [None, Some(4.5)] {
                let gains: Vec<f32> =
                    scores.iter().map(|score| score - threshold.unwrap_or(0.0)).collect();
                let skips = if threshold.is_some() { rows } else { rows.saturating_sub(columns) };
                let pairs = assign(&scores, columns, threshold).unwrap();
                let total: f32 =
                    pairs.iter().map(|[row, column]| gains[row * columns + column]).sum();
                assert_eq!(
                    total,
                    brute_force(&gains.chunks(columns).collect::<Vec<_>>(), 0, skips)
                );
                assert!(threshold.is_some() || pairs.len() == rows.min(columns));
            }
        }
    }

    #[test]
    fn refuses_scores_that_are_not_numbers() {
        assert!(assign(&[0.5, f32::NAN], 2, Some(0.1)).is_err());
    }
}
