//! One round's geometric layers. The main one is a small network that scores each cell of the
//! assignment matrix from all the evidence about it. The constant factors in this file only bring
//! that network's inputs to about unit size.

use candle_core::{D, Result, Tensor};
use candle_nn::{Init, VarBuilder};

use super::directions::Directions;
use super::fits::Fits;
use super::layout::squared_distances;
use super::{HEADS, Layout};
use crate::model::HeadConfig;
use crate::model::batch::split_pair;
use crate::model::entropy::SoftAssignment;
use crate::model::gate::Gate;
use crate::model::layers::{Mlp, dense};
use crate::ops::{Activation, Dense, Elementwise, add_rows_and_columns, each, ln};

const HIDDEN: usize = 32;
const CELL_FEATURES: usize = Fits::CELL_FEATURES + Directions::CELL_FEATURES + 7;
const NODE_FEATURES: usize = Fits::NODE_FEATURES + Directions::SUMMARY_FEATURES + 8;

/// Cells scored at once. Working in blocks bounds the hidden layer's memory, and on the CPU keeps
/// that layer in cache.
const CPU_BLOCK: usize = 1 << 14;
const GPU_BLOCK: usize = 1 << 20;

pub struct Scorer {
    bearings: Dense,
    /// A logit. It is absent in a head that never uses D̂.
    mix_strength: Option<Tensor>,
    node: Dense,
    cell: Dense,
    score: Mlp,
}

impl Scorer {
    pub fn new(config: &HeadConfig, vb: &VarBuilder) -> Result<Self> {
        let linear = |sizes, name| dense(sizes, Activation::None, 1.0, &vb.pp(name));
        let mix_strength = (config.cross || config.mix_result)
            .then(|| vb.get_with_hints(1, "mix_strength", Init::Const(-3.0)));
        Ok(Self {
            bearings: linear([2 * HEADS, config.width], "bearings")?,
            mix_strength: mix_strength.transpose()?,
            node: linear([config.width + NODE_FEATURES, HIDDEN], "node")?,
            cell: linear([CELL_FEATURES, HIDDEN], "cell")?,
            score: Mlp::new([HIDDEN, HIDDEN, 1], 0.1, &vb.pp("score"))?,
        })
    }

    /// The learned factor on h in D̂, from 0 to 1. At 1, D̂ would give an uncertain node its
    /// neighbours' matches, and its cells would no longer be probabilities.
    pub fn mix_strength(&self) -> Option<Result<Tensor>> {
        self.mix_strength.as_ref().map(candle_nn::ops::sigmoid)
    }

    /// Embeds the offset from each node to the weighted mean position of each head's anchors:
    /// `[2, batch, n, width]`.
    pub fn bearings(&self, layout: &Layout, gate: &Gate) -> Result<Tensor> {
        let (_, batch, n, _) = layout.shape.dims4()?;
        let positions = layout.shape.unsqueeze(2)?.expand((2, batch, HEADS, n, 2))?;
        let offsets = gate.aggregate(&positions)?.minus(&positions)?;
        self.bearings.forward(&offsets.transpose(2, 3)?.flatten_from(3)?)
    }

    /// The scores S, `[batch, n, n]`, from embeddings `x: [2, batch, n, width]` and their `affinity`.
    pub fn forward(
        &self,
        x: &Tensor,
        affinity: &Tensor,
        assignment: &SoftAssignment,
        layout: &Layout,
    ) -> Result<Tensor> {
        let evidence = Evidence {
            fits: Fits::new(assignment, layout)?,
            directions: Directions::new(assignment, layout)?,
            affinity,
            assignment,
            layout,
        };
        let nodes = self.node.forward(&Tensor::cat(&[x, &evidence.of_nodes()?], 3)?)?;
        let [row_nodes, column_nodes] = split_pair(&nodes)?;

        let (batch, n, _) = affinity.dims3()?;
        let block_cells = if x.device().is_cpu() { CPU_BLOCK } else { GPU_BLOCK };
        let block_rows = (block_cells / (batch * n)).max(1);
        let score_block = |&start: &usize| {
            let count = block_rows.min(n - start);
            let cells = self.cell.forward(&evidence.of_cells(start, count)?)?;
            let cells = cells.reshape((batch, count, n, HIDDEN))?;
            let rows = row_nodes.narrow(1, start, count)?;
            self.score.forward(&add_rows_and_columns(&cells, &rows, &column_nodes)?)?.squeeze(3)
        };
        let starts: Vec<usize> = (0..n).step_by(block_rows).collect();
        let learned = Tensor::cat(&each(x.device(), &starts, score_block)?, 1)?;
        (learned * 8.0)?.plus(&(&layout.appearance * 10.0)?)?.plus(&(affinity * 3.0)?)
    }
}

struct Evidence<'a> {
    fits: Fits,
    directions: Directions,
    affinity: &'a Tensor,
    assignment: &'a SoftAssignment,
    layout: &'a Layout<'a>,
}

impl Evidence<'_> {
    /// `[2, batch, n, NODE_FEATURES]`.
    fn of_nodes(&self) -> Result<Tensor> {
        let Self { assignment, layout, .. } = self;
        let pairs = layout.batch;
        let (_, batch, n, _) = assignment.mass.dims4()?;
        let on_every_node =
            |x: &Tensor| x.broadcast_as((2, batch, n, x.dim(D::Minus1)?))?.contiguous();
        let node_counts = pairs.node_mask.sum_keepdim(2)?;
        let mean_mass = assignment.mass.sum_keepdim(2)?.divided_by(&node_counts)?;
        let size_difference = pairs.per_pair(|n1, n2| 4.0 * (1.0 - n1 / n2))?;
        let log_size = pairs.per_pair(|_, n2| (n2.clamp(2.0, 100.0) / 10.0).ln())?;
        let allow_unmatched = pairs.per_pair(|_, _| pairs.marginals.allow_unmatched.into())?;
        let features = [
            self.fits.node_features()?,
            on_every_node(&self.directions.summary)?,
            (&assignment.normalised_entropy * 2.0)?,
            assignment.mass.clone(),
            on_every_node(&mean_mass.affine(4.0, -3.0)?)?,
            on_every_node(&size_difference)?,
            layout.log_spacing.affine(1.0 / 3.0, 1.0)?,
            (&layout.best_appearance * 4.0)?,
            on_every_node(&log_size)?,
            on_every_node(&allow_unmatched)?,
        ];
        Tensor::cat(&features, 3)
    }

    /// `[batch × count × n, CELL_FEATURES]`, for `count` rows from `start`.
    fn of_cells(&self, start: usize, count: usize) -> Result<Tensor> {
        let layout = self.layout;
        let rows = |x: &Tensor| x.narrow(1, start, count);
        let log_distance = |points: &Tensor| {
            let [first, second] = split_pair(points)?;
            ln(&squared_distances(&rows(&first)?, &second)?, 0.01)? * 0.5
        };
        let appearance = rows(&layout.appearance)?;
        let probability = rows(&self.assignment.matrix)?;
        let [row_best, column_best] = split_pair(&layout.best_appearance)?;
        let gap_to_best =
            (&appearance * 2.0)?.minus(&rows(&row_best)?)?.minus(&column_best.t()?)?;
        let single_channels = [
            (appearance * 4.0)?,
            (gap_to_best * 3.0)?,
            (rows(self.affinity)? * 2.0)?,
            (&probability * 2.0)?,
            ln(&probability, 1e-4)?.affine(0.25, 1.0)?,
            log_distance(&layout.shape)?,
            log_distance(&layout.in_crop)?,
        ];
        let [distance_to_fits, closeness_to_fits] =
            self.fits.cell_features(layout, start, count)?;
        let features = [
            distance_to_fits,
            closeness_to_fits,
            self.directions.cell_features(start, count)?,
            Tensor::stack(&single_channels, 0)?,
        ];
        Tensor::cat(&features, 0)?.flatten_from(1)?.t()
    }
}
