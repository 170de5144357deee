//! The library's settings as flags. Doc comments here are the text of `--help`.

use std::path::PathBuf;

use crate::matching::{MatchOptions, SetLimits};
use crate::scene::Limits;
use crate::store::{DeviceChoice, Precision, Runtime};

#[derive(Clone, Debug, clap::Args)]
pub struct RuntimeFlags {
    /// Where to run: auto, cpu, cuda or cuda:N. `cuda` never falls back to the CPU.
    #[arg(long, env = "EDSGM_DEVICE", default_value = "auto")]
    device: DeviceChoice,
    /// The backbone's arithmetic: auto (int8 on the CPU; f16 on a GPU, or f32 if that fails its
    /// check), f32 (the reference) or f16.
    #[arg(long, env = "EDSGM_PRECISION", default_value = "auto")]
    precision: Precision,
    /// A copy of the backbone's model.safetensors, to use in place of the Hugging Face cache.
    #[arg(long, env = "EDSGM_BACKBONE_FILE", value_name = "FILE")]
    backbone_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::Args, serde::Serialize)]
pub struct LimitFlags {
    /// The most megapixels in a photo.
    #[arg(long, env = "EDSGM_MAX_MEGAPIXELS", default_value_t = Limits::default().max_megapixels)]
    max_megapixels: u32,
    /// The most keypoints on a photo.
    #[arg(long, env = "EDSGM_MAX_KEYPOINTS", default_value_t = Limits::default().max_keypoints)]
    max_keypoints: usize,
}

#[derive(Clone, Copy, Debug, clap::Args, serde::Serialize)]
pub struct SetLimitFlags {
    /// The most photos in a set.
    #[arg(long, env = "EDSGM_MAX_SET_IMAGES", default_value_t = SetLimits::default().max_set_images, value_name = "PHOTOS")]
    max_set_images: usize,
    /// The most keypoints on all of a set's photos together.
    #[arg(long, env = "EDSGM_MAX_SET_KEYPOINTS", default_value_t = SetLimits::default().max_set_keypoints, value_name = "KEYPOINTS")]
    max_set_keypoints: usize,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct MatchFlags {
    /// Leave out points that have no counterpart, in place of matching as many as possible.
    #[arg(long)]
    allow_unmatched: bool,
    /// Add the soft matching matrix: a row for each source point, a column for each target point.
    #[arg(long)]
    return_matrix: bool,
}

impl RuntimeFlags {
    pub fn runtime(&self) -> Runtime {
        let Self { device, precision, backbone_file } = self.clone();
        Runtime { device, precision, backbone_file }
    }
}

impl LimitFlags {
    pub fn limits(self) -> Limits {
        Limits { max_megapixels: self.max_megapixels, max_keypoints: self.max_keypoints }
    }
}

impl SetLimitFlags {
    pub fn limits(self) -> SetLimits {
        SetLimits { max_set_images: self.max_set_images, max_set_keypoints: self.max_set_keypoints }
    }
}

impl MatchFlags {
    pub fn options(self) -> MatchOptions {
        MatchOptions { allow_unmatched: self.allow_unmatched, return_matrix: self.return_matrix }
    }
}
