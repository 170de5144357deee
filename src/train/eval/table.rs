//! The table that every evaluation prints: a row for each category, a column for each method, and
//! each column's mean.

use std::fmt;

use anyhow::{Result, ensure};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::metrics::mean;
use crate::frontend::progress;
use crate::train::dataset::{Dataset, LEAST_SHARED};

/// The least width of a column of scores.
const SCORE_WIDTH: usize = 9;

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    /// In JSON, the column's mean is `<prefix>mean`, and a category's score is `<prefix>score`.
    pub json_prefix: &'static str,
}

pub struct Row<const N: usize> {
    pub category: String,
    /// How many pairs or photos were scored.
    pub count: usize,
    /// In the columns' order.
    pub scores: [f64; N],
}

impl<const N: usize> Row<N> {
    /// The mean of each column over a category's pairs or photos. With none, there is no row.
    pub fn of_means(category: &str, scores: &[[f64; N]]) -> Option<Self> {
        (!scores.is_empty()).then(|| Self {
            category: category.to_owned(),
            count: scores.len(),
            scores: std::array::from_fn(|column| mean(scores.iter().map(|one| one[column]))),
        })
    }
}

/// Scores by category and method. Its JSON holds each column's mean and a list `categories`; an
/// evaluation's result includes those keys with `#[serde(flatten)]`.
pub struct ScoreTable<const N: usize> {
    /// What [`Row::count`] counts, such as "pairs". It is that column's title and its key in JSON.
    pub counted: &'static str,
    pub columns: [Column; N],
    pub rows: Vec<Row<N>>,
}

impl<const N: usize> ScoreTable<N> {
    /// Each column's mean over the categories.
    pub fn means(&self) -> [f64; N] {
        std::array::from_fn(|column| mean(self.rows.iter().map(|row| row.scores[column])))
    }

    fn write_line(
        &self,
        f: &mut fmt::Formatter,
        name: &str,
        count: impl fmt::Display,
        cells: [String; N],
    ) -> fmt::Result {
        write!(f, "{name:<20} {count:>6}")?;
        for (cell, column) in cells.iter().zip(&self.columns) {
            write!(f, " {cell:>width$}", width = SCORE_WIDTH.max(column.title.len() + 1))?;
        }
        writeln!(f)
    }

    fn serialize_scores<M: SerializeMap>(
        &self,
        map: &mut M,
        key: &str,
        scores: [f64; N],
    ) -> Result<(), M::Error> {
        for (column, score) in self.columns.iter().zip(scores) {
            map.serialize_entry(&format!("{}{key}", column.json_prefix), &score)?;
        }
        Ok(())
    }
}

impl<const N: usize> fmt::Display for ScoreTable<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rounded = |scores: [f64; N]| scores.map(|score| format!("{score:.2}"));
        self.write_line(
            f,
            "category",
            self.counted,
            self.columns.map(|column| column.title.into()),
        )?;
        for Row { category, count, scores } in &self.rows {
            self.write_line(f, &category.escape_debug().to_string(), count, rounded(*scores))?;
        }
        self.write_line(f, "mean", "", rounded(self.means()))
    }
}

impl<const N: usize> Serialize for ScoreTable<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.serialize_scores(&mut map, "mean", self.means())?;
        let rows = Vec::from_iter(self.rows.iter().map(|row| JsonRow { table: self, row }));
        map.serialize_entry("categories", &rows)?;
        map.end()
    }
}

struct JsonRow<'a, const N: usize> {
    table: &'a ScoreTable<N>,
    row: &'a Row<N>,
}

impl<const N: usize> Serialize for JsonRow<'_, N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("category", &self.row.category)?;
        map.serialize_entry(self.table.counted, &self.row.count)?;
        self.table.serialize_scores(&mut map, "score", self.row.scores)?;
        map.end()
    }
}

/// Calls `score` with each category's name and the indices of its objects, under a progress bar.
/// `score` gives `None` for a category with nothing to score. It is an error if all do.
pub fn score_categories<T>(
    dataset: &Dataset,
    mut score: impl FnMut(&str, &[usize]) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let categories = dataset.categories();
    let bar = progress("evaluating", categories.len());
    let mut results = Vec::new();
    for (name, members) in bar.wrap_iter(categories.into_iter()) {
        results.extend(score(name, &members)?);
    }
    bar.finish_and_clear();
    ensure!(
        !results.is_empty(),
        "no two objects of one category share {LEAST_SHARED} keypoints, so there is no pair to score"
    );
    Ok(results)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_and_json_give_means_over_pairs_and_then_over_categories() {
        let rows = [
            Row::of_means("cat\n", &[[100.0, 10.0], [50.0, 30.0]]),
            Row::of_means("empty", &[]),
            Row::of_means("dog", &[[25.0, 0.0]]),
        ];
        let table = ScoreTable {
            counted: "pairs",
            columns: [
                Column { title: "f1", json_prefix: "" },
                Column { title: "raw features", json_prefix: "raw_" },
            ],
            rows: rows.into_iter().flatten().collect(),
        };
        let lines = [
            "category              pairs        f1  raw features",
            "cat\\n                     2     75.00         20.00",
            "dog                       1     25.00          0.00",
            "mean                            50.00         10.00",
        ];
        assert_eq!(Vec::from_iter(table.to_string().lines()), lines);
        assert_eq!(
            json!(table),
            json!({"mean": 50.0, "raw_mean": 10.0, "categories": [
                {"category": "cat\n", "pairs": 2, "score": 75.0, "raw_score": 20.0},
                {"category": "dog", "pairs": 1, "score": 25.0, "raw_score": 0.0},
            ]})
        );
    }
}
