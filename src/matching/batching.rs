//! Running the head on many pairs: in batches of like size, and in slices of bounded time.

use std::cmp::Ordering;

use candle_core::Device;

use super::cost::head_cells;
use super::{MatchOptions, SoftMatching};
use crate::model::{AttributedGraph, Head, Model, PairBatch};
use crate::monitor::Portion;
use crate::ops::each;
use crate::{Monitor, Result, Stage};

/// The most cells, padding included, in a batch of several pairs. One core takes about a tenth of
/// a second for them.
const BATCH_CELLS: usize = 1 << 18;
/// On the CPU, larger batches gain nothing and fall out of the cache.
const CPU_BATCH_PAIRS: usize = 16;
/// Pairs with more nodes than this go to a model's `gpu_head`. One core takes a few milliseconds for
/// this many.
pub const MOST_CPU_NODES: usize = 128;

/// A source and a target whose features are known.
#[derive(Clone, Copy)]
pub struct DescribedPair<'a> {
    pub sides: [AttributedGraph<'a>; 2],
    pub options: MatchOptions,
}

/// A pair as the head takes it, with the smaller graph first.
struct OrderedPair<'a> {
    /// The pair's place in the caller's list.
    index: usize,
    sides: [AttributedGraph<'a>; 2],
    options: MatchOptions,
    /// Whether the first side is the target.
    swapped: bool,
    /// Whether the head itself may leave nodes unmatched, which not every model has learned.
    head_allows_unmatched: bool,
}

/// The head's result for each pair, in order.
pub fn soft_matchings(
    model: &Model,
    pairs: &[DescribedPair],
    monitor: &mut dyn Monitor,
) -> Result<Vec<SoftMatching>> {
    let ordered =
        pairs.iter().enumerate().map(|(index, pair)| OrderedPair::new(model, index, pair));
    let mut ordered = ordered.collect::<Result<Vec<_>>>()?;
    let is_for_cpu =
        |pair: &OrderedPair| model.gpu_head.is_none() || pair.nodes() <= MOST_CPU_NODES;
    ordered.sort_by_key(|pair| (!is_for_cpu(pair), pair.head_allows_unmatched, pair.nodes()));
    let (for_cpu, for_gpu) = ordered.split_at(ordered.partition_point(is_for_cpu));

    let cpu_share = cells_of(for_cpu) as f32 / cells_of(&ordered).max(1) as f32;
    let runner = HeadRunner { model, head: &model.head, device: &Device::Cpu };
    let mut soft = runner.run_all(for_cpu, &mut Portion::new(monitor, 0.0..cpu_share))?;
    if let Some(head) = &model.gpu_head {
        let runner = HeadRunner { model, head, device: model.backbone.device() };
        soft.extend(runner.run_all(for_gpu, &mut Portion::new(monitor, cpu_share..1.0))?);
    }
    let mut solved = Vec::from_iter(ordered.iter().zip(soft));
    solved.sort_by_key(|(pair, _)| pair.index);
    Ok(solved.into_iter().map(|(_, soft)| soft).collect())
}

impl<'a> OrderedPair<'a> {
    fn new(model: &Model, index: usize, pair: &DescribedPair<'a>) -> Result<Self> {
        let [source, target] = pair.sides;
        let swapped = comes_after(source, target)?;
        Ok(Self {
            index,
            sides: if swapped { [target, source] } else { [source, target] },
            options: pair.options,
            swapped,
            head_allows_unmatched: pair.options.allow_unmatched && model.config.learns_unmatched(),
        })
    }

    /// The number of nodes in the larger graph, to which the head pads the other.
    fn nodes(&self) -> usize {
        self.sides[1].graph.node_count()
    }
}

/// Orders two sides by their contents, smaller first, so that swapping the photos changes nothing.
fn comes_after(a: AttributedGraph, b: AttributedGraph) -> Result<bool> {
    let keys = [a, b].map(|side| (side.graph.node_count(), &side.graph.shape, &side.graph.in_crop));
    Ok(match keys[0].partial_cmp(&keys[1]) {
        Some(Ordering::Equal) => a.features.to_vec2::<f32>()? > b.features.to_vec2::<f32>()?,
        order => order == Some(Ordering::Greater),
    })
}

fn cells_of(pairs: &[OrderedPair]) -> usize {
    pairs.iter().map(|pair| head_cells(pair.nodes())).sum()
}

/// Cuts sorted pairs into runs of one mode and like size, so that little work goes into padding.
fn batches<'a>(mut pairs: &'a [OrderedPair<'a>], most_pairs: usize) -> Vec<&'a [OrderedPair<'a>]> {
    let mut batches = Vec::new();
    while let Some(first) = pairs.first() {
        let fits = |(before, pair): &(usize, &OrderedPair)| {
            pair.head_allows_unmatched == first.head_allows_unmatched
                && pair.nodes() <= 2 * first.nodes().max(8)
                && (before + 1) * pair.nodes().pow(2) <= BATCH_CELLS
        };
        let length = pairs.iter().enumerate().take(most_pairs).take_while(fits).count().max(1);
        batches.push(&pairs[..length]);
        pairs = &pairs[length..];
    }
    batches
}

/// How many of the first `batches` make the next slice: a batch for each core, and more while the
/// slice has time for them. It is zero if the first batch is itself longer than a slice.
fn slice_length(batches: &[&[OrderedPair]]) -> usize {
    let cores = rayon::current_num_threads();
    let mut cells = 0;
    let fits = |batch: &&&[OrderedPair]| {
        cells += cells_of(batch);
        cells <= cores * BATCH_CELLS && batch[0].nodes().pow(2) <= BATCH_CELLS
    };
    let length = batches.iter().take_while(fits).count();
    if length > cores && length < batches.len() { length - length % cores } else { length }
}

struct HeadRunner<'a> {
    model: &'a Model,
    head: &'a Head,
    device: &'a Device,
}

impl HeadRunner<'_> {
    fn run_all(
        &self,
        pairs: &[OrderedPair],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<SoftMatching>> {
        let most_pairs = if self.device.is_cpu() {
            pairs.len().div_ceil(rayon::current_num_threads()).min(CPU_BATCH_PAIRS)
        } else {
            pairs.len()
        };
        let all_cells = cells_of(pairs) as f32;
        let batches = batches(pairs, most_pairs);
        let mut remaining = &batches[..];
        let mut soft = Vec::with_capacity(pairs.len());
        let mut done = 0.0;
        while !remaining.is_empty() {
            let (slice, rest) = remaining.split_at(slice_length(remaining).max(1));
            let cells: usize = slice.iter().map(|batch| cells_of(batch)).sum();
            let done_after = (done + cells as f32 / all_cells).min(1.0);
            soft.extend(self.run_slice(slice, &mut Portion::new(monitor, done..done_after))?);
            monitor.progress(done_after)?;
            done = done_after;
            remaining = rest;
        }
        Ok(soft)
    }

    /// On the CPU a lone batch runs on this thread, so the head can call the monitor between its
    /// steps. On a GPU it must not, because the monitor may start work that waits for the GPU.
    fn run_slice(
        &self,
        batches: &[&[OrderedPair]],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<SoftMatching>> {
        Stage::Head.time_in_slices(monitor, |monitor| match batches {
            [batch] if self.device.is_cpu() => self.run_batch(batch, monitor),
            _ => {
                let _turn = (!self.device.is_cpu()).then(|| self.model.backbone.take_turn());
                let soft = each(self.device, batches, |batch| self.run_batch(batch, &mut ()))?;
                Ok(soft.into_iter().flatten().collect())
            }
        })
    }

    fn run_batch(
        &self,
        pairs: &[OrderedPair],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<SoftMatching>> {
        let sides = Vec::from_iter(pairs.iter().map(|pair| pair.sides));
        let batch = PairBatch::on(self.device, &sides, pairs[0].head_allows_unmatched)?;
        let prediction =
            self.head.forward_in_steps(&batch, None, &mut |done| monitor.progress(done))?;
        let matrices = prediction.matrix.flatten_all()?.to_vec1::<f32>()?;
        let entropy = prediction.entropy.squeeze(3)?.to_vec3::<f32>()?;
        let without_padding = |(index, padded): (usize, &[f32])| {
            let pair = &pairs[index];
            let [rows, columns] = pair.sides.map(|side| side.graph.node_count());
            let cells = padded.chunks_exact(batch.n).take(rows).flat_map(|row| &row[..columns]);
            SoftMatching {
                model: self.model.config.name.clone(),
                options: pair.options,
                matrix: cells.map(|cell| cell.clamp(0.0, 1.0)).collect(),
                entropy: [0, 1].map(|side| entropy[side][index].clone()),
                keypoints: pair.sides.map(|side| side.graph.order.clone()),
                swapped: pair.swapped,
            }
        };
        Ok(matrices.chunks_exact(batch.n * batch.n).enumerate().map(without_padding).collect())
    }
}
