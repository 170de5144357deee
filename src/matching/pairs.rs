//! From described keypoints to matches: batching for the head, then the Hungarian step.

use std::cmp::Ordering;
use std::time::Instant;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Match, MatchOptions, Matching, StageTimes, assign};
use crate::model::{Model, PairBatch, Side};
use crate::ops::each;

/// With `allow_unmatched`, the confidence that a match must pass. Keeping a match raises the
/// expected F1 when its probability is above half of F1, which is about 0.9.
const KEEP_ABOVE: f32 = 0.45;
/// The most cells, padding included, in a batch of several pairs.
const BATCH_CELLS: usize = 1 << 18;
/// On the CPU, larger batches gain nothing and fall out of the cache.
const CPU_BATCH_PAIRS: usize = 16;

/// A source and a target whose features are known.
#[derive(Clone, Copy)]
pub struct DescribedPair<'a> {
    pub sides: [Side<'a>; 2],
    pub options: MatchOptions,
}

/// A pair as the head takes it.
struct Ordered<'a> {
    index: usize,
    sides: [Side<'a>; 2],
    swapped: bool,
    open: bool,
}

/// The head's result for one pair, in the graphs' node order.
struct Soft {
    matrix: Vec<f32>,
    entropy: [Vec<f32>; 2],
}

pub fn match_described(
    model: &Model,
    pairs: &[DescribedPair],
) -> Result<(Vec<Matching>, StageTimes)> {
    let start = Instant::now();
    let ordered = pairs.iter().enumerate().map(|(index, pair)| {
        let ([source, target], swapped) = (pair.sides, comes_after(pair.sides)?);
        let sides = if swapped { [target, source] } else { [source, target] };
        Ok(Ordered {
            index,
            sides,
            swapped,
            open: pair.options.allow_unmatched && model.config.learns_unmatched(),
        })
    });
    let mut ordered = ordered.collect::<Result<Vec<_>>>()?;
    ordered.sort_by_key(|pair| (pair.open, pair.size()));

    let device = model.backbone.device();
    let most = if device.is_cpu() {
        pairs.len().div_ceil(rayon::current_num_threads()).min(CPU_BATCH_PAIRS)
    } else {
        pairs.len()
    };
    let soft = each(device, &batches(&ordered, most), |batch| run_head(model, batch))?;
    let mut solved: Vec<_> = ordered.iter().zip(soft.into_iter().flatten()).collect();
    solved.sort_by_key(|(pair, _)| pair.index);
    let head = start.elapsed();

    let matchings =
        solved.par_iter().map(|(pair, soft)| decide(model, pair, soft, pairs[pair.index].options));
    let matchings = matchings.collect::<Result<_>>()?;
    Ok((matchings, StageTimes { head, solver: start.elapsed() - head, ..StageTimes::default() }))
}

impl Ordered<'_> {
    fn size(&self) -> usize {
        self.sides[1].graph.node_count()
    }
}

/// Orders two sides by what they hold, smaller first, so that swapping the photos changes nothing.
fn comes_after([a, b]: [Side; 2]) -> Result<bool> {
    let [first, second] =
        [a, b].map(|side| (side.graph.node_count(), &side.graph.shape, &side.graph.in_crop));
    Ok(match first.partial_cmp(&second) {
        Some(Ordering::Equal) => a.features.to_vec2::<f32>()? > b.features.to_vec2::<f32>()?,
        order => order == Some(Ordering::Greater),
    })
}

/// Cuts sorted pairs into runs of one mode and like size, so that little work goes into padding.
fn batches<'a>(mut pairs: &'a [Ordered<'a>], most: usize) -> Vec<&'a [Ordered<'a>]> {
    let mut batches = Vec::new();
    while let Some(first) = pairs.first() {
        let fits = |(before, pair): &(usize, &Ordered)| {
            pair.open == first.open
                && pair.size() <= 2 * first.size().max(8)
                && (before + 1) * pair.size().pow(2) <= BATCH_CELLS
        };
        let batch;
        (batch, pairs) =
            pairs.split_at(pairs.iter().enumerate().take(most).take_while(fits).count().max(1));
        batches.push(batch);
    }
    batches
}

fn run_head(model: &Model, pairs: &[Ordered]) -> Result<Vec<Soft>> {
    let sides: Vec<_> = pairs.iter().map(|pair| pair.sides).collect();
    let batch = PairBatch::new(&sides, pairs[0].open)?;
    let prediction = model.head.forward(&batch, None)?;
    let (cells, entropy) = (
        prediction.matrix.flatten_all()?.to_vec1::<f32>()?,
        prediction.entropy.squeeze(3)?.to_vec3::<f32>()?,
    );
    let soft = sides.iter().zip(cells.chunks_exact(batch.n * batch.n)).enumerate().map(
        |(index, (sides, cells))| {
            let [rows, columns] = sides.map(|side| side.graph.node_count());
            let cells = cells.chunks_exact(batch.n).take(rows).flat_map(|row| &row[..columns]);
            Soft {
                matrix: cells.map(|cell| cell.clamp(0.0, 1.0)).collect(),
                entropy: [0, 1].map(|side| entropy[side][index].clone()),
            }
        },
    );
    Ok(soft.collect())
}

fn decide(model: &Model, pair: &Ordered, soft: &Soft, options: MatchOptions) -> Result<Matching> {
    let [rows, columns] = pair.sides.map(|side| &side.graph.order);
    let as_given = |[a, b]: [usize; 2]| if pair.swapped { [b, a] } else { [a, b] };
    let counts = as_given([rows.len(), columns.len()]);

    let assigned =
        assign(&soft.matrix, columns.len(), options.allow_unmatched.then_some(KEEP_ABOVE))?;
    let mut matched = counts.map(|count| vec![false; count]);
    let mut matches = Vec::with_capacity(assigned.len());
    for [row, column] in assigned {
        let [source, target] = as_given([rows[row], columns[column]]);
        (matched[0][source], matched[1][target]) = (true, true);
        let entropy = (soft.entropy[0][row] + soft.entropy[1][column]) / 2.0;
        ensure!(entropy.is_finite(), "the model gave an entropy that is not finite");
        matches.push(Match {
            source,
            target,
            confidence: soft.matrix[row * columns.len() + column],
            entropy: entropy.abs(),
        });
    }
    matches.sort_by_key(|found| found.source);

    let matrix = options.return_matrix.then(|| {
        let mut matrix = vec![vec![0.0; counts[1]]; counts[0]];
        for (cell, value) in soft.matrix.iter().enumerate() {
            let [source, target] =
                as_given([rows[cell / columns.len()], columns[cell % columns.len()]]);
            matrix[source][target] = *value;
        }
        matrix
    });
    let [unmatched_source, unmatched_target] =
        matched.map(|matched| (0..matched.len()).filter(|&index| !matched[index]).collect());
    Ok(Matching {
        model: model.config.name.clone(),
        matches,
        unmatched_source,
        unmatched_target,
        matrix,
    })
}
