//! What stays the same through the rounds: where the nodes are, and how alike they look.

use candle_core::{D, Result, Tensor};

use super::ANCHORS;
use crate::model::PairBatch;
use crate::model::affinity::similarity;
use crate::model::batch::sides;
use crate::ops::{ln, matmul, unit_length};

/// About the cosine of a pair that is as likely right as wrong.
const NEUTRAL_COSINE: f64 = 0.45;
/// The reach of the local fits, in units of the graph's spread.
const REACHES: [f64; 2] = [0.6, 0.25];
/// The global affine fit, the local ones, and the homography.
pub const FITS: usize = REACHES.len() + 2;

pub struct Layout<'a> {
    pub batch: &'a PairBatch<'a>,
    /// `[2, batch, n, channels]`, of unit length.
    pub features: Tensor,
    /// The features' cosine, less the neutral one: `[batch, n, n]`.
    pub appearance: Tensor,
    /// Each node's best appearance score, `[2, batch, n, 1]`.
    pub best_appearance: Tensor,
    /// `[2, batch, n, 2]`, centred and of unit spread.
    pub shape: Tensor,
    /// `[2, batch, n, 2]`, from -1 to 1.
    pub in_crop: Tensor,
    /// For each affine fit, how much node j counts in node i's: `[2, batch, n, n]`. The first is one for
    /// every other node, and none counts a node in its own fit.
    pub influence: Vec<Tensor>,
    /// The log of the squared distance to the nearest other node, `[2, batch, n, 1]`.
    pub crowding: Tensor,
    /// From each node to each anchor: the direction's x and y and the distance, each
    /// `[2, batch, n, anchors]`.
    pub to_anchors: [Tensor; 3],
    /// The x and y of the direction from each node of the second graph to each other, `[batch, n, n]`.
    pub second_directions: [Tensor; 2],
}

impl<'a> Layout<'a> {
    pub fn new(batch: &'a PairBatch<'a>) -> Result<Self> {
        let (n, features) = (batch.n, unit_length(&batch.features)?);
        let appearance = (similarity(&features)? - NEUTRAL_COSINE)?;
        let [real_rows, real_columns] = sides(&batch.real)?;
        let best = |scores: Tensor, real: Tensor| {
            scores.broadcast_add(&real.affine(4.0, -4.0)?.t()?)?.max_keepdim(2)
        };
        let best_appearance = Tensor::stack(
            &[best(appearance.clone(), real_columns)?, best(appearance.t()?, real_rows)?],
            0,
        )?;

        let shape = batch.points(|graph| &graph.shape)?;
        let others = batch.per_graph([n, n], |graph, out| {
            for (node, row) in out.chunks_exact_mut(n).enumerate() {
                row[..graph.node_count()].fill(1.0);
                row[node] = 0.0;
            }
        })?;
        let distances = squared_distances(&shape, &shape)?;
        let mut influence = vec![others.clone()];
        for reach in REACHES {
            let falloff = distances.affine(reach.powi(-2), 1.0)?;
            influence.push((&others / (falloff.sqr()? * falloff)?)?);
        }
        let nearest = (distances + others.affine(-4.0, 4.0)?)?.min_keepdim(3)?.minimum(4.0)?;
        let [x, y, _] = offsets(&shape.get(1)?, n)?;
        Ok(Self {
            batch,
            features,
            appearance,
            best_appearance,
            in_crop: batch.points(|graph| &graph.in_crop)?.affine(2.0, -1.0)?,
            influence,
            crowding: ln(&nearest, 1e-4)?,
            to_anchors: offsets(&shape, ANCHORS.min(n))?,
            second_directions: [x, y],
            shape,
        })
    }
}

/// From each of `points` to each of the first `count`: a direction that fades out between close
/// points, and about their distance.
fn offsets(points: &Tensor, count: usize) -> Result<[Tensor; 3]> {
    let along = |axis| {
        let values = points.narrow(D::Minus1, axis, 1)?.contiguous()?;
        values.narrow(D::Minus2, 0, count)?.t()?.broadcast_sub(&values)
    };
    let (x, y) = (along(0)?, along(1)?);
    let distance = ((x.sqr()? + y.sqr()?)? + 0.0025)?.sqrt()?;
    Ok([(x / &distance)?, (y / &distance)?, distance])
}

/// `[.., a, 2]` and `[.., b, 2]` to `[.., a, b]`, as one product: `|p|² − 2 p·q + |q|²`.
pub fn squared_distances(from: &Tensor, to: &Tensor) -> Result<Tensor> {
    let square = |points: &Tensor| points.sqr()?.sum_keepdim(D::Minus1);
    let (from_square, to_square) = (square(from)?, square(to)?);
    let left = Tensor::cat(&[from_square.ones_like()?, from_square, (from * -2.0)?], D::Minus1)?;
    let right = Tensor::cat(&[&to_square, &to_square.ones_like()?, to], D::Minus1)?;
    matmul(&left, &right.t()?)?.relu()
}
