//! The entropy gate (eq. 3): unsure nodes listen, and sure nodes speak.

use candle_core::{D, Result, Tensor};

use super::PairBatch;
use crate::ops::matmul;

/// Who can hear whom: `[2, batch, heads, n, anchors]`, zero where there is no edge. The anchors
/// are a graph's first nodes, and each head carries its own share of a message's channels.
pub struct Edges(pub Tensor);

impl Edges {
    /// The paper's graph: one head, and every Delaunay edge at weight one.
    pub fn delaunay(batch: &PairBatch) -> Result<Self> {
        let adjacency = batch.per_graph([batch.n, batch.n], |graph, out| {
            for (out, row) in out
                .chunks_exact_mut(batch.n)
                .zip(graph.adjacency().chunks_exact(graph.node_count()))
            {
                for (out, &joined) in out.iter_mut().zip(row) {
                    *out = f32::from(joined);
                }
            }
        })?;
        Ok(Self(adjacency.unsqueeze(2)?))
    }
}

pub struct Gate {
    /// h, `[2, batch, n, 1]`.
    listening: Tensor,
    /// α, shaped as the edges.
    weights: Tensor,
}

impl Gate {
    pub fn new(h: &Tensor, edges: &Edges, batch: &PairBatch) -> Result<Self> {
        let loudness = h.narrow(2, 0, edges.0.dim(D::Minus1)?)?.affine(-1.0, 1.0)?.exp()?;
        let weights = edges.0.broadcast_mul(&loudness.t()?.unsqueeze(2)?)?;
        let totals = (weights.sum_keepdim(D::Minus1)? + 1e-9)?;
        // A lone node has nobody to listen to.
        let has_company =
            batch.per_graph([1, 1], |graph, out| out[0] = f32::from(graph.node_count() > 1))?;
        Ok(Self {
            listening: (h * &batch.real)?.broadcast_mul(&has_company)?,
            weights: weights.broadcast_mul(&totals.recip()?)?,
        })
    }

    /// `Σⱼ αᵢⱼ xⱼ` for each head, from `[2, batch, heads, n, channels]` to the same.
    pub fn hear(&self, x: &Tensor) -> Result<Tensor> {
        matmul(&self.weights, &x.narrow(3, 0, self.weights.dim(D::Minus1)?)?)
    }

    /// `mix(x)ᵢ = hᵢ Σⱼ αᵢⱼ xⱼ + (1 − hᵢ) xᵢ`, on `[2, batch, n, channels]`.
    pub fn mix(&self, x: &Tensor) -> Result<Tensor> {
        let (sides, batch, n, _) = x.dims4()?;
        let by_head = x.reshape((sides, batch, n, self.weights.dim(2)?, ()))?.transpose(2, 3)?;
        let heard = self.hear(&by_head)?.transpose(2, 3)?.reshape(x.shape())?;
        x + (heard - x)?.broadcast_mul(&self.listening)?
    }

    /// D̂: `mix` on the rows of `matrix: [batch, n, n]`, by the first head, with h times `strength`.
    pub fn mix_rows(&self, matrix: &Tensor, strength: Option<&Tensor>) -> Result<Tensor> {
        let weights = self.weights.get(0)?.get_on_dim(1, 0)?;
        let heard = matmul(&weights, &matrix.narrow(1, 0, weights.dim(2)?)?)?;
        let h = self.listening.get(0)?;
        let h = strength.map_or(Ok(h.clone()), |strength| h.broadcast_mul(strength))?;
        matrix + (heard - matrix)?.broadcast_mul(&h)?
    }
}
