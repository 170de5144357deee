//! The nodes' first embeddings, and edge weights learned from offsets.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::{HEADS, Layout};
use crate::model::gate::Edges;
use crate::model::layers::{Mlp, dense};
use crate::ops::{Activation, Dense, softmax};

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

    /// `[2, batch, n, width]`.
    pub fn nodes(&self, layout: &Layout, dropout_mask: Option<&Tensor>) -> Result<Tensor> {
        let features = (&layout.features * (layout.features.dim(3)? as f64).sqrt())?;
        let features = dropout_mask.map_or(Ok(features.clone()), |mask| features * mask)?;
        let position = Tensor::cat(&[&layout.shape, &layout.in_crop], 3)?;
        self.features.forward(&features)? + self.position.forward(&position)?
    }

    pub fn edges(&self, layout: &Layout) -> Result<Edges> {
        let offsets = Tensor::stack(&layout.to_anchors, 4)?;
        let logits = (self.edges.forward(&offsets)?.permute((0, 1, 4, 2, 3))? * 3.0)?;
        let audible = layout.influence[0].narrow(3, 0, offsets.dim(3)?)?.unsqueeze(2)?;
        let weights = softmax(&logits.broadcast_add(&audible.affine(1e4, -1e4)?)?)?;
        Ok(Edges(weights.broadcast_mul(&audible)?))
    }
}
