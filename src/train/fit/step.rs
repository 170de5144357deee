//! One step's loss and gradients.

use anyhow::{Result, bail};
use candle_core::backprop::GradStore;
use candle_core::{Device, Shape, Tensor};
use rand::RngExt;

use super::config::FitConfig;
use super::loss::{location_loss, permutation_loss};
use super::sampler::{Sampler, Search, StepKind, TrainingGraph};
use super::view_features::ViewFeatures;
use crate::model::{AttributedGraph, Locator, Model, PairBatch, Training};
use crate::ops::each;
use crate::train::generator;

/// A dense pair costs about as much as this many others.
const DENSE_COST: usize = 12;
/// The locator trains on one pair in this many, because it needs the features of all of a view's points.
const PAIRS_PER_SEARCH: usize = 6;
/// The locator shares no weight with the head. The small weight of its loss only keeps its gradient
/// from dominating the norm by which all gradients are clipped.
const LOCATOR_WEIGHT: f64 = 0.05;
/// After this many batches in a row in which every pair has a photo that fails, the run stops.
const BATCH_ATTEMPTS: usize = 100;

pub struct Stepper<'a> {
    pub config: &'a FitConfig,
    pub sampler: Sampler<'a>,
    pub features: ViewFeatures<'a>,
}

pub struct Step {
    /// The mean of the shards' losses.
    pub loss: f64,
    /// Each shard's gradients.
    pub gradients: Vec<GradStore>,
    pub pairs: usize,
}

struct TrainingPair {
    graphs: [TrainingGraph; 2],
    features: [Tensor; 2],
}

impl Stepper<'_> {
    /// Computes step number `step`, counted from 0.
    pub fn compute(&self, model: &Model, step: usize) -> Result<Step> {
        let FitConfig { seed, training, .. } = self.config;
        let kind = self.sampler.step_kind(&mut generator(*seed, "step", step));
        let batch_size =
            if kind.dense { training.batch_size.div_ceil(DENSE_COST) } else { training.batch_size };
        let shard_count = training.shards.min(batch_size);
        let shards = each(model.gradient_device(), &Vec::from_iter(0..shard_count), |&shard| {
            let rng = &mut generator(*seed, "shard", step * training.shards + shard);
            let pairs = self.draw(model, kind, (batch_size + shard) / shard_count, rng)?;
            let loss = self.loss(model, kind, &pairs, rng)?;
            anyhow::Ok((f64::from(loss.to_scalar::<f32>()?), loss.backward()?))
        })?;
        Ok(Step {
            loss: shards.iter().map(|(loss, _)| loss).sum::<f64>() / shard_count as f64,
            gradients: shards.into_iter().map(|(_, gradients)| gradients).collect(),
            pairs: batch_size,
        })
    }

    /// Draws `count` pairs, and leaves out those with a photo that fails. At least one remains.
    fn draw(
        &self,
        model: &Model,
        kind: StepKind,
        count: usize,
        rng: &mut impl RngExt,
    ) -> Result<Vec<TrainingPair>> {
        for _ in 0..BATCH_ATTEMPTS {
            let drawn =
                (0..count).map(|_| self.sampler.pair(kind, rng)).collect::<Result<Vec<_>>>()?;
            let features = self.features.of(model, drawn.as_flattened())?;
            let pairs =
                drawn.into_iter().zip(features.chunks(2)).filter_map(|(graphs, features)| {
                    Some(TrainingPair {
                        graphs,
                        features: [features[0].clone()?, features[1].clone()?],
                    })
                });
            let pairs = Vec::from_iter(pairs);
            if !pairs.is_empty() {
                return Ok(pairs);
            }
        }
        bail!(
            "hardly any training photo can still be read; restore them, and continue with --resume"
        )
    }

    fn loss(
        &self,
        model: &Model,
        kind: StepKind,
        pairs: &[TrainingPair],
        rng: &mut impl RngExt,
    ) -> Result<Tensor> {
        let graphs = pairs.iter().map(|TrainingPair { graphs, features }| {
            [0, 1].map(|side| AttributedGraph {
                graph: &graphs[side].graph,
                features: &features[side],
            })
        });
        let batch = PairBatch::new(&Vec::from_iter(graphs), kind.allow_unmatched)?;
        let training = Training {
            dropout_mask: self.dropout_mask(batch.feature_shape(), rng)?,
            every_round: self.config.training.every_round,
        };
        let prediction = model.head.forward(&batch, Some(&training))?;
        let rows = pairs.iter().map(|pair| pair.graphs[0].rows.len()).sum();
        let mut loss = permutation_loss(&prediction, &true_matrices(pairs, batch.n)?, rows)?;
        if let Some(locator) = &model.head.locator {
            for pair in &pairs[..pairs.len().div_ceil(PAIRS_PER_SEARCH)] {
                if let Some(locator_loss) = self.locator_loss(model, locator, pair, rng)? {
                    loss = (loss + locator_loss * LOCATOR_WEIGHT)?;
                }
            }
        }
        Ok(loss)
    }

    /// `None` if the target's photo fails.
    fn locator_loss(
        &self,
        model: &Model,
        locator: &Locator,
        pair: &TrainingPair,
        rng: &mut impl RngExt,
    ) -> Result<Option<Tensor>> {
        let [source, target] = &pair.graphs;
        let Search { candidates, truth } = self.sampler.search(source, target);
        let query_count = source.rows.len();
        let candidate_count = candidates.rows.len();
        let Some(candidates) = self.features.of(model, &[candidates])?.remove(0) else {
            return Ok(None);
        };
        let features = Tensor::cat(&[&pair.features[0], &candidates], 0)?;
        let dropout_mask = self.dropout_mask(features.shape(), rng)?;
        let descriptors = locator.forward(&features, dropout_mask.as_ref())?;
        Ok(Some(location_loss(
            &descriptors.narrow(0, 0, query_count)?,
            &descriptors.narrow(0, query_count, candidate_count)?,
            &Tensor::from_vec(truth, (query_count, candidate_count), &Device::Cpu)?,
        )?))
    }

    /// Inverted dropout, from one random byte for each element.
    fn dropout_mask(&self, shape: &Shape, rng: &mut impl RngExt) -> Result<Option<Tensor>> {
        let dropout = self.config.training.dropout;
        if dropout == 0.0 {
            return Ok(None);
        }
        let mut draws = vec![0u8; shape.elem_count()];
        rng.fill_bytes(&mut draws);
        let dropped_below = (dropout * 256.0) as u8;
        let scale = 256.0 / (256.0 - f32::from(dropped_below));
        let mask = draws.iter().map(|&draw| if draw < dropped_below { 0.0 } else { scale });
        Ok(Some(Tensor::from_vec(mask.collect(), shape, &Device::Cpu)?))
    }
}

/// `[pairs, n, n]`: one where two nodes have the same label, and zero elsewhere.
fn true_matrices(pairs: &[TrainingPair], n: usize) -> Result<Tensor> {
    let mut cells = vec![0f32; pairs.len() * n * n];
    for (pair, matrix) in pairs.iter().zip(cells.chunks_exact_mut(n * n)) {
        let [first, second] = &pair.graphs;
        for (row, label) in first.labels.iter().enumerate().filter(|(_, label)| label.is_some()) {
            if let Some(column) = second.labels.iter().position(|other| other == label) {
                matrix[row * n + column] = 1.0;
            }
        }
    }
    Ok(Tensor::from_vec(cells, (pairs.len(), n, n), &Device::Cpu)?)
}
