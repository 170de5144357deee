//! EDSGM: a backbone that describes each keypoint, and a head that matches the two graphs.
//!
//! In the head, a tensor's leading dimension of 2 holds a pair's first graph and its second. Both
//! graphs are padded to one node count, `n`. Equation numbers are the paper's.

mod affinity;
mod backbone;
mod batch;
mod config;
mod cross;
mod entropy;
mod gate;
mod geometry;
mod head;
mod intra;
mod layers;
mod locator;
mod reference;

pub use backbone::{Backbone, BackboneKind, bilinear_corners};
pub use batch::{AttributedGraph, PairBatch};
pub use config::{
    CONFIDENCE_TERMS, Calibration, ConfidenceWeights, GateKind, HeadConfig, ModelConfig,
};
pub use head::{Head, Prediction, Training};
pub use locator::{Locator, SHARPNESS};
pub use reference::Reference;

/// A model, ready to run.
pub struct Model {
    pub config: ModelConfig,
    pub backbone: Backbone,
    /// On the CPU, wherever the backbone is. For an ordinary pair, launching the head's many small
    /// operations on a GPU would take longer than computing them.
    pub head: Head,
    /// A copy of the head on the backbone's GPU, for pairs with many keypoints.
    pub gpu_head: Option<Head>,
}

impl Model {
    /// The furthest device that a backward pass reaches: the backbone's if that is being tuned.
    #[cfg(feature = "cli")]
    pub fn gradient_device(&self) -> &candle_core::Device {
        if self.backbone.is_tuning() { self.backbone.device() } else { &candle_core::Device::Cpu }
    }
}
