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
use crate::ops::{Elementwise, sinkhorn, standardise};

pub struct Head {
    config: HeadConfig,
    pub calibration: Calibration,
    pub locator: Option<Locator>,
    encoder: Option<Encoder>,
    rounds: Vec<Round>,
}

/// How a training pass differs from serving.
pub struct Training {
    /// Multiplies the features that the embedding starts from.
    pub dropout_mask: Option<Tensor>,
    /// Whether to return every round's result, with no gradient from one round's D to the next.
    pub every_round: bool,
}

pub struct Prediction {
    /// D̂, `[batch, n, n]`, zero in the padding.
    pub matrix: Tensor,
    /// Each node's matching entropy, scaled to 0..1: `[2, batch, n, 1]`.
    pub entropy: Tensor,
    /// The D̂ of each round before the last, with [`Training::every_round`].
    pub earlier: Vec<Tensor>,
}

/// The inputs of the first round.
struct Start<'a> {
    /// Present with `geometry`.
    layout: Option<Layout<'a>>,
    embeddings: Tensor,
    edges: Edges,
    scores: Tensor,
}

/// A soft assignment, and the gate that its entropy sets.
struct Estimate {
    assignment: SoftAssignment,
    gate: Gate,
}

impl Head {
    pub fn new(model: &ModelConfig, vb: &VarBuilder) -> Result<Self> {
        let config = model.head.clone();
        let channels = model.backbone.channels();
        let encoder =
            config.geometry.then(|| Encoder::new(channels, config.width, &vb.pp("encoder")));
        let locator = config.locator.then(|| Locator::new(channels, &vb.pp("locator")));
        let mut embedding_length = if config.geometry { config.width } else { channels };
        let rounds = (0..config.rounds)
            .map(|index| Round::new(&config, &mut embedding_length, &vb.pp("rounds").pp(index)));
        Ok(Self {
            encoder: encoder.transpose()?,
            locator: locator.transpose()?,
            rounds: rounds.collect::<Result<_>>()?,
            calibration: model.calibration,
            config,
        })
    }

    pub fn forward(&self, batch: &PairBatch, training: Option<&Training>) -> Result<Prediction> {
        self.forward_in_steps(batch, training, &mut |_| Ok(()))
    }

    /// [`Self::forward`], which calls `between_steps` with the share of the work that is done, and
    /// stops at its first error. A large pair takes long enough for a caller to need that.
    pub fn forward_in_steps<E: From<candle_core::Error>>(
        &self,
        batch: &PairBatch,
        training: Option<&Training>,
        between_steps: &mut dyn FnMut(f32) -> std::result::Result<(), E>,
    ) -> std::result::Result<Prediction, E> {
        let config = &self.config;
        // The setup is one step, and each round is three: embedding, scoring and normalising.
        let step_count = 1 + 3 * self.rounds.len();
        let mut steps_done = 0;
        let mut end_step = || {
            steps_done += 1;
            between_steps(steps_done as f32 / step_count as f32)
        };
        let every_round = training.is_some_and(|training| training.every_round);
        let dropout_mask = training.and_then(|training| training.dropout_mask.as_ref());
        let start = self.start(batch, dropout_mask)?;
        let layout = start.layout.as_ref();

        let normalise = |scores: &Tensor| sinkhorn(scores, &batch.marginals, config.sinkhorn_steps);
        let estimate_from = |matrix: Tensor| -> Result<Estimate> {
            let assignment = SoftAssignment::new(matrix, batch)?;
            let gate = Gate::new(&assignment.gate_input(config.gate)?, &start.edges, batch)?;
            Ok(Estimate { assignment, gate })
        };

        end_step()?;
        let mut x = start.embeddings;
        let mut estimate = estimate_from(normalise(&start.scores)?)?;
        let mut results = Vec::new();
        for (index, round) in self.rounds.iter().enumerate() {
            if every_round {
                estimate = estimate_from(estimate.assignment.matrix.detach())?;
            }
            x = round.embed(&x, &estimate, layout)?;
            end_step()?;
            let mut scores = round.score(&x, &estimate.assignment, layout, config.tau)?;
            end_step()?;
            let is_last = index + 1 == self.rounds.len();
            if is_last && training.is_none() {
                scores = (scores / self.temperature(batch))?;
            }
            estimate = estimate_from(normalise(&scores)?)?;
            if is_last || every_round {
                results.push(if config.mix_result {
                    round.mixed(&estimate)?
                } else {
                    estimate.assignment.matrix.clone()
                });
            }
            end_step()?;
        }
        let matrix = results.pop().unwrap_or(estimate.assignment.matrix);
        Ok(Prediction { matrix, entropy: estimate.assignment.normalised_entropy, earlier: results })
    }

    fn start<'a>(&self, batch: &'a PairBatch, dropout_mask: Option<&Tensor>) -> Result<Start<'a>> {
        let Some(encoder) = &self.encoder else {
            let features = &batch.features;
            return Ok(Start {
                layout: None,
                embeddings: dropout_mask
                    .map_or(Ok(features.clone()), |mask| features.times(mask))?,
                edges: Edges::delaunay(batch)?,
                scores: (similarity(features)? / self.config.tau)?,
            });
        };
        let layout = Layout::new(batch)?;
        Ok(Start {
            embeddings: encoder.nodes(&layout, dropout_mask)?,
            edges: encoder.edges(&layout)?,
            scores: (&layout.appearance / self.config.tau)?,
            layout: Some(layout),
        })
    }

    /// What the last round's scores are divided by, to calibrate the confidences.
    fn temperature(&self, batch: &PairBatch) -> f64 {
        if batch.marginals.allow_unmatched {
            self.calibration.allow_unmatched
        } else {
            self.calibration.all_matched
        }
    }
}

struct Round {
    intra: Option<Intra>,
    cross: Option<Cross>,
    affinity: Affinity,
    scorer: Option<Scorer>,
}

impl Round {
    /// `channels` is the length of the embeddings that the round takes. It is set to the length of
    /// those that the round gives.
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

    /// The paper's D̂: each row of D, mixed with its neighbours' rows.
    fn mixed(&self, estimate: &Estimate) -> Result<Tensor> {
        let strength = self.scorer.as_ref().and_then(Scorer::mix_strength).transpose()?;
        estimate.gate.mix_rows(&estimate.assignment.matrix, strength.as_ref())
    }

    /// The nodes' next embeddings, `[2, batch, n, width]`. With geometry, the layers are residual.
    fn embed(&self, x: &Tensor, estimate: &Estimate, layout: Option<&Layout>) -> Result<Tensor> {
        let apply = |x: &Tensor, layer: &dyn Fn(&Tensor) -> Result<Tensor>| match layout {
            Some(_) => x.plus(&layer(&standardise(x)?)?),
            None => layer(x),
        };
        let mut x = match self.scorer.as_ref().zip(layout) {
            Some((scorer, layout)) => x.plus(&scorer.bearings(layout, &estimate.gate)?)?,
            None => x.clone(),
        };
        if let Some(intra) = &self.intra {
            x = apply(&x, &|x| intra.forward(x, &estimate.gate))?;
        }
        if let Some(cross) = &self.cross {
            x = apply(&x, &|x| cross.forward(x, &self.mixed(estimate)?))?;
        }
        Ok(x)
    }

    /// The scores S, `[batch, n, n]`.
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
        let affinity = (self.affinity.forward(&x)? / x.dim(3)? as f64)?;
        scorer.forward(&x, &affinity, assignment, layout)
    }
}
