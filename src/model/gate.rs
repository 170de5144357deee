//! The entropy gate (eq. 3). A node with high entropy takes more from its neighbours' messages, and
//! a neighbour with low entropy weighs more in them.

use candle_core::{D, Result, Tensor};

use super::PairBatch;
use crate::ops::{Elementwise, matmul};

/// Edge weights, `[2, batch, heads, n, senders]`, zero where there is no edge. The senders are a
/// graph's first nodes. Each head carries its own share of a message's channels.
pub struct Edges(pub Tensor);

impl Edges {
    /// The paper's graph: one head, every node a sender, and every Delaunay edge at weight one.
    pub fn delaunay(batch: &PairBatch) -> Result<Self> {
        let adjacency = batch.per_graph([batch.n, batch.n], |graph, out| {
            let adjacency = graph.adjacency();
            let rows = adjacency.chunks_exact(graph.node_count());
            for (out, row) in out.chunks_exact_mut(batch.n).zip(rows) {
                for (out, &joined) in out.iter_mut().zip(row) {
                    *out = f32::from(joined);
                }
            }
        })?;
        Ok(Self(adjacency.unsqueeze(2)?))
    }
}

pub struct Gate {
    /// The paper's h: the share of a node's update that comes from its neighbours, `[2, batch, n, 1]`.
    neighbour_share: Tensor,
    /// The paper's α, shaped as the edges. Each node's weights sum to one.
    attention: Tensor,
}

impl Gate {
    pub fn new(h: &Tensor, Edges(edges): &Edges, batch: &PairBatch) -> Result<Self> {
        let senders = edges.dim(D::Minus1)?;
        let sender_weights = h.narrow(2, 0, senders)?.affine(-1.0, 1.0)?.exponential()?;
        let weights = edges.times(&sender_weights.t()?.unsqueeze(2)?)?;
        let totals = (weights.sum_keepdim(D::Minus1)? + 1e-9)?;
        let has_neighbours =
            batch.per_graph([1, 1], |graph, out| out[0] = f32::from(graph.node_count() > 1))?;
        Ok(Self {
            neighbour_share: h.times(&batch.node_mask)?.times(&has_neighbours)?,
            attention: weights.times(&totals.reciprocal()?)?,
        })
    }

    /// `Σⱼ αᵢⱼ xⱼ` for each head, from `[2, batch, heads, n, channels]` to the same shape.
    pub fn aggregate(&self, x: &Tensor) -> Result<Tensor> {
        let senders = self.attention.dim(D::Minus1)?;
        matmul(&self.attention, &x.narrow(3, 0, senders)?)
    }

    /// `mix(x)ᵢ = hᵢ Σⱼ αᵢⱼ xⱼ + (1 − hᵢ) xᵢ`, on `[2, batch, n, channels]`.
    pub fn mix(&self, x: &Tensor) -> Result<Tensor> {
        let (_, batch, n, _) = x.dims4()?;
        let heads = self.attention.dim(2)?;
        let by_head = x.reshape((2, batch, n, heads, ()))?.transpose(2, 3)?;
        let aggregated = self.aggregate(&by_head)?.transpose(2, 3)?.reshape(x.shape())?;
        interpolate(x, &aggregated, &self.neighbour_share)
    }

    /// The paper's D̂: [`Self::mix`] on the rows of `matrix: [batch, n, n]`, with the first graph's
    /// first head, and with h multiplied by `strength`.
    pub fn mix_rows(&self, matrix: &Tensor, strength: Option<&Tensor>) -> Result<Tensor> {
        let attention = self.attention.get(0)?.get_on_dim(1, 0)?;
        let aggregated = matmul(&attention, &matrix.narrow(1, 0, attention.dim(2)?)?)?;
        let mut share = self.neighbour_share.get(0)?;
        if let Some(strength) = strength {
            share = share.times(strength)?;
        }
        interpolate(matrix, &aggregated, &share)
    }
}

fn interpolate(from: &Tensor, to: &Tensor, share: &Tensor) -> Result<Tensor> {
    from.plus(&to.minus(from)?.times(share)?)
}
