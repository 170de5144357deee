//! EDSGM: a backbone that describes each keypoint, and a head that matches the two graphs.
//!
//! In the head, a tensor's leading `2` is the side. Both sides are padded to one node count, `n`.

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

pub use backbone::{Backbone, BackboneKind};
pub use batch::{AttributedGraph, PairBatch};
pub use config::{Calibration, GateKind, HeadConfig, ModelConfig};
pub use head::{Head, Prediction, Training};
pub use locator::{Locator, SHARPNESS};

/// A model, ready to run on one device.
pub struct Model {
    pub config: ModelConfig,
    pub backbone: Backbone,
    pub head: Head,
    /// On a GPU's fast path, the same head on the CPU. For small pairs, launching the head's many
    /// operations would take longer than computing them.
    pub small_head: Option<Head>,
}
