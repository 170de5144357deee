//! Pretrained networks that give each keypoint a feature vector (step 1).

mod dinov2;
mod sampling;
mod vgg16;

use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use image::RgbImage;
use serde::{Deserialize, Serialize};

use self::dinov2::Dinov2;
pub use self::sampling::bilinear_corners;
use self::vgg16::Vgg16;
use crate::ops::{Arithmetic, Elementwise, Feeder, Int8Kernel, each};
use crate::scene::{Point, Scene};

/// ImageNet's channel statistics, on which both networks were trained.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The most elements in a tensor on a GPU. It bounds memory, and keeps well within the 32-bit indices
/// of candle's kernels, which would wrap silently.
const GPU_ELEMENTS: usize = 1 << 28;

/// The pretrained network under a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackboneKind {
    /// `facebook/dinov2-small`.
    Dinov2Small,
    /// `facebook/dinov2-base`, which is four times as large.
    Dinov2Base,
    /// `timm/vgg16.tv_in1k`, as in the paper.
    Vgg16,
}

impl BackboneKind {
    fn dinov2_size(self) -> Option<dinov2::Size> {
        match self {
            Self::Dinov2Small => Some(dinov2::SMALL),
            Self::Dinov2Base => Some(dinov2::BASE),
            Self::Vgg16 => None,
        }
    }

    /// The length of a keypoint's feature vector.
    pub(crate) fn channels(self) -> usize {
        self.dinov2_size().map_or(vgg16::CHANNELS, |size| size.width)
    }

    /// The channels of a cell in [`Backbone::feature_maps`].
    pub(crate) fn map_channels(self) -> usize {
        self.dinov2_size().map_or(vgg16::CHANNELS, |size| dinov2::DEPTHS * size.width)
    }

    /// The coarsest map's cell in pixels. A crop's side is a multiple of it.
    pub(crate) fn stride(self) -> u32 {
        self.dinov2_size().map_or(16, |_| dinov2::PATCH as u32)
    }

    /// The elements in one photo's largest tensor. cuDNN does not store a convolution's patches.
    fn largest_tensor(self, side: usize, uses_cudnn: bool) -> usize {
        let tokens = 1 + (side / dinov2::PATCH).pow(2);
        let first_maps = side * side * vgg16::LAYERS[0].1;
        match self.dinov2_size() {
            Some(size) => tokens * (size.heads * tokens).max(4 * size.width),
            None if uses_cudnn => first_maps,
            None => 9 * first_maps,
        }
    }

    /// The number of layers that can be fine-tuned.
    pub(crate) fn layers(self) -> usize {
        self.dinov2_size().map_or(vgg16::LAYERS.len(), |size| size.blocks + 1)
    }
}

trait Network: Send + Sync {
    /// From `pixels: [batch, side, side, 3]`, normalised, to the maps that do not depend on the points.
    fn trunk(&self, pixels: &Tensor) -> Result<Vec<Tensor>>;

    /// Samples the feature maps at each photo's points, which are in 0..1, and gives
    /// `[batch, most points, channels]`.
    fn read(&self, maps: &[Tensor], points: &[&[Point]]) -> Result<Tensor>;

    /// From the feature maps to the features of all `grid × grid` cells, at one or more depths,
    /// each `[batch, cells, channels]` in f32. The last depth is the one that [`Self::read`] samples.
    fn read_grid(&self, maps: &[Tensor], grid: usize) -> Result<Vec<Tensor>>;

    /// Builds the layers from `first` on anew, in f32.
    fn reload_from(&mut self, first: usize, vb: &VarBuilder) -> Result<()>;
}

/// Any thread may use a backbone. Wherever it computes, it gives its features in the host's memory.
pub struct Backbone {
    kind: BackboneKind,
    network: Box<dyn Network>,
    device: Device,
    arithmetic: Arithmetic,
    /// ImageNet's normalisation for one row of pixels: each byte's scale, and the offset to subtract.
    normalisation: [Tensor; 2],
    feeder: Feeder,
    gpu_turn: Mutex<()>,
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
        let network: Box<dyn Network> = match kind.dinov2_size() {
            Some(size) => Box::new(Dinov2::new(size, side as usize, vb, &arithmetic)?),
            None => Box::new(Vgg16::new(vb, &arithmetic)?),
        };
        let device = vb.device();
        let line = 3 * side as usize;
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
            gpu_turn: Mutex::default(),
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

    /// On a GPU, waits until no other thread computes there, and keeps it so until the guard is
    /// dropped. The holder must not wait on rayon, which could hand it a task that needs a turn.
    pub fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let wait = || self.gpu_turn.lock().unwrap_or_else(PoisonError::into_inner);
        (!self.device.is_cpu()).then(wait)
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
        let side = crops.first().map_or(0, |(pixels, _)| pixels.width());
        let batches = Vec::from_iter(crops.chunks(self.photos_at_once(side)));
        Ok(each(&self.device, &batches, |crops| self.forward(crops))?.concat())
    }

    /// For each crop, the features of all its cells at one or more depths, each `[cells, channels]`.
    pub fn feature_maps(&self, crops: &[RgbImage]) -> Result<Vec<Vec<Tensor>>> {
        let side = crops.first().map_or(0, RgbImage::width);
        let batches = Vec::from_iter(crops.chunks(self.photos_at_once(side)));
        let maps = each(&self.device, &batches, |crops| {
            let photos = Vec::from_iter(crops.iter().map(|pixels| &pixels.as_raw()[..]));
            let depths = self.run(&photos, |maps| {
                self.network.read_grid(maps, (side / self.kind.stride()) as usize)
            })?;
            let of_photo = |photo| depths.iter().map(|depth| depth.get(photo)).collect();
            (0..crops.len()).map(of_photo).collect::<Result<Vec<_>>>()
        })?;
        Ok(maps.concat())
    }

    /// The CPU takes one photo at a time, because a batch's activations would not fit a core's cache.
    /// A GPU takes as many as its limit on a tensor's size allows.
    fn photos_at_once(&self, side: u32) -> usize {
        if self.device.is_cpu() {
            return 1;
        }
        let uses_cudnn = cfg!(feature = "cudnn") && self.arithmetic.dtype() == DType::F16;
        (GPU_ELEMENTS / self.kind.largest_tensor(side as usize, uses_cudnn).max(1)).max(1)
    }

    fn forward(&self, crops: &[(&RgbImage, &[Point])]) -> Result<Vec<Tensor>> {
        let (photos, points): (Vec<_>, Vec<_>) =
            crops.iter().map(|&(pixels, points)| (&pixels.as_raw()[..], points)).unzip();
        let padded =
            self.run(&photos, |maps| Ok(vec![self.network.read(maps, &points)?]))?.remove(0);
        // Each photo gets a copy, so that keeping its features does not keep the whole batch's.
        let of_photo = |(photo, points): (usize, &&[Point])| {
            padded.get(photo)?.narrow(0, 0, points.len())?.force_contiguous()
        };
        points.iter().enumerate().map(of_photo).collect()
    }

    /// Runs the trunk, and brings what `read` makes of its maps to the host.
    fn run(
        &self,
        photos: &[&[u8]],
        read: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let _turn = self.take_turn();
        let maps = self.feeder.run(photos, &|photos| self.trunk(photos))?;
        read(&maps)?.iter().map(|features| features.to_device(&Device::Cpu)).collect()
    }

    fn trunk(&self, photos: &Tensor) -> Result<Vec<Tensor>> {
        let [scale, shift] = &self.normalisation;
        let count = photos.dim(0)?;
        let side = scale.dim(0)? / 3;
        let pixels = photos
            .reshape((count, side, 3 * side))?
            .to_dtype(DType::F32)?
            .times(scale)?
            .minus(shift)?;
        self.network
            .trunk(&pixels.to_dtype(self.arithmetic.dtype())?.reshape((count, side, side, 3))?)
    }
}
