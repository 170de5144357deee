//! One step's gradients.

use anyhow::Result;
use candle_core::backprop::GradStore;
use candle_core::{Device, Shape, Tensor};
use rand::Rng;
use rayon::prelude::*;

use super::augment::Subject;
use super::config::FitConfig;
use super::data::TrainingData;
use super::loss::{location_loss, permutation_loss};
use super::sampler::{SampledSide, Sampler, StepKind};
use crate::frontend::progress;
use crate::model::{AttributedGraph, Model, PairBatch, Training};
use crate::ops::each;
use crate::scene::Scene;
use crate::train::features::{self, FeatureCache, Key};
use crate::train::generator;

/// Views that go through a frozen backbone at once.
const CHUNK: usize = 64;
/// A dense pair costs about as much as this many others.
const DENSE_COST: usize = 12;
/// The locator sees one pair in this many, as it needs all of a view's points.
const LOCATOR_COST: usize = 6;
/// The locator shares no weight with the head, so this only keeps it from deciding the clipping.
const LOCATOR_WEIGHT: f64 = 0.05;

pub struct Stepper<'a> {
    config: &'a FitConfig,
    subjects: &'a [Subject],
    sampler: Sampler<'a>,
    /// A frozen backbone's features, with a key for each view of each subject in turn.
    stored: Option<(&'a FeatureCache, Vec<Key>)>,
}

impl<'a> Stepper<'a> {
    /// With a cache, this first runs the backbone on every view. It gives up if `stop` says so.
    pub fn new(
        config: &'a FitConfig,
        data: &'a TrainingData,
        model: &Model,
        cache: Option<&'a FeatureCache>,
        stop: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let sampler = Sampler::new(&data.subjects, &data.categories, config)?;
        let mut stepper = Self { config, subjects: &data.subjects, sampler, stored: None };
        if let Some(cache) = cache {
            let views = config.views.count;
            let (mut keys, total) = (Vec::new(), data.subjects.len() * views);
            let bar = progress("features", total);
            for first in (0..total).step_by(CHUNK) {
                stop()?;
                let scenes = (first..total.min(first + CHUNK))
                    .into_par_iter()
                    .map(|index| stepper.scene(index / views, index % views));
                keys.extend(cache.fill(model, &scenes.collect::<Result<Vec<_>>>()?)?);
                bar.set_position(keys.len() as u64);
            }
            bar.finish_and_clear();
            stepper.stored = Some((cache, keys));
        }
        Ok(stepper)
    }

    /// The step's mean loss, each shard's gradients, and the number of pairs.
    pub fn gradients(&self, model: &Model, step: usize) -> Result<(f64, Vec<GradStore>, usize)> {
        let training = &self.config.training;
        let kind = self.sampler.step_kind(&mut generator(self.config.seed, "step", step));
        let pairs =
            if kind.dense { training.batch_size.div_ceil(DENSE_COST) } else { training.batch_size };
        let count = training.shards.min(pairs);
        let shards = each(model.backbone.device(), &Vec::from_iter(0..count), |&shard| {
            let rng = &mut generator(self.config.seed, "shard", step * training.shards + shard);
            self.shard(model, kind, (pairs + shard) / count, rng)
        })?;
        let loss = shards.iter().map(|(loss, _)| loss).sum::<f64>() / count as f64;
        Ok((loss, shards.into_iter().map(|(_, gradients)| gradients).collect(), pairs))
    }

    fn shard(
        &self,
        model: &Model,
        kind: StepKind,
        count: usize,
        rng: &mut impl Rng,
    ) -> Result<(f64, GradStore)> {
        let pairs = (0..count).map(|_| self.sampler.pair(kind, rng)).collect::<Result<Vec<_>>>()?;
        let features = self.features(model, pairs.as_flattened())?;
        let sides: Vec<_> = pairs
            .as_flattened()
            .iter()
            .zip(&features)
            .map(|(side, features)| AttributedGraph { graph: &side.graph, features })
            .collect();
        let batch = PairBatch::new(sides.as_chunks().0, kind.allow_unmatched)?;
        let (n, device) = (batch.n, model.backbone.device());

        let mut truth = vec![0f32; count * n * n];
        for ([first, second], truth) in pairs.iter().zip(truth.chunks_exact_mut(n * n)) {
            for (row, label) in first.labels.iter().enumerate().filter(|(_, label)| label.is_some())
            {
                if let Some(column) = second.labels.iter().position(|other| other == label) {
                    truth[row * n + column] = 1.0;
                }
            }
        }
        let training = Training {
            dropout_mask: self.dropout_mask(batch.feature_shape(), device, rng)?,
            every_round: self.config.training.every_round,
        };
        let prediction = model.head.forward(&batch, Some(&training))?;
        let rows = pairs.iter().map(|[first, _]| first.rows.len()).sum();
        let mut loss =
            permutation_loss(&prediction, &Tensor::from_vec(truth, (count, n, n), device)?, rows)?;
        if let Some(locator) = &model.head.locator {
            for ([source, target], features) in
                pairs.iter().zip(features.chunks(2)).take(count.div_ceil(LOCATOR_COST))
            {
                let (everywhere, truth) = self.sampler.search(source, target);
                let all =
                    Tensor::cat(&[&features[0], &self.features(model, &[everywhere])?[0]], 0)?;
                let all =
                    locator.forward(&all, self.dropout_mask(all.shape(), device, rng)?.as_ref())?;
                let truth = Tensor::from_vec(truth, (source.rows.len(), ()), device)?;
                let (sought, places) = truth.dims2()?;
                let missed = location_loss(
                    &all.narrow(0, 0, sought)?,
                    &all.narrow(0, sought, places)?,
                    &truth,
                )?;
                loss = (loss + missed * LOCATOR_WEIGHT)?;
            }
        }
        Ok((loss.to_scalar::<f32>()?.into(), loss.backward()?))
    }

    fn dropout_mask(
        &self,
        shape: &Shape,
        device: &Device,
        rng: &mut impl Rng,
    ) -> Result<Option<Tensor>> {
        let dropout = self.config.training.dropout;
        if dropout == 0.0 {
            return Ok(None);
        }
        let (mut draws, dropped) = (vec![0u8; shape.elem_count()], (dropout * 256.0) as u8);
        rng.fill_bytes(&mut draws);
        let scale = 256.0 / (256.0 - f32::from(dropped));
        let mask = draws.iter().map(|&draw| if draw < dropped { 0.0 } else { scale });
        Ok(Some(Tensor::from_vec(mask.collect(), shape, device)?))
    }

    /// Each side's `[nodes, channels]`: stored, or from the backbone being tuned.
    fn features(&self, model: &Model, sides: &[SampledSide]) -> Result<Vec<Tensor>> {
        if let Some((cache, keys)) = &self.stored {
            let read = |side: &SampledSide| {
                let rows: Vec<usize> =
                    side.graph.order.iter().map(|&keypoint| side.rows[keypoint]).collect();
                cache.read_rows(
                    &keys[side.subject * self.config.views.count + side.view],
                    &rows,
                    model.backbone.device(),
                )
            };
            return sides.iter().map(read).collect();
        }
        let scenes = sides
            .par_iter()
            .map(|side| self.scene(side.subject, side.view))
            .collect::<Result<Vec<_>>>()?;
        let of_views = features::describe(model, &Vec::from_iter(&scenes))?;
        of_views
            .iter()
            .zip(sides)
            .map(|(features, side)| features::of_nodes(features, &side.rows, &side.graph))
            .collect()
    }

    fn scene(&self, subject: usize, view: usize) -> Result<Scene> {
        let subject = &self.subjects[subject];
        let shown = subject.view(view, &self.config.views);
        subject.object.with_photo(|photo| {
            shown.view.scene(photo, &shown.points, self.config.model.image_size)
        })
    }
}
