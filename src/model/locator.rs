//! Descriptors for finding a keypoint anywhere on a photo. The head learns to tell given keypoints
//! from each other. The locator learns to tell a keypoint from the positions around it.

use candle_core::{D, Result, Tensor};
use candle_nn::VarBuilder;

use super::layers::{Mlp, dense, scale_and_drop_out};
use crate::ops::{Activation, Dense, Elementwise, unit_length};

/// Turns the dot product of two descriptors into a logit.
pub const SHARPNESS: f64 = 25.0;
pub const WIDTH: usize = 128;
/// The share of two descriptors' dot product that comes from the backbone's unchanged features. It
/// keeps descriptors useful on unfamiliar objects.
const RAW_SHARE: f64 = 0.4;

pub struct Locator {
    linear: Dense,
    mlp: Mlp,
}

impl Locator {
    pub fn new(channels: usize, vb: &VarBuilder) -> Result<Self> {
        Ok(Self {
            linear: dense([channels, WIDTH], Activation::None, 1.0, &vb.pp("linear"))?,
            mlp: Mlp::new([channels, 2 * WIDTH, WIDTH], 1.0, &vb.pp("mlp"))?,
        })
    }

    /// `[points, channels] → [points, channels + WIDTH]`, of unit length.
    pub fn forward(&self, features: &Tensor, dropout_mask: Option<&Tensor>) -> Result<Tensor> {
        let raw = unit_length(features)?;
        let x = scale_and_drop_out(&raw, dropout_mask)?;
        let learned = unit_length(&self.linear.forward(&x)?.plus(&self.mlp.forward(&x)?)?)?;
        Tensor::cat(&[(raw * RAW_SHARE.sqrt())?, (learned * (1.0 - RAW_SHARE).sqrt())?], D::Minus1)
    }
}
