//! The nodes' first embeddings, and edge weights that are learned from the offsets between keypoints.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::layout::Offsets;
use super::{HEADS, Layout};
use crate::model::gate::Edges;
use crate::model::layers::{Mlp, dense, scale_and_drop_out};
use crate::ops::{Activation, Dense, Elementwise, softmax};

pub struct Encoder {
    features: Dense,
    position: Mlp,
    edges: Mlp,
}

impl Encoder {
    pub fn new(channels: usize, width: usize, vb: &VarBuilder) -> Result<Self> {
        Ok(Self {
            features: dense([channels, width], Activation::None, 1.0, &vb.pp("features"))?,
            position: Mlp::new([4, 32, width], 1.0, &vb.pp("position"))?,
            edges: Mlp::new([3, 16, HEADS], 1.0, &vb.pp("edges"))?,
        })
    }

    /// Embeds each node's features and position: `[2, batch, n, width]`.
    pub fn nodes(&self, layout: &Layout, dropout_mask: Option<&Tensor>) -> Result<Tensor> {
        let features = scale_and_drop_out(&layout.features, dropout_mask)?;
        let position = Tensor::cat(&[&layout.shape, &layout.in_crop], 3)?;
        self.features.forward(&features)?.plus(&self.position.forward(&position)?)
    }

    /// For each head, a softmax over the anchors other than the node itself.
    pub fn edges(&self, layout: &Layout) -> Result<Edges> {
        let Offsets { x, y, distance } = &layout.to_anchors;
        let offsets = Tensor::stack(&[x, y, distance], 4)?;
        let logits = (self.edges.forward(&offsets)?.permute((0, 1, 4, 2, 3))? * 3.0)?;
        let is_edge = layout.other_nodes().narrow(3, 0, offsets.dim(3)?)?.unsqueeze(2)?;
        let weights = softmax(&logits.plus(&is_edge.affine(1e4, -1e4)?)?)?;
        Ok(Edges(weights.times(&is_edge)?))
    }
}
