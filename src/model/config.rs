//! A model's settings: the contents of `config.json`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::BackboneKind;
use super::geometry::HEADS;

/// Defaults are part of the file format: changing one changes models that are already saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    /// What responses call the model.
    pub name: String,
    pub backbone: BackboneKind,
    /// The side of the square to which a crop is resized.
    pub image_size: u32,
    pub head: HeadConfig,
    pub calibration: Calibration,
    /// The logistic regression that gives a labelled keypoint its confidence. `edsgm-train calibrate`
    /// fits it.
    pub label_confidence: ConfidenceWeights,
}

/// The number of terms in labelling's confidence.
pub const CONFIDENCE_TERMS: usize = 15;
pub type ConfidenceWeights = [f32; CONFIDENCE_TERMS];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeadConfig {
    /// The length of a node's embedding.
    pub width: usize,
    /// Passes through Algorithm 1.
    pub rounds: usize,
    /// Whether messages and scores see where the keypoints are. Off is the paper's model.
    pub geometry: bool,
    /// The intra-graph embedding (EIE).
    pub intra: bool,
    /// The cross-graph embedding (ECE).
    pub cross: bool,
    /// Whether the result, and so the loss, is D̂ and not D (EPloss).
    pub mix_result: bool,
    pub gate: GateKind,
    /// τ of eq. 4.
    pub tau: f64,
    /// How many times eq. 5 normalises the rows and then the columns.
    pub sinkhorn_steps: usize,
    /// Whether to learn descriptors for transfer. Without them, transfer uses the backbone's own.
    pub locator: bool,
}

/// `f_norm` of eq. 3, which the paper leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateKind {
    /// The entropy as a share of the greatest possible.
    Ratio,
    /// The logistic function of the entropy.
    Sigmoid,
    /// Always one half: the gate ignores entropy.
    Constant,
}

/// Temperatures for the last round's scores, which make confidences match how often they are right.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Calibration {
    pub all_matched: f64,
    pub allow_unmatched: f64,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            name: "edsgm-custom".to_owned(),
            backbone: BackboneKind::Dinov2Small,
            image_size: 224,
            head: HeadConfig::default(),
            calibration: Calibration::default(),
            // Fitted to DINOv2-small with a locator, for a model that has not been calibrated.
            label_confidence: [
                0.83, 1.08, -0.28, 0.63, 0.85, 1.5, 0.02, -1.02, -0.33, -0.52, 2.13, 1.09, 0.58,
                -0.02, 0.45,
            ],
        }
    }
}

impl Default for HeadConfig {
    fn default() -> Self {
        Self {
            width: 128,
            rounds: 3,
            geometry: true,
            intra: true,
            cross: true,
            mix_result: true,
            gate: GateKind::Ratio,
            tau: 0.05,
            sinkhorn_steps: 10,
            locator: false,
        }
    }
}

impl Default for Calibration {
    fn default() -> Self {
        Self { all_matched: 1.0, allow_unmatched: 1.0 }
    }
}

impl ModelConfig {
    pub fn validate(&self) -> Result<()> {
        let (head, stride, size) = (&self.head, self.backbone.stride(), self.image_size);
        ensure!(
            (stride..=1024).contains(&size) && size % stride == 0,
            "`image_size` is {size}; it must be a multiple of {stride}, at most 1024"
        );
        ensure!(
            (1..=8192).contains(&head.width) && head.width % HEADS == 0,
            "`head.width` must be a multiple of {HEADS}, at most 8192"
        );
        ensure!((1..=16).contains(&head.rounds), "`head.rounds` must be from 1 to 16");
        ensure!(
            (1..=100).contains(&head.sinkhorn_steps),
            "`head.sinkhorn_steps` must be from 1 to 100"
        );
        let temperatures =
            [head.tau, self.calibration.all_matched, self.calibration.allow_unmatched];
        ensure!(
            temperatures.iter().all(|t| (1e-4..=1e4).contains(t)),
            "`head.tau` and the `calibration` values must be from 0.0001 to 10000"
        );
        Ok(())
    }

    /// The cells a side of the backbone's coarsest feature map.
    pub fn grid_side(&self) -> usize {
        (self.image_size / self.backbone.stride()) as usize
    }

    /// Whether the head can learn that a point has no partner. The paper's head cannot.
    pub fn learns_unmatched(&self) -> bool {
        self.head.geometry
    }
}
