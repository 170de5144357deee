//! The Hungarian step.
//!
//! This is the shortest augmenting path algorithm of D. F. Crouse, "On implementing 2D rectangular
//! assignment algorithms" (2016). It is written out here because a large matrix can take seconds,
//! and library solvers cannot be paused or cancelled.

use crate::{Error, Monitor, Result};

/// The cells that are visited between two calls of the monitor: a few milliseconds of work.
const CELLS_PER_SLICE: usize = 1 << 22;

/// The one-to-one `[row, column]` pairs of greatest total score in a row-major matrix, ordered by
/// row. With no threshold there are as many pairs as possible. With one, a pair counts for what it
/// scores above the threshold, and pairs that do not pass it are left out.
pub fn assign(scores: &[f32], columns: usize, threshold: Option<f32>) -> Result<Vec<[usize; 2]>> {
    assign_monitored(scores, columns, threshold, &mut ())
}

/// [`assign`], in slices.
pub(super) fn assign_monitored(
    scores: &[f32],
    columns: usize,
    threshold: Option<f32>,
    monitor: &mut dyn Monitor,
) -> Result<Vec<[usize; 2]>> {
    if !scores.iter().all(|score| score.is_finite()) {
        return Err(Error::not_finite());
    }
    if scores.is_empty() {
        return Ok(Vec::new());
    }
    let rows = scores.len() / columns;
    let floor = threshold.unwrap_or(f32::NEG_INFINITY);
    let score = |row: usize, column: usize| scores[row * columns + column];
    let mut pairs = if rows <= columns {
        let costs = scores.iter().map(|score| -score.max(floor));
        Solver::new(costs.collect(), columns).solve(monitor)?
    } else {
        let costs = (0..scores.len()).map(|cell| -score(cell % rows, cell / rows).max(floor));
        let transposed = Solver::new(costs.collect(), rows).solve(monitor)?;
        transposed.into_iter().map(|[column, row]| [row, column]).collect()
    };
    pairs.retain(|&[row, column]| score(row, column) > floor);
    pairs.sort_unstable();
    Ok(pairs)
}

/// Finds the cheapest assignment in a matrix of finite costs that has no more rows than columns.
struct Solver {
    costs: Vec<f32>,
    /// The dual variables. A cell's reduced cost is its cost minus both of its potentials.
    row_potentials: Vec<f64>,
    column_potentials: Vec<f64>,
    column_of_row: Vec<Option<usize>>,
    row_of_column: Vec<Option<usize>>,
}

/// The outcome of Dijkstra's search from an unassigned row to the nearest free column.
struct Search {
    /// For each column, the reduced cost of the shortest path to it.
    distances: Vec<f64>,
    /// For each column, the row before it on that path.
    previous_rows: Vec<usize>,
    /// The assigned columns that were reached before the free one.
    passed_columns: Vec<usize>,
    free_column: usize,
}

impl Solver {
    fn new(costs: Vec<f32>, columns: usize) -> Self {
        let rows = costs.len() / columns;
        Self {
            costs,
            row_potentials: vec![0.0; rows],
            column_potentials: vec![0.0; columns],
            column_of_row: vec![None; rows],
            row_of_column: vec![None; columns],
        }
    }

    fn solve(mut self, monitor: &mut dyn Monitor) -> Result<Vec<[usize; 2]>> {
        let rows = self.column_of_row.len();
        let mut cells_in_slice = 0;
        for row in 0..rows {
            let search = self.search_from(row);
            self.update_potentials(row, &search);
            self.augment(&search);
            cells_in_slice += (1 + search.passed_columns.len()) * search.distances.len();
            if cells_in_slice >= CELLS_PER_SLICE {
                cells_in_slice = 0;
                monitor.progress(row as f32 / rows as f32)?;
            }
        }
        let assigned = self.column_of_row.into_iter().enumerate();
        Ok(assigned.filter_map(|(row, column)| Some([row, column?])).collect())
    }

    fn search_from(&self, mut row: usize) -> Search {
        let columns = self.row_of_column.len();
        let mut distances = vec![f64::INFINITY; columns];
        let mut previous_rows = vec![row; columns];
        let mut passed_columns = Vec::new();
        // In reverse order, so that a constant matrix gives the identity.
        let mut unreached = Vec::from_iter((0..columns).rev());
        let mut distance_to_row = 0.0;
        loop {
            let costs = &self.costs[row * columns..][..columns];
            let row_potential = self.row_potentials[row];
            let mut nearest = 0;
            let mut least_distance = f64::INFINITY;
            for (index, &column) in unreached.iter().enumerate() {
                let through_row = distance_to_row + f64::from(costs[column])
                    - row_potential
                    - self.column_potentials[column];
                if through_row < distances[column] {
                    distances[column] = through_row;
                    previous_rows[column] = row;
                }
                // Among equally near columns a free one wins, as it ends the search.
                let distance = distances[column];
                if distance < least_distance
                    || (distance == least_distance && self.row_of_column[column].is_none())
                {
                    least_distance = distance;
                    nearest = index;
                }
            }
            let column = unreached.swap_remove(nearest);
            let Some(next_row) = self.row_of_column[column] else {
                return Search { distances, previous_rows, passed_columns, free_column: column };
            };
            passed_columns.push(column);
            distance_to_row = least_distance;
            row = next_row;
        }
    }

    /// Keeps every reduced cost at zero or above, and brings those on the shortest path to zero.
    fn update_potentials(&mut self, first_row: usize, search: &Search) {
        let length = search.distances[search.free_column];
        self.row_potentials[first_row] += length;
        for &column in &search.passed_columns {
            let slack = length - search.distances[column];
            self.column_potentials[column] -= slack;
            if let Some(row) = self.row_of_column[column] {
                self.row_potentials[row] += slack;
            }
        }
    }

    /// Gives each row on the shortest path the column that follows it.
    fn augment(&mut self, search: &Search) {
        let mut next = Some(search.free_column);
        while let Some(column) = next {
            let row = search.previous_rows[column];
            self.row_of_column[column] = Some(row);
            next = self.column_of_row[row].replace(column);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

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
        let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..400 {
            let rows = rng.random_range(1..=6usize);
            let columns = rng.random_range(1..=6usize);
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
    fn agrees_with_the_port_of_scipys_solver_even_on_ties() {
        let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(2);
        for levels in [1, 3, 1_000_000].repeat(20) {
            let rows = rng.random_range(1..60usize);
            let columns = rng.random_range(1..60usize);
            let scores: Vec<f32> =
                (0..rows * columns).map(|_| rng.random_range(0..levels) as f32 / 7.0).collect();
            let costs = scores.iter().map(|&score| -f64::from(score)).collect();
            let (chosen_rows, chosen_columns) = lsap::solve(rows, columns, &costs, false).unwrap();
            let expected = chosen_rows.into_iter().zip(chosen_columns).map(<[usize; 2]>::from);
            assert_eq!(assign(&scores, columns, None).unwrap(), Vec::from_iter(expected));
        }
    }

    #[test]
    fn a_hard_matrix_can_be_cancelled() {
        // Products of indices make each row displace all the rows before it.
        let scores =
            Vec::from_iter((0..400 * 400).map(|cell| -((cell / 400 * (cell % 400)) as f32)));
        let outcome = assign_monitored(&scores, 400, None, &mut |_| Err(Error::Cancelled));
        assert!(matches!(outcome, Err(Error::Cancelled)));
    }

    #[test]
    fn refuses_scores_that_are_not_numbers() {
        assert!(assign(&[0.5, f32::NAN], 2, Some(0.1)).is_err());
    }
}
