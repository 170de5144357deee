//! AdamW with a schedule and clipping. candle's has neither, and its state cannot be saved.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use candle_core::backprop::GradStore;
use candle_core::{Device, Tensor, Var};

use super::config::TrainingConfig;
use crate::ops::each;
use crate::store::BACKBONE_PREFIX;

const BETAS: [f64; 2] = [0.9, 0.98];
const EPSILON: f64 = 1e-8;
const WARM_UP_SHARE: f64 = 0.06;
/// A matrix with more inputs than this gets a smaller rate, so that an update changes every layer's
/// output by about as much.
const FULL_RATE_INPUTS: f64 = 16.0;

pub struct Optimiser {
    slots: Vec<Slot>,
    config: TrainingConfig,
}

/// One weight tensor and its state.
struct Slot {
    name: String,
    weight: Var,
    /// The running means of the gradient and of its square.
    moments: [Var; 2],
}

impl Optimiser {
    /// Continues from `state` where that has an entry.
    pub fn new(
        variables: Vec<(String, Var)>,
        state: &HashMap<String, Tensor>,
        config: &TrainingConfig,
    ) -> Result<Self> {
        let slot = |(name, weight): (String, Var)| {
            let moment = |order: usize| match state.get(&format!("{order}.{name}")) {
                Some(saved) => Var::from_tensor(&saved.to_device(weight.device())?),
                None => Var::from_tensor(&weight.zeros_like()?),
            };
            Ok(Slot { moments: [moment(0)?, moment(1)?], name, weight })
        };
        Ok(Self {
            slots: variables.into_iter().map(slot).collect::<Result<_>>()?,
            config: config.clone(),
        })
    }

    pub fn state(&self) -> Result<HashMap<String, Tensor>> {
        let moments = self.slots.iter().flat_map(|slot| {
            slot.moments
                .iter()
                .enumerate()
                .map(move |(order, moment)| (format!("{order}.{}", slot.name), moment))
        });
        moments.map(|(name, moment)| Ok((name, moment.detach().to_device(&Device::Cpu)?))).collect()
    }

    /// Takes step number `step`, from 0, along the mean of the shards' gradients.
    pub fn step(&self, shards: &[GradStore], step: usize, device: &Device) -> Result<()> {
        let gradients = each(device, &self.slots, |slot| -> Result<_> {
            let mut parts = shards.iter().filter_map(|shard| shard.get(&slot.weight));
            let first =
                parts.next().with_context(|| format!("{} got no gradient", slot.name))?.detach();
            let sum = parts.try_fold(first, |sum, part| sum + part.detach())?;
            Ok((f64::from(sum.sqr()?.sum_all()?.to_scalar::<f32>()?), sum))
        })?;
        let norm =
            gradients.iter().map(|(square, _)| square).sum::<f64>().sqrt() / shards.len() as f64;
        ensure!(norm.is_finite(), "the gradient is not finite");
        let scale = (self.config.clip / norm).min(1.0) / shards.len() as f64;
        let updates: Vec<_> = self.slots.iter().zip(&gradients).collect();
        each(device, &updates, |(slot, (_, gradient))| self.update(slot, gradient, scale, step))?;
        Ok(())
    }

    fn update(
        &self,
        slot: &Slot,
        gradient: &Tensor,
        scale: f64,
        step: usize,
    ) -> candle_core::Result<()> {
        let update_moment = |order: usize, new: &Tensor, scale: f64| {
            let decayed = (slot.moments[order].detach() * BETAS[order])?;
            let moment = (decayed + new * (scale * (1.0 - BETAS[order])))?;
            slot.moments[order].set(&moment).map(|()| moment)
        };
        let mean = update_moment(0, gradient, scale)?;
        let square = update_moment(1, &gradient.sqr()?, scale * scale)?;
        let [mean_bias, square_bias] = BETAS.map(|beta| 1.0 - beta.powf(step as f64 + 1.0));
        let divisor = square.sqrt()?.affine(mean_bias / square_bias.sqrt(), mean_bias * EPSILON)?;
        let rate = self.peak_rate(slot) * schedule(step, self.config.steps);
        let decayed = (slot.weight.detach() * (1.0 - rate * self.weight_decay(slot)))?;
        slot.weight.set(&(decayed - (mean / divisor)? * rate)?)
    }

    fn peak_rate(&self, slot: &Slot) -> f64 {
        match slot.weight.dims() {
            _ if slot.is_backbone() => self.config.backbone_learning_rate,
            &[_, inputs] => {
                self.config.learning_rate * (FULL_RATE_INPUTS / inputs as f64).sqrt().min(1.0)
            }
            _ => self.config.learning_rate,
        }
    }

    /// Only the head's matrices decay. A pretrained backbone's weights have no reason to be near zero.
    fn weight_decay(&self, slot: &Slot) -> f64 {
        if slot.weight.rank() == 2 && !slot.is_backbone() { self.config.weight_decay } else { 0.0 }
    }
}

impl Slot {
    fn is_backbone(&self) -> bool {
        self.name.starts_with(BACKBONE_PREFIX)
    }
}

/// The share of the peak rate: a linear warm-up, then half a cosine down to zero.
fn schedule(step: usize, steps: usize) -> f64 {
    let done = (step as f64 + 0.5) / steps as f64;
    (done / WARM_UP_SHARE).min(0.5 + 0.5 * (std::f64::consts::PI * done).cos())
}

#[cfg(test)]
mod tests {
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;
    use crate::ops::testing::{random, relative_error};

    #[test]
    fn follows_candles_adamw_at_the_same_rates() -> Result<()> {
        let config = TrainingConfig {
            steps: 20,
            learning_rate: 0.1,
            clip: f64::INFINITY,
            ..TrainingConfig::default()
        };
        let [ours, theirs] = [(); 2].map(|()| Var::from_tensor(&random(1, (3, 4))).unwrap());
        let optimiser = Optimiser::new(vec![("w".into(), ours.clone())], &HashMap::new(), &config)?;
        let settings = ParamsAdamW {
            lr: 0.0,
            beta1: BETAS[0],
            beta2: BETAS[1],
            eps: EPSILON,
            weight_decay: config.weight_decay,
        };
        let mut reference = AdamW::new(vec![theirs.clone()], settings)?;
        for step in 0..config.steps {
            let gradient = |weight: &Var| {
                (weight.as_tensor() - random(step as u64, (3, 4)))?.sqr()?.backward()
            };
            optimiser.step(&[gradient(&ours)?, gradient(&ours)?], step, &Device::Cpu)?;
            reference.set_learning_rate(config.learning_rate * schedule(step, config.steps));
            reference.step(&gradient(&theirs)?)?;
        }
        assert!(relative_error(&ours, &theirs) < 1e-5);
        assert!(relative_error(&ours, &random(1, (3, 4))) > 0.1);
        Ok(())
    }
}
