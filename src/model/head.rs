//! Algorithm 1: rounds of entropy, embedding, affinity and Sinkhorn.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use super::affinity::{Affinity, similarity};
use super::cross::Cross;
use super::entropy::SoftAssignment;
use super::gate::{Edges, Gate};
use super::geometry::{Encoder, Layout, Scorer};
use super::intra::Intra;
use super::{Calibration, HeadConfig, Locator, ModelConfig, PairBatch};
use crate::ops::{fused_sinkhorn, sinkhorn, standardise};

pub struct Head {
    config: HeadConfig,
    pub calibration: Calibration,
    pub locator: Option<Locator>,
    /// Whether to use kernels that give no gradient.
    pub fused: bool,
    encoder: Option<Encoder>,
    rounds: Vec<Round>,
}

/// How a training pass differs from serving.
pub struct Training {
    /// Multiplies the features that the embedding starts from.
    pub dropout_mask: Option<Tensor>,
    /// Give every round's result, and pass no gradient from one round's D to the next.
    pub every_round: bool,
}

pub struct Prediction {
    /// D̂, `[batch, n, n]`, zero in the padding.
    pub matrix: Tensor,
    /// Each node's matching entropy, scaled to 0..1: `[2, batch, n, 1]`.
    pub entropy: Tensor,
    /// The D̂ of the rounds before the last, if training asked for them.
    pub earlier: Vec<Tensor>,
}

impl Head {
    pub fn new(model: &ModelConfig, vb: &VarBuilder) -> Result<Self> {
        let (config, mut channels) = (model.head.clone(), model.backbone.channels());
        let encoder = config
            .geometry
            .then(|| Encoder::new(channels, config.width, &vb.pp("encoder")))
            .transpose()?;
        let locator =
            config.locator.then(|| Locator::new(channels, &vb.pp("locator"))).transpose()?;
        if config.geometry {
            channels = config.width;
        }
        let rounds = (0..config.rounds)
            .map(|index| Round::new(&config, &mut channels, &vb.pp("rounds").pp(index)));
        Ok(Self {
            rounds: rounds.collect::<Result<_>>()?,
            locator,
            fused: false,
            encoder,
            calibration: model.calibration,
            config,
        })
    }

    pub fn forward(&self, batch: &PairBatch, training: Option<&Training>) -> Result<Prediction> {
        let config = &self.config;
        let every_round = training.is_some_and(|training| training.every_round);
        let sinkhorn = if self.fused { fused_sinkhorn } else { sinkhorn };
        let normalise = |scores: &Tensor| sinkhorn(scores, &batch.marginals, config.sinkhorn_steps);
        let mask = training.and_then(|training| training.dropout_mask.as_ref());

        let (layout, mut x, edges, scores) = match &self.encoder {
            Some(encoder) => {
                let layout = Layout::new(batch)?;
                let (x, edges) = (encoder.nodes(&layout, mask)?, encoder.edges(&layout)?);
                let scores = (&layout.appearance / config.tau)?;
                (Some(layout), x, edges, scores)
            }
            None => {
                let x = mask.map_or(Ok(batch.features.clone()), |mask| &batch.features * mask)?;
                (None, x, Edges::delaunay(batch)?, (similarity(&batch.features)? / config.tau)?)
            }
        };
        let observe = |matrix: Tensor| -> Result<_> {
            let assignment = SoftAssignment::new(matrix, batch)?;
            let gate = Gate::new(&assignment.gate_input(config.gate)?, &edges, batch)?;
            Ok((assignment, gate))
        };

        let (mut assignment, mut gate) = observe(normalise(&scores)?)?;
        let mut results = Vec::new();
        for (index, round) in self.rounds.iter().enumerate() {
            if every_round {
                (assignment, gate) = observe(assignment.matrix.detach())?;
            }
            x = round.embed(&x, &assignment, &gate, layout.as_ref())?;
            let mut scores = round.score(&x, &assignment, layout.as_ref(), config.tau)?;
            let is_last = index + 1 == self.rounds.len();
            if is_last && training.is_none() {
                let Calibration { all_matched, allow_unmatched } = self.calibration;
                scores = (scores
                    / if batch.marginals.allow_unmatched { allow_unmatched } else { all_matched })?;
            }
            (assignment, gate) = observe(normalise(&scores)?)?;
            if is_last || every_round {
                results.push(if config.mix_result {
                    round.mixed(&assignment, &gate)?
                } else {
                    assignment.matrix.clone()
                });
            }
        }
        let matrix = results.pop().unwrap_or(assignment.matrix);
        Ok(Prediction { matrix, entropy: assignment.normalised_entropy, earlier: results })
    }
}

struct Round {
    intra: Option<Intra>,
    cross: Option<Cross>,
    affinity: Affinity,
    scorer: Option<Scorer>,
}

impl Round {
    /// `channels` is the embedding's length: going in, and on return coming out.
    fn new(config: &HeadConfig, channels: &mut usize, vb: &VarBuilder) -> Result<Self> {
        let width = config.width;
        let mut inputs = || std::mem::replace(channels, width);
        let cross_gain = if config.geometry { 0.2 } else { 1.0 };
        Ok(Self {
            intra: config
                .intra
                .then(|| Intra::new(inputs(), width, &vb.pp("intra")))
                .transpose()?,
            cross: config
                .cross
                .then(|| Cross::new(inputs(), width, cross_gain, &vb.pp("cross")))
                .transpose()?,
            affinity: Affinity::new(*channels, &vb.pp("affinity"))?,
            scorer: config.geometry.then(|| Scorer::new(config, &vb.pp("scorer"))).transpose()?,
        })
    }

    /// D̂.
    fn mixed(&self, assignment: &SoftAssignment, gate: &Gate) -> Result<Tensor> {
        let strength = self.scorer.as_ref().and_then(Scorer::mix_strength).transpose()?;
        gate.mix_rows(&assignment.matrix, strength.as_ref())
    }

    /// The nodes' next embeddings, `[2, batch, n, width]`. With geometry, the steps are residual.
    fn embed(
        &self,
        x: &Tensor,
        assignment: &SoftAssignment,
        gate: &Gate,
        layout: Option<&Layout>,
    ) -> Result<Tensor> {
        let step = |x: &Tensor, layer: &dyn Fn(&Tensor) -> Result<Tensor>| match layout {
            Some(_) => x + layer(&standardise(x)?)?,
            None => layer(x),
        };
        let mut x = match self.scorer.as_ref().zip(layout) {
            Some((scorer, layout)) => (x + scorer.bearings(layout, gate)?)?,
            None => x.clone(),
        };
        if let Some(intra) = &self.intra {
            x = step(&x, &|x| intra.forward(x, gate))?;
        }
        if let Some(cross) = &self.cross {
            x = step(&x, &|x| cross.forward(x, &self.mixed(assignment, gate)?))?;
        }
        Ok(x)
    }

    /// S, `[batch, n, n]`.
    fn score(
        &self,
        x: &Tensor,
        assignment: &SoftAssignment,
        layout: Option<&Layout>,
        tau: f64,
    ) -> Result<Tensor> {
        let Some((scorer, layout)) = self.scorer.as_ref().zip(layout) else {
            return self.affinity.forward(x)? / tau;
        };
        let x = standardise(x)?;
        scorer.forward(&x, &(self.affinity.forward(&x)? / x.dim(3)? as f64)?, assignment, layout)
    }
}
