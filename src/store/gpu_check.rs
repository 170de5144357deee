//! A GPU is used only once it has computed the example pair as the CPU does.

use candle_core::Device;

use super::Precision;
use crate::model::{Backbone, Reference};
use crate::{Error, Result};

/// Builds a backbone on `gpu` and compares it with one on the CPU, which is built meanwhile.
pub fn checked_backbone(
    gpu: &Device,
    precision: Precision,
    side: u32,
    build: impl Fn(&Device, Precision) -> Result<Backbone> + Sync,
) -> Result<Backbone> {
    let mut expected = Err(Error::Cancelled);
    let built = rayon::in_place_scope(|scope| {
        scope.spawn(|_| {
            expected = build(&Device::Cpu, Precision::F32)
                .and_then(|backbone| Reference::of_backbone(&backbone, side));
        });
        build(gpu, precision)
    });
    let expected = expected?;
    let check = |built: Result<Backbone>| -> Result<Backbone> {
        let backbone = built?;
        Reference::of_backbone(&backbone, side)?.agrees_with(&expected).map_err(disagreement)?;
        Ok(backbone)
    };
    match check(built) {
        Err(error) if precision == Precision::Auto => {
            tracing::warn!("using f32, which is slower, because f16 failed: {error}");
            check(build(gpu, Precision::F32))
        }
        checked => checked,
    }
}

pub fn disagreement(cause: Error) -> Error {
    Error::Device(format!("the GPU does not compute the example pair as the CPU does: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::model::BackboneKind;
    use crate::ops::{Arithmetic, random};
    use crate::store::BackboneWeights;

    /// The CPU stands for the GPU, and a backbone with a wrong bias for one that computes wrongly.
    #[test]
    fn a_fast_path_that_fails_gives_way_to_f32_unless_it_was_asked_for() -> Result<()> {
        let kind = BackboneKind::Dinov2Small;
        let right = BackboneWeights::open(kind, None, &HashMap::new())?;
        let mut wrong = right.clone();
        wrong.tensors.insert("layernorm.bias".to_owned(), (random(0, 384)? * 10.0)?);
        let load = |precision, fast: &BackboneWeights| {
            let build = |device: &Device, precision| {
                let weights = if precision == Precision::F32 { &right } else { fast };
                let arithmetic = Arithmetic::new(precision, device)?;
                Ok(Backbone::new(kind, 56, &weights.builder(device), arithmetic)?)
            };
            checked_backbone(&Device::Cpu, precision, 56, build).map(|built| built.precision())
        };
        assert_eq!(load(Precision::Auto, &right)?, "int8");
        assert_eq!(load(Precision::Auto, &wrong)?, "f32");
        let refusal = load(Precision::F16, &wrong).unwrap_err().to_string();
        assert!(refusal.contains("does not compute the example pair"), "{refusal}");
        Ok(())
    }
}
