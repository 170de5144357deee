//! The head's result for one pair, and the Hungarian step that turns it into matches.

use super::assign::assign_monitored;
use super::{Match, MatchOptions, Matching};
use crate::{Error, Monitor, Result, Stage};

/// With `allow_unmatched`, the confidence that a match must pass. Keeping a match raises the
/// expected F1 when its probability is above half of F1, which is about 0.9.
const KEEP_ABOVE: f32 = 0.45;

/// The probability of each match. Rows and columns are in the head's order, not the caller's.
#[cfg_attr(test, derive(Default))]
pub struct SoftMatching {
    pub(super) model: String,
    pub(super) options: MatchOptions,
    pub(super) matrix: Vec<f32>,
    /// The matching entropy of each row, and of each column.
    pub(super) entropy: [Vec<f32>; 2],
    /// Each row's, and each column's, index among its side's keypoints.
    pub(super) keypoints: [Vec<usize>; 2],
    /// Whether the rows are the target's.
    pub(super) swapped: bool,
}

impl SoftMatching {
    pub fn cell_count(&self) -> usize {
        self.matrix.len()
    }

    /// Each `[source, target]` pair of keypoints, and the probability that it is a match.
    pub fn cells(&self) -> impl Iterator<Item = ([usize; 2], f32)> {
        let [rows, columns] = &self.keypoints;
        let pairs = rows
            .iter()
            .flat_map(move |&row| columns.iter().map(move |&column| self.as_given([row, column])));
        pairs.zip(self.matrix.iter().copied())
    }

    /// From the head's order of the two sides to `[source, target]`.
    fn as_given(&self, [a, b]: [usize; 2]) -> [usize; 2] {
        if self.swapped { [b, a] } else { [a, b] }
    }

    /// The Hungarian step.
    pub fn decide(&self, monitor: &mut dyn Monitor) -> Result<Matching> {
        Stage::Solver.time_in_slices(monitor, |monitor| {
            let matches = self.best_matches(monitor)?;
            let [sources, targets] = self.as_given(self.keypoints.each_ref().map(Vec::len));
            let matrix = self.options.return_matrix.then(|| {
                let mut matrix = vec![vec![0.0; targets]; sources];
                self.cells().for_each(|([source, target], cell)| matrix[source][target] = cell);
                matrix
            });
            Ok(Matching {
                model: self.model.clone(),
                unmatched_source: all_but(sources, matches.iter().map(|found| found.source)),
                unmatched_target: all_but(targets, matches.iter().map(|found| found.target)),
                matches,
                matrix,
            })
        })
    }

    fn best_matches(&self, monitor: &mut dyn Monitor) -> Result<Vec<Match>> {
        let [rows, columns] = &self.keypoints;
        let threshold = self.options.allow_unmatched.then_some(KEEP_ABOVE);
        let mut matches = Vec::new();
        for [row, column] in assign_monitored(&self.matrix, columns.len(), threshold, monitor)? {
            let [source, target] = self.as_given([rows[row], columns[column]]);
            let entropy = (self.entropy[0][row] + self.entropy[1][column]) / 2.0;
            if !entropy.is_finite() {
                return Err(Error::not_finite());
            }
            let confidence = self.matrix[row * columns.len() + column];
            matches.push(Match { source, target, confidence, entropy: entropy.abs() });
        }
        matches.sort_by_key(|found| found.source);
        Ok(matches)
    }
}

/// The indices below `count` that are not `matched`.
fn all_but(count: usize, matched: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut is_matched = vec![false; count];
    matched.for_each(|index| is_matched[index] = true);
    (0..count).filter(|&index| !is_matched[index]).collect()
}
