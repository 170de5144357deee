//! Pairs of graphs of different sizes, padded into one batch.

use candle_core::{Device, Result, Tensor, bail};

use crate::ops::{Marginals, matmul};
use crate::scene::{Graph, Point};

/// One photo's graph, with a feature vector on each node: `[nodes, channels]`.
#[derive(Clone, Copy)]
pub struct AttributedGraph<'a> {
    pub graph: &'a Graph,
    pub features: &'a Tensor,
}

pub struct PairBatch<'a> {
    /// Every pair's first graph, then every pair's second.
    graphs: Vec<&'a Graph>,
    /// `[2, batch, n, channels]`.
    pub(super) features: Tensor,
    /// `[2, batch, n, 1]`: one for a node, zero for padding.
    pub(super) node_mask: Tensor,
    pub(super) marginals: Marginals,
    /// The padded node count.
    pub n: usize,
}

impl<'a> PairBatch<'a> {
    /// In each pair, the first graph has no more nodes than the second.
    pub fn new(pairs: &[[AttributedGraph<'a>; 2]], allow_unmatched: bool) -> Result<Self> {
        Self::on(&Device::Cpu, pairs, allow_unmatched)
    }

    /// [`Self::new`] for a head that is on `device`.
    pub fn on(
        device: &Device,
        pairs: &[[AttributedGraph<'a>; 2]],
        allow_unmatched: bool,
    ) -> Result<Self> {
        let counts: Vec<_> =
            pairs.iter().map(|pair| pair.map(|member| member.graph.node_count())).collect();
        let Some(n) = counts.iter().map(|counts| counts[1]).max() else {
            bail!("a batch needs a pair")
        };
        if counts.iter().any(|&[n1, n2]| n1 == 0 || n1 > n2) {
            bail!("each pair's first graph must have from one node to as many as its second");
        }
        let firsts = pairs.iter().map(|[first, _]| first);
        let seconds = pairs.iter().map(|[_, second]| second);
        let graphs = Vec::from_iter(firsts.chain(seconds));
        let any_features = graphs[0].features;

        // All features go into one table, whose row 0 is zero and is picked for the padding.
        let mut table = vec![any_features.narrow(0, 0, 1)?.zeros_like()?];
        let mut rows = Vec::with_capacity(graphs.len() * n);
        let mut next_row = 1;
        for AttributedGraph { graph, features } in &graphs {
            let count = graph.node_count() as u32;
            rows.extend((0..n as u32).map(|node| if node < count { next_row + node } else { 0 }));
            table.push(Tensor::clone(features));
            next_row += count;
        }
        let rows = Tensor::new(rows, device)?;
        let shape = (2, pairs.len(), n, ());
        Ok(Self {
            graphs: graphs.iter().map(|attributed| attributed.graph).collect(),
            features: Tensor::cat(&table, 0)?
                .to_device(device)?
                .index_select(&rows, 0)?
                .reshape(shape)?,
            node_mask: rows.gt(0u32)?.to_dtype(any_features.dtype())?.reshape(shape)?,
            marginals: Marginals { counts, allow_unmatched },
            n,
        })
    }

    /// The shape of the padded features.
    pub fn feature_shape(&self) -> &candle_core::Shape {
        self.features.shape()
    }

    /// `[2, batch, rows, columns]`, from a function that fills each graph's zeroed matrix.
    pub(super) fn per_graph(
        &self,
        [rows, columns]: [usize; 2],
        fill: impl Fn(&Graph, &mut [f32]),
    ) -> Result<Tensor> {
        let mut values = vec![0.0; self.graphs.len() * rows * columns];
        for (graph, out) in self.graphs.iter().zip(values.chunks_exact_mut(rows * columns)) {
            fill(graph, out);
        }
        Tensor::from_vec(values, (2, (), rows, columns), self.features.device())?
            .to_dtype(self.features.dtype())
    }

    /// The points that `of` picks from each graph, `[2, batch, n, 2]`.
    pub(super) fn points(&self, of: fn(&Graph) -> &[Point]) -> Result<Tensor> {
        self.per_graph([self.n, 2], |graph, out| {
            out[..2 * graph.node_count()].copy_from_slice(of(graph).as_flattened())
        })
    }

    /// `[batch, 1, 1]`, from each pair's node counts.
    pub(super) fn per_pair(&self, value: impl Fn(f64, f64) -> f64) -> Result<Tensor> {
        let values = self.marginals.counts.iter().map(|&[n1, n2]| value(n1 as f64, n2 as f64));
        Tensor::from_vec(values.collect(), ((), 1, 1), self.features.device())?
            .to_dtype(self.features.dtype())
    }
}

/// `[2, ..] → [..]`: the first graphs' part of a tensor, and the second graphs'.
pub(super) fn split_pair(x: &Tensor) -> Result<[Tensor; 2]> {
    Ok([x.get(0)?, x.get(1)?])
}

/// `[M X₂, Mᵀ X₁]`: for each node, the other graph's values weighted by `matrix: [batch, n, n]`.
/// Both `x` and the result are `[2, batch, n, channels]`.
pub(super) fn from_other_graph(x: &Tensor, matrix: &Tensor) -> Result<Tensor> {
    let [first, second] = split_pair(x)?;
    Tensor::stack(&[matmul(matrix, &second)?, matmul(&matrix.t()?, &first)?], 0)
}
