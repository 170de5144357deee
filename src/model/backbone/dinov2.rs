//! DINOv2-small, a vision transformer, read after its final normalisation.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::Network;
use super::sampling::Taps;
use crate::ops::{
    Activation, Arithmetic, Dense, DenseChain, Elementwise, Int8Kernel, LayerNorm, attention, each,
    matmul,
};
use crate::scene::Point;

pub const WIDTH: usize = 384;
pub const PATCH: usize = 14;
pub const BLOCKS: usize = 12;
pub const HEADS: usize = 6;
/// Patches a side of the stored position embeddings.
const TRAINED_GRID: usize = 37;
/// On a plain background, these inputs of the first block's MLP are up to 300 times the median.
const LARGE_INPUTS: [usize; 2] = [68, 199];

pub struct Dinov2 {
    embeddings: Embeddings,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Dinov2 {
    pub fn new(side: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        Ok(Self {
            embeddings: Embeddings::new(side / PATCH, vb, arithmetic)?,
            blocks: each(vb.device(), &Vec::from_iter(0..BLOCKS), |&index| {
                Block::new(index, vb, arithmetic)
            })?,
            norm: layer_norm(&vb.pp("layernorm"), arithmetic)?,
        })
    }
}

impl Network for Dinov2 {
    fn trunk(&self, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let mut tokens = self.embeddings.forward(pixels)?;
        for block in &self.blocks[..BLOCKS - 1] {
            tokens = block.forward(&tokens, &tokens)?;
        }
        Ok(vec![tokens])
    }

    /// The last block need only update the tokens that keypoints read.
    fn read(&self, maps: &[Tensor], points: &[&[Point]]) -> Result<Tensor> {
        let tokens = &maps[0];
        let taps = Taps::new(points, self.embeddings.grid, 1, tokens.device())?;
        let read = self.blocks[BLOCKS - 1].forward(&taps.select(tokens)?, tokens)?;
        taps.blend(&self.norm.forward(&read)?)
    }

    fn reload_from(&mut self, first: usize, vb: &VarBuilder) -> Result<()> {
        if first == 0 {
            self.embeddings = Embeddings::new(self.embeddings.grid, vb, &Arithmetic::F32)?;
        }
        for index in first.saturating_sub(1)..BLOCKS {
            self.blocks[index] = Block::new(index, vb, &Arithmetic::F32)?;
        }
        self.norm = layer_norm(&vb.pp("layernorm"), &Arithmetic::F32)?;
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
    fn new(grid: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        let vb = vb.pp("embeddings");
        let projection = vb.pp("patch_embeddings.projection");
        let weight = projection
            .get((WIDTH, 3, PATCH, PATCH), "weight")?
            .permute((0, 2, 3, 1))?
            .flatten_from(1)?;
        let stored = vb.get((1, 1 + TRAINED_GRID.pow(2), WIDTH), "position_embeddings")?;
        let resize = Tensor::from_vec(bicubic_weights(grid), (grid, TRAINED_GRID), vb.device())?;
        let rows = matmul(
            &resize,
            &stored.narrow(1, 1, TRAINED_GRID.pow(2))?.reshape((TRAINED_GRID, ()))?,
        )?;
        let positions =
            matmul(&resize.broadcast_left(grid)?, &rows.reshape((grid, TRAINED_GRID, WIDTH))?)?;
        Ok(Self {
            grid,
            projection: Dense::new(
                weight,
                projection.get(WIDTH, "bias")?,
                Activation::None,
                arithmetic,
            )?,
            class_token: (vb.get((1, 1, WIDTH), "cls_token")? + stored.narrow(1, 0, 1)?)?
                .to_dtype(arithmetic.dtype())?,
            positions: positions.flatten_to(1)?.to_dtype(arithmetic.dtype())?,
        })
    }

    /// `[batch, side, side, 3] → [batch, 1 + grid², width]`.
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let (batch, grid) = (pixels.dim(0)?, self.grid);
        let patches = pixels.reshape((batch * grid, PATCH, grid, PATCH * 3))?.transpose(1, 2)?;
        let tokens = self.projection.forward(&patches.reshape((batch, grid * grid, ()))?)?;
        Tensor::cat(
            &[
                self.class_token.broadcast_as((batch, 1, WIDTH))?.contiguous()?,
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
    for (cell, row) in weights.chunks_exact_mut(TRAINED_GRID).enumerate() {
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
    int8: Option<Int8Kernel>,
}

impl Block {
    fn new(index: usize, vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<Self> {
        let vb = vb.pp("encoder.layer").pp(index);
        let load = |name: &str, outputs: usize, inputs: usize| -> Result<_> {
            Ok((vb.pp(name).get((outputs, inputs), "weight")?, vb.pp(name).get(outputs, "bias")?))
        };
        let dense = |(weight, bias), activation| Dense::new(weight, bias, activation, arithmetic);
        // A branch's learned scale is folded into its last layer.
        let scaled = |(weight, bias): (Tensor, Tensor), name: &str| {
            let scale = vb.pp(name).get(WIDTH, "lambda1")?;
            dense((weight.times(&scale.unsqueeze(1)?)?, (bias * scale)?), Activation::None)
        };
        let (key, value) = (
            load("attention.attention.key", WIDTH, WIDTH)?,
            load("attention.attention.value", WIDTH, WIDTH)?,
        );
        let key_value = (Tensor::cat(&[key.0, value.0], 0)?, Tensor::cat(&[key.1, value.1], 0)?);
        let expand = load("mlp.fc1", 4 * WIDTH, WIDTH)?;
        Ok(Self {
            norm1: layer_norm(&vb.pp("norm1"), arithmetic)?,
            query: dense(load("attention.attention.query", WIDTH, WIDTH)?, Activation::None)?,
            key_value: dense(key_value, Activation::None)?,
            output: scaled(load("attention.output.dense", WIDTH, WIDTH)?, "layer_scale1")?,
            norm2: layer_norm(&vb.pp("norm2"), arithmetic)?,
            expand: dense(expand.clone(), Activation::Gelu)?
                .with_exact_inputs(if index == 0 { &LARGE_INPUTS } else { &[] }, &expand.0)?,
            contract: scaled(load("mlp.fc2", WIDTH, 4 * WIDTH)?, "layer_scale2")?,
            int8: arithmetic.int8_kernel(),
        })
    }

    /// Updates `x: [batch, some, width]`, which attends to `all: [batch, tokens, width]`.
    fn forward(&self, x: &Tensor, all: &Tensor) -> Result<Tensor> {
        let project = |layer, x| {
            DenseChain { norm: Some(&self.norm1), layers: &[layer], residual: None }.forward(x)
        };
        let heard = attention(
            &project(&self.query, x)?,
            &project(&self.key_value, all)?,
            HEADS,
            self.int8,
        )?;
        let x = DenseChain { norm: None, layers: &[&self.output], residual: Some(x) }
            .forward(&heard)?;
        DenseChain {
            norm: Some(&self.norm2),
            layers: &[&self.expand, &self.contract],
            residual: Some(&x),
        }
        .forward(&x)
    }
}

fn layer_norm(vb: &VarBuilder, arithmetic: &Arithmetic) -> Result<LayerNorm> {
    LayerNorm::new(&vb.get(WIDTH, "weight")?, &vb.get(WIDTH, "bias")?, arithmetic)
}
