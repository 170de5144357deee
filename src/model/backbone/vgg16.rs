//! VGG16 up to relu5_1, read at relu4_2 and relu5_1.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::Network;
use super::sampling::Taps;
use crate::ops::{Arithmetic, Conv3x3, each};
use crate::scene::Point;

pub const CHANNELS: usize = 1024;

/// Each convolution's index in the checkpoint's `features`, and its output channels.
pub const LAYERS: [(usize, usize); 11] = [
    (0, 64),
    (2, 64),
    (5, 128),
    (7, 128),
    (10, 256),
    (12, 256),
    (14, 256),
    (17, 512),
    (19, 512),
    (21, 512),
    (24, 512),
];
const AFTER_POOL: [usize; 4] = [5, 10, 17, 24];
const TAPPED: [usize; 2] = [19, 24];

pub struct Vgg16 {
    layers: Vec<Conv3x3>,
}

impl Vgg16 {
    pub fn new(vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        let positions = Vec::from_iter(0..LAYERS.len());
        Ok(Self {
            layers: each(vb.device(), &positions, |&position| layer(position, vb, arithmetic))?,
        })
    }
}

fn layer(position: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Conv3x3> {
    let (index, outputs) = LAYERS[position];
    let inputs = position.checked_sub(1).map_or(3, |before| LAYERS[before].1);
    let vb = vb.pp("features").pp(index);
    let conv = Conv3x3::new(
        &vb.get((outputs, inputs, 3, 3), "weight")?,
        vb.get(outputs, "bias")?,
        arithmetic,
    )?;
    Ok(if AFTER_POOL.contains(&index) { conv.after_pool() } else { conv })
}

impl Network for Vgg16 {
    fn trunk(&self, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let mut map = pixels.clone();
        let mut tapped = Vec::new();
        for (layer, (index, _)) in self.layers.iter().zip(LAYERS) {
            map = layer.forward(&map)?;
            tapped.extend(TAPPED.contains(&index).then(|| map.clone()));
        }
        Ok(tapped)
    }

    fn read(&self, maps: &[Tensor], points: &[&[Point]]) -> Result<Tensor> {
        let features = maps.iter().map(|map| {
            let taps = Taps::new(points, map.dim(1)?, 0, map.device())?;
            taps.blend(&taps.select(map)?)
        });
        Tensor::cat(&features.collect::<Result<Vec<_>>>()?, 2)
    }

    fn read_grid(&self, maps: &[Tensor], grid: usize) -> Result<Vec<Tensor>> {
        let centre = |cell: usize| {
            [cell % grid, cell / grid].map(|index| (index as f32 + 0.5) / grid as f32)
        };
        let centres = Vec::from_iter((0..grid * grid).map(centre));
        Ok(vec![self.read(maps, &vec![&centres[..]; maps[0].dim(0)?])?])
    }

    fn reload_from(&mut self, first: usize, vb: &VarBuilder) -> Result<()> {
        for (position, conv) in self.layers.iter_mut().enumerate().skip(first) {
            *conv = layer(position, vb, &Arithmetic::F32)?;
        }
        Ok(())
    }
}
