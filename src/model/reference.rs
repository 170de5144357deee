//! Whether a device computes what the CPU does, judged on the example pair.

use candle_core::{Device, Tensor};

use super::{AttributedGraph, Backbone, Head, Model, PairBatch};
use crate::scene::{EXAMPLES, Scene};
use crate::{Error, Result};

/// Half precision and int8 stay well within these; a wrong kernel does not.
const LEAST_COSINE: f32 = 0.97;
const MOST_CELL_ERROR: f32 = 0.1;

/// What a backbone, and perhaps a head after it, make of the example pair.
pub struct Reference {
    features: Vec<Vec<f32>>,
    cells: Vec<f32>,
}

/// The example scenes and a backbone's features of them.
struct Described {
    scenes: [Scene; 2],
    features: Vec<Tensor>,
}

impl Described {
    fn new(backbone: &Backbone, side: u32) -> Result<Self> {
        let scenes = [EXAMPLES[0].scene(side, None)?, EXAMPLES[1].scene(side, None)?];
        Ok(Self { features: backbone.features(&scenes.each_ref())?, scenes })
    }

    fn vectors(&self) -> Result<Vec<Vec<f32>>> {
        Ok(Tensor::cat(&self.features, 0)?.to_vec2()?)
    }

    /// The soft matching of a head that is on `device`.
    fn cells(&self, head: &Head, device: &Device) -> Result<Vec<f32>> {
        let pair = [0, 1].map(|side| AttributedGraph {
            graph: &self.scenes[side].graph,
            features: &self.features[side],
        });
        let prediction = head.forward(&PairBatch::on(device, &[pair], false)?, None)?;
        Ok(prediction.matrix.flatten_all()?.to_vec1()?)
    }
}

impl Reference {
    /// The features alone, for crops of `side` pixels.
    pub fn of_backbone(backbone: &Backbone, side: u32) -> Result<Self> {
        Ok(Self { features: Described::new(backbone, side)?.vectors()?, cells: Vec::new() })
    }

    /// Fails if the soft matching is not finite, or if the model's heads disagree on it.
    pub fn of(model: &Model) -> Result<Self> {
        let described = Described::new(&model.backbone, model.config.image_size)?;
        let cells = described.cells(&model.head, &Device::Cpu)?;
        if !cells.iter().all(|cell| cell.is_finite()) {
            return Err(Error::not_finite());
        }
        let reference = Self { features: described.vectors()?, cells };
        if let Some(head) = &model.gpu_head {
            let _turn = model.backbone.take_turn();
            let cells = described.cells(head, model.backbone.device())?;
            Self { features: Vec::new(), cells }.agrees_with(&reference)?;
        }
        Ok(reference)
    }

    /// Fails if the two differ by more than rounding. Returns the least cosine between their features.
    pub fn agrees_with(&self, expected: &Self) -> Result<f32> {
        let mut least = 1f32;
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        for (found, wanted) in self.features.iter().zip(&expected.features) {
            let cosine = dot(found, wanted) / (dot(found, found) * dot(wanted, wanted)).sqrt();
            if cosine.is_nan() || cosine < LEAST_COSINE {
                return Err(Error::Compute(format!(
                    "the backbone's features have a cosine of {cosine} to the right ones"
                )));
            }
            least = least.min(cosine);
        }
        for (found, wanted) in self.cells.iter().zip(&expected.cells) {
            if found.is_nan() || (found - wanted).abs() > MOST_CELL_ERROR {
                return Err(Error::Compute(format!(
                    "the head gives {found} where {wanted} is right"
                )));
            }
        }
        Ok(least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_backbone_or_head_is_told_from_rounding() {
        let verdict = |features: [f32; 2], cell: f32| {
            let expected = Reference { features: vec![vec![1.0, 0.0]], cells: vec![0.9] };
            let found = Reference { features: vec![features.to_vec()], cells: vec![cell] };
            found
                .agrees_with(&expected)
                .map_or_else(|error| error.to_string(), |_| "agrees".to_owned())
        };
        assert_eq!(verdict([0.99, 0.02], 0.91), "agrees");
        for features in [[1.0, 0.5], [0.0, 0.0], [f32::NAN, 0.0]] {
            assert!(verdict(features, 0.9).contains("backbone"));
        }
        for cell in [0.5, f32::NAN] {
            assert!(verdict([1.0, 0.0], cell).contains("head"));
        }
    }
}
