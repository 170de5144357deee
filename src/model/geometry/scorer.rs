//! One round's geometric layers. The main one is a small network that scores each cell from all
//! the evidence about it. The fixed factors here only bring its inputs to about unit size.

use candle_core::{Result, Tensor};
use candle_nn::{Init, VarBuilder};

use super::directions::Directions;
use super::fits::Fits;
use super::layout::squared_distances;
use super::{HEADS, Layout};
use crate::model::HeadConfig;
use crate::model::batch::sides;
use crate::model::entropy::SoftAssignment;
use crate::model::gate::Gate;
use crate::model::layers::{Mlp, dense};
use crate::ops::{Activation, Dense, add_rows_and_columns, each, ln};

const HIDDEN: usize = 32;
const CELL_FEATURES: usize = Fits::CELL_FEATURES + Directions::CELL_FEATURES + 7;
const NODE_FEATURES: usize = Fits::NODE_FEATURES + Directions::SUMMARY_FEATURES + 8;

/// Cells scored at once. Blocks keep the hidden layer's memory constant, and on the CPU in cache.
const CPU_BLOCK: usize = 1 << 14;
const GPU_BLOCK: usize = 1 << 20;

pub struct Scorer {
    bearings: Dense,
    /// Absent where nothing reads D̂.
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

    /// How much of h applies in D̂. At full strength, D̂ gives an unsure node its neighbours'
    /// partners, and its cells no longer read as probabilities.
    pub fn mix_strength(&self) -> Option<Result<Tensor>> {
        self.mix_strength.as_ref().map(candle_nn::ops::sigmoid)
    }

    /// An embedding of where each head's anchors lie from a node: `[2, batch, n, width]`.
    pub fn bearings(&self, layout: &Layout, gate: &Gate) -> Result<Tensor> {
        let (sides, batch, n, _) = layout.shape.dims4()?;
        let places = layout.shape.unsqueeze(2)?.expand((sides, batch, HEADS, n, 2))?;
        self.bearings.forward(&(gate.hear(&places)? - places)?.transpose(2, 3)?.flatten_from(3)?)
    }

    /// S, `[batch, n, n]`, from embeddings `x: [2, batch, n, width]` and their `affinity`.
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
        let [first, second] =
            sides(&self.node.forward(&Tensor::cat(&[x, &evidence.of_nodes()?], 3)?)?)?;

        let (batch, n, _) = affinity.dims3()?;
        let on_cpu = x.device().is_cpu();
        let rows_at_once = (if on_cpu { CPU_BLOCK } else { GPU_BLOCK } / (batch * n)).max(1);
        let block = |&start: &usize| {
            let count = rows_at_once.min(n - start);
            let cells = self
                .cell
                .forward(&evidence.of_cells(start, count)?)?
                .reshape((batch, count, n, HIDDEN))?;
            self.score
                .forward(&add_rows_and_columns(&cells, &first.narrow(1, start, count)?, &second)?)?
                .squeeze(3)
        };
        let starts: Vec<usize> = (0..n).step_by(rows_at_once).collect();
        let blocks = each(x.device(), &starts, block);
        ((Tensor::cat(&blocks?, 1)? * 8.0)? + &layout.appearance * 10.0)? + affinity * 3.0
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
        let (sides, batch, n, _) = assignment.mass.dims4()?;
        let everywhere = |x: &Tensor| x.broadcast_as((sides, batch, n, x.dim(2)?))?.contiguous();
        let allow_unmatched = f64::from(layout.batch.marginals.allow_unmatched);
        let features = [
            self.fits.node_features()?,
            everywhere(&self.directions.summary)?,
            (&assignment.normalised_entropy * 2.0)?,
            assignment.mass.clone(),
            assignment
                .mass
                .sum_keepdim(2)?
                .div(&layout.batch.real.sum_keepdim(2)?)?
                .affine(4.0, -3.0)?
                .broadcast_as(assignment.mass.shape())?
                .contiguous()?,
            everywhere(&layout.batch.per_pair(|n1, n2| 4.0 * (1.0 - n1 / n2))?)?,
            layout.crowding.affine(1.0 / 3.0, 1.0)?,
            (&layout.best_appearance * 4.0)?,
            everywhere(&layout.batch.per_pair(|_, n2| (n2.clamp(2.0, 100.0) / 10.0).ln())?)?,
            everywhere(&layout.batch.per_pair(|_, _| allow_unmatched)?)?,
        ];
        Tensor::cat(&features, 3)
    }

    /// `[batch × count × n, CELL_FEATURES]`, for `count` rows from `start`.
    fn of_cells(&self, start: usize, count: usize) -> Result<Tensor> {
        let layout = self.layout;
        let rows = |x: &Tensor| x.narrow(1, start, count);
        let apart = |points: &Tensor| {
            ln(&squared_distances(&rows(&points.get(0)?)?, &points.get(1)?)?, 0.01)? * 0.5
        };
        let (appearance, so_far) = (rows(&layout.appearance)?, rows(&self.assignment.matrix)?);
        let [first_best, second_best] = sides(&layout.best_appearance)?;
        let behind_best = (&appearance * 2.0)?
            .broadcast_sub(&rows(&first_best)?)?
            .broadcast_sub(&second_best.t()?)?;
        let single = [
            (appearance * 4.0)?,
            (behind_best * 3.0)?,
            (rows(self.affinity)? * 2.0)?,
            (&so_far * 2.0)?,
            ln(&so_far, 1e-4)?.affine(0.25, 1.0)?,
            apart(&layout.shape)?,
            apart(&layout.in_crop)?,
        ];
        let [misses, closeness] = self.fits.cell_features(layout, start, count)?;
        let features = [
            misses,
            closeness,
            self.directions.cell_features(start, count)?,
            Tensor::stack(&single, 0)?,
        ];
        Tensor::cat(&features, 0)?.flatten_from(1)?.t()
    }
}
