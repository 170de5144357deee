//! DINOv2, a vision transformer, read after its final normalisation.

use candle_core::{DType, Result, Tensor};
use candle_nn::VarBuilder;

use super::Network;
use super::sampling::Taps;
use crate::ops::{
    Activation, Arithmetic, Dense, DenseChain, Elementwise, Int8Kernel, LayerNorm, attention, each,
    matmul,
};
use crate::scene::Point;

pub const PATCH: usize = 14;
/// The checkpoint's position embeddings form a grid of this many patches on each side.
const TRAINED_GRID: usize = 37;
/// A feature map joins the outputs of this many blocks, evenly spaced through the network.
pub const DEPTHS: usize = 4;

/// What differs between the published DINOv2 models.
#[derive(Clone, Copy)]
pub struct Size {
    pub width: usize,
    pub blocks: usize,
    pub heads: usize,
    /// Inputs of the first block's MLP that reach up to 300 times the median on a plain background.
    /// int8 leaves them unquantised.
    large_inputs: &'static [usize],
}

pub const SMALL: Size = Size { width: 384, blocks: 12, heads: 6, large_inputs: &[68, 199] };
pub const BASE: Size = Size { width: 768, blocks: 12, heads: 12, large_inputs: &[] };

pub struct Dinov2 {
    size: Size,
    embeddings: Embeddings,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Dinov2 {
    pub fn new(size: Size, side: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        Ok(Self {
            size,
            embeddings: Embeddings::new(size.width, side / PATCH, vb, arithmetic)?,
            blocks: each(vb.device(), &Vec::from_iter(0..size.blocks), |&index| {
                Block::new(size, index, vb, arithmetic)
            })?,
            norm: layer_norm(size.width, &vb.pp("layernorm"), arithmetic)?,
        })
    }
}

impl Network for Dinov2 {
    fn trunk(&self, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let mut tokens = self.embeddings.forward(pixels)?;
        let mut maps = Vec::new();
        for (done, block) in (1..self.size.blocks).zip(&self.blocks) {
            tokens = block.forward(&tokens, &tokens)?;
            if done % (self.size.blocks / DEPTHS) == 0 {
                maps.push(tokens.clone());
            }
        }
        maps.push(tokens);
        Ok(maps)
    }

    /// The last block need only update the tokens that keypoints read.
    fn read(&self, maps: &[Tensor], points: &[&[Point]]) -> Result<Tensor> {
        let tokens = &maps[DEPTHS - 1];
        let taps = Taps::new(points, self.embeddings.grid, 1, tokens.device())?;
        let read = self.blocks[self.size.blocks - 1].forward(&taps.select(tokens)?, tokens)?;
        taps.blend(&self.norm.forward(&read)?)
    }

    fn read_grid(&self, maps: &[Tensor], _: usize) -> Result<Vec<Tensor>> {
        let earlier = &maps[..DEPTHS - 1];
        let tokens = &maps[DEPTHS - 1];
        let last =
            self.norm.forward(&self.blocks[self.size.blocks - 1].forward(tokens, tokens)?)?;
        let patches = |tokens: &Tensor| {
            tokens.narrow(1, 1, self.embeddings.grid.pow(2))?.to_dtype(DType::F32)
        };
        earlier.iter().chain([&last]).map(patches).collect()
    }

    fn reload_from(&mut self, first: usize, vb: &VarBuilder) -> Result<()> {
        if first == 0 {
            self.embeddings =
                Embeddings::new(self.size.width, self.embeddings.grid, vb, &Arithmetic::F32)?;
        }
        for index in first.saturating_sub(1)..self.size.blocks {
            self.blocks[index] = Block::new(self.size, index, vb, &Arithmetic::F32)?;
        }
        self.norm = layer_norm(self.size.width, &vb.pp("layernorm"), &Arithmetic::F32)?;
        Ok(())
    }
}

struct Embeddings {
    grid: usize,
    projection: Dense,
    /// `[1, 1, width]`, with its position added.
    class_token: Tensor,
    /// `[grid², width]`.
    positions: Tensor,
}

impl Embeddings {
    fn new(width: usize, grid: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        let vb = vb.pp("embeddings");
        let projection = vb.pp("patch_embeddings.projection");
        let weight = projection
            .get((width, 3, PATCH, PATCH), "weight")?
            .permute((0, 2, 3, 1))?
            .flatten_from(1)?;
        let stored = vb.get((1, 1 + TRAINED_GRID.pow(2), width), "position_embeddings")?;
        let resize = Tensor::from_vec(bicubic_weights(grid), (grid, TRAINED_GRID), vb.device())?;
        let rows = matmul(
            &resize,
            &stored.narrow(1, 1, TRAINED_GRID.pow(2))?.reshape((TRAINED_GRID, ()))?,
        )?;
        let positions =
            matmul(&resize.broadcast_left(grid)?, &rows.reshape((grid, TRAINED_GRID, width))?)?;
        Ok(Self {
            grid,
            projection: Dense::new(
                weight,
                projection.get(width, "bias")?,
                Activation::None,
                arithmetic,
            )?,
            class_token: (vb.get((1, 1, width), "cls_token")? + stored.narrow(1, 0, 1)?)?
                .to_dtype(arithmetic.dtype())?,
            positions: positions.flatten_to(1)?.to_dtype(arithmetic.dtype())?,
        })
    }

    /// `[batch, side, side, 3] → [batch, 1 + grid², width]`.
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let batch = pixels.dim(0)?;
        let grid = self.grid;
        let patches = pixels.reshape((batch * grid, PATCH, grid, PATCH * 3))?.transpose(1, 2)?;
        let tokens = self.projection.forward(&patches.reshape((batch, grid * grid, ()))?)?;
        Tensor::cat(
            &[
                self.class_token.broadcast_as((batch, 1, tokens.dim(2)?))?.contiguous()?,
                tokens.plus(&self.positions)?,
            ],
            1,
        )
    }
}

/// The `grid × TRAINED_GRID` matrix of PyTorch's bicubic resize: Keys' kernel at a = −0.75, with
/// no antialiasing and the border repeated.
fn bicubic_weights(grid: usize) -> Vec<f32> {
    const A: f32 = -0.75;
    let kernel = |t: f32| {
        if t <= 1.0 {
            ((A + 2.0) * t - (A + 3.0)) * t * t + 1.0
        } else {
            A * (((t - 5.0) * t + 8.0) * t - 4.0)
        }
    };
    let mut weights = vec![0.0; grid * TRAINED_GRID];
    for (cell, row) in weights.as_chunks_mut::<TRAINED_GRID>().0.iter_mut().enumerate() {
        let centre = (cell as f32 + 0.5) * TRAINED_GRID as f32 / grid as f32 - 0.5;
        for tap in [-1.0, 0.0, 1.0, 2.0].map(|offset| centre.floor() + offset) {
            row[(tap as usize).min(TRAINED_GRID - 1)] += kernel((tap - centre).abs());
        }
    }
    weights
}

struct Block {
    norm1: LayerNorm,
    query: Dense,
    key_value: Dense,
    output: Dense,
    norm2: LayerNorm,
    expand: Dense,
    contract: Dense,
    heads: usize,
    int8: Option<Int8Kernel>,
}

impl Block {
    fn new(size: Size, index: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        let Size { width, heads, large_inputs, .. } = size;
        let vb = vb.pp("encoder.layer").pp(index);
        let load = |name: &str, outputs: usize, inputs: usize| -> Result<_> {
            Ok((vb.pp(name).get((outputs, inputs), "weight")?, vb.pp(name).get(outputs, "bias")?))
        };
        let dense = |(weight, bias), activation| Dense::new(weight, bias, activation, arithmetic);
        // A branch's learned scale is folded into its last layer.
        let scaled = |(weight, bias): (Tensor, Tensor), name: &str| {
            let scale = vb.pp(name).get(width, "lambda1")?;
            dense((weight.times(&scale.unsqueeze(1)?)?, (bias * scale)?), Activation::None)
        };
        let key = load("attention.attention.key", width, width)?;
        let value = load("attention.attention.value", width, width)?;
        let key_value = (Tensor::cat(&[key.0, value.0], 0)?, Tensor::cat(&[key.1, value.1], 0)?);
        let expand = load("mlp.fc1", 4 * width, width)?;
        Ok(Self {
            norm1: layer_norm(width, &vb.pp("norm1"), arithmetic)?,
            query: dense(load("attention.attention.query", width, width)?, Activation::None)?,
            key_value: dense(key_value, Activation::None)?,
            output: scaled(load("attention.output.dense", width, width)?, "layer_scale1")?,
            norm2: layer_norm(width, &vb.pp("norm2"), arithmetic)?,
            expand: dense(expand.clone(), Activation::Gelu)?
                .with_exact_inputs(if index == 0 { large_inputs } else { &[] }, &expand.0)?,
            contract: scaled(load("mlp.fc2", width, 4 * width)?, "layer_scale2")?,
            heads,
            int8: arithmetic.int8_kernel(),
        })
    }

    /// Updates `x: [batch, some, width]`, which attends to `all: [batch, tokens, width]`.
    fn forward(&self, x: &Tensor, all: &Tensor) -> Result<Tensor> {
        let [queries, keys_values] = self.project(x, all)?;
        let attended = attention(&queries, &keys_values, self.heads, self.int8)?;
        let x = DenseChain { norm: None, layers: &[&self.output], residual: Some(x) }
            .forward(&attended)?;
        DenseChain {
            norm: Some(&self.norm2),
            layers: &[&self.expand, &self.contract],
            residual: Some(&x),
        }
        .forward(&x)
    }

    /// The queries of `x`, and the keys and values of `all`.
    fn project(&self, x: &Tensor, all: &Tensor) -> Result<[Tensor; 2]> {
        // In int8 a normalisation is part of the layer after it. Otherwise the two can share one.
        if self.int8.is_none() && x.id() == all.id() {
            let normalised = self.norm1.forward(x)?;
            return Ok([self.query.forward(&normalised)?, self.key_value.forward(&normalised)?]);
        }
        let project = |layer, x| {
            DenseChain { norm: Some(&self.norm1), layers: &[layer], residual: None }.forward(x)
        };
        Ok([project(&self.query, x)?, project(&self.key_value, all)?])
    }
}

fn layer_norm(width: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<LayerNorm> {
    LayerNorm::new(&vb.get(width, "weight")?, &vb.get(width, "bias")?, arithmetic)
}
