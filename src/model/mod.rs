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

pub use backbone::{Backbone, BackboneKind, bilinear_corners};
pub use batch::{AttributedGraph, PairBatch};
pub use config::{
    CONFIDENCE_TERMS, Calibration, ConfidenceWeights, GateKind, HeadConfig, ModelConfig,
};
pub use head::{Head, Prediction, Training};
pub use locator::{Locator, SHARPNESS};

/// A model, ready to run on one device.
pub struct Model {
    pub config: ModelConfig,
    pub backbone: Backbone,
    pub head: Head,
    /// On a GPU's fast path, a copy of the head on the CPU. It takes small pairs, for which launching
    /// the head's many operations on the GPU would take longer than computing them.
    pub small_head: Option<Head>,
}
