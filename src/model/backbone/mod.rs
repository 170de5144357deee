//! Pretrained networks that give each keypoint a feature vector (step 1).

mod dinov2;
mod sampling;
mod vgg16;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use image::RgbImage;
use serde::{Deserialize, Serialize};

use self::dinov2::Dinov2;
use self::vgg16::Vgg16;
use crate::ops::{Arithmetic, Elementwise, Feeder, Int8Kernel, each};
use crate::scene::{Point, Scene};

/// ImageNet's channel statistics, on which both networks were trained.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The most elements in a tensor on a GPU. It bounds memory, and keeps well within the 32-bit indices
/// of candle's kernels, which would wrap silently.
const GPU_ELEMENTS: usize = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackboneKind {
    Dinov2Small,
    Vgg16,
}

impl BackboneKind {
    /// The length of a keypoint's feature vector.
    pub fn channels(self) -> usize {
        match self {
            Self::Dinov2Small => dinov2::WIDTH,
            Self::Vgg16 => vgg16::CHANNELS,
        }
    }

    /// The coarsest map's cell in pixels. A crop's side is a multiple of it.
    pub fn stride(self) -> u32 {
        match self {
            Self::Dinov2Small => dinov2::PATCH as u32,
            Self::Vgg16 => 16,
        }
    }

    /// The elements in one photo's largest tensor, in the plain forms.
    fn largest_tensor(self, side: usize) -> usize {
        let tokens = 1 + (side / dinov2::PATCH).pow(2);
        match self {
            Self::Dinov2Small => tokens * (dinov2::HEADS * tokens).max(4 * dinov2::WIDTH),
            Self::Vgg16 => side * side * 9 * vgg16::LAYERS[0].1,
        }
    }

    /// The number of layers that can be fine-tuned.
    pub fn layers(self) -> usize {
        match self {
            Self::Dinov2Small => dinov2::BLOCKS + 1,
            Self::Vgg16 => vgg16::LAYERS.len(),
        }
    }
}

trait Network: Send + Sync {
    /// From `pixels: [batch, side, side, 3]`, normalised, to the maps that do not depend on the points.
    fn trunk(&self, pixels: &Tensor) -> Result<Vec<Tensor>>;

    /// From those maps and each photo's points in 0..1, to `[batch, most points, channels]`.
    fn read(&self, maps: &[Tensor], points: &[&[Point]]) -> Result<Tensor>;

    /// Builds the layers from `first` on anew, in f32.
    fn reload_from(&mut self, first: usize, vb: &VarBuilder) -> Result<()>;
}

pub struct Backbone {
    kind: BackboneKind,
    network: Box<dyn Network>,
    device: Device,
    arithmetic: Arithmetic,
    /// What each byte of a line of pixels is multiplied by, and what is then taken from it.
    normalisation: [Tensor; 2],
    feeder: Feeder,
    tuning: bool,
}

impl Backbone {
    /// For crops of `side` pixels, from weights named as in the published checkpoint.
    pub fn new(
        kind: BackboneKind,
        side: u32,
        vb: &VarBuilder,
        arithmetic: Arithmetic,
    ) -> Result<Self> {
        let network: Box<dyn Network> = match kind {
            BackboneKind::Dinov2Small => Box::new(Dinov2::new(side as usize, vb, &arithmetic)?),
            BackboneKind::Vgg16 => Box::new(Vgg16::new(vb, &arithmetic)?),
        };
        let (device, line) = (vb.device(), 3 * side as usize);
        let per_line =
            |value: fn(usize) -> f32| Tensor::from_iter((0..line).map(|i| value(i % 3)), device);
        let normalisation =
            [per_line(|c| 1.0 / (255.0 * DEVIATION[c]))?, per_line(|c| MEAN[c] / DEVIATION[c])?];
        let feeder = Feeder::Plain(device.clone());
        let mut backbone = Self {
            kind,
            network,
            device: device.clone(),
            arithmetic,
            normalisation,
            feeder,
            tuning: false,
        };
        backbone.feeder =
            Feeder::new(device, &backbone.arithmetic, line * side as usize, &|photos| {
                backbone.trunk(photos)
            })?;
        Ok(backbone)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn int8_kernel(&self) -> Option<Int8Kernel> {
        self.arithmetic.int8_kernel()
    }

    /// `int8`, `f16` or `f32`.
    pub fn precision(&self) -> &'static str {
        self.arithmetic.name()
    }

    /// Builds the last `layers` layers anew from `vb`, so that gradients reach its weights. Layers
    /// hold rearranged copies of their weights, so a trainer calls this after every update.
    pub fn reload_last(&mut self, layers: usize, vb: &VarBuilder) -> Result<()> {
        if self.arithmetic.dtype() == DType::F16 {
            candle_core::bail!("a backbone cannot be fine-tuned in f16; use another precision");
        }
        self.tuning = true;
        self.network.reload_from(self.kind.layers().saturating_sub(layers), vb)
    }

    /// Whether features keep the activations behind them, for a backward pass.
    pub fn is_tuning(&self) -> bool {
        self.tuning
    }

    /// `[nodes, channels]` for each scene, in its graph's order.
    pub fn features(&self, scenes: &[&Scene]) -> Result<Vec<Tensor>> {
        self.features_at(&Vec::from_iter(
            scenes.iter().map(|scene| (&scene.pixels, &scene.graph.in_crop[..])),
        ))
    }

    /// `[points, channels]` for each crop, whose points are from 0 to 1.
    pub fn features_at(&self, crops: &[(&RgbImage, &[Point])]) -> Result<Vec<Tensor>> {
        // One photo's activations fit a core's cache; a batch's do not.
        let at_once = match crops.first() {
            Some((pixels, _)) if !self.device.is_cpu() => {
                GPU_ELEMENTS / self.kind.largest_tensor(pixels.width() as usize)
            }
            _ => 1,
        };
        let parts = Vec::from_iter(crops.chunks(at_once.max(1)));
        Ok(each(&self.device, &parts, |crops| self.forward(crops))?.concat())
    }

    fn forward(&self, crops: &[(&RgbImage, &[Point])]) -> Result<Vec<Tensor>> {
        let (photos, points): (Vec<_>, Vec<_>) =
            crops.iter().map(|&(pixels, points)| (&pixels.as_raw()[..], points)).unzip();
        let features =
            self.network.read(&self.feeder.run(&photos, &|photos| self.trunk(photos))?, &points)?;
        points
            .iter()
            .enumerate()
            .map(|(photo, points)| features.get(photo)?.narrow(0, 0, points.len()))
            .collect()
    }

    fn trunk(&self, photos: &Tensor) -> Result<Vec<Tensor>> {
        let [scale, shift] = &self.normalisation;
        let (count, side) = (photos.dim(0)?, scale.dim(0)? / 3);
        let pixels = photos
            .reshape((count, side, 3 * side))?
            .to_dtype(DType::F32)?
            .times(scale)?
            .minus(shift)?;
        self.network
            .trunk(&pixels.to_dtype(self.arithmetic.dtype())?.reshape((count, side, side, 3))?)
    }
}
