//! Whether a device computes what the CPU does, judged on the built-in pair.

use candle_core::Tensor;

use super::assign::not_finite;
use super::{FeaturePair, MatchOptions, Matcher, Pair};
use crate::scene::{EXAMPLES, Example, Limits, Photo, Point, Rect, Scene};
use crate::{Error, Result};

/// Half precision and int8 stay well within these; a wrong kernel does not.
const LEAST_COSINE: f32 = 0.97;
const MOST_CELL_ERROR: f32 = 0.1;

/// The example pair. With a `count`, each photo has that many evenly spread keypoints in place of
/// its own.
pub fn built_in_pair(side: u32, count: Option<usize>) -> Result<Pair> {
    let limits = Limits { max_keypoints: usize::MAX, ..Limits::default() };
    let scene = |example: &Example| -> Result<Scene> {
        let photo = Photo::open(example.photo, &limits)?;
        let points = match count {
            Some(count) => spread_over(photo.bounds(), count),
            None => serde_json::from_str(example.keypoints)
                .map_err(|error| Error::Labels(error.to_string()))?,
        };
        Scene::new(&photo, &points, None, side, &limits)
    };
    let (source, target) = rayon::join(|| scene(&EXAMPLES[0]), || scene(&EXAMPLES[1]));
    Ok(Pair { source: source?, target: target?, options: MatchOptions::default() })
}

/// The R2 low-discrepancy sequence, which covers the area evenly for any count.
fn spread_over(area: Rect, count: usize) -> Vec<Point> {
    (1..=count)
        .map(|index| {
            area.absolute([0.754_877_7, 0.569_840_3].map(|step| (step * index as f32).fract()))
        })
        .collect()
}

/// One matcher's features and soft matching for the built-in pair.
pub struct Reference {
    features: Vec<Vec<f32>>,
    cells: Vec<f32>,
}

impl Reference {
    pub fn of(matcher: &Matcher) -> Result<Self> {
        let pair = built_in_pair(matcher.info().image_size, None)?;
        let features = matcher.describe_all(&[&pair.source, &pair.target], &mut ())?;
        let described =
            FeaturePair { source: &features[0], target: &features[1], options: pair.options };
        let soft = matcher.soft_features(&[described], &mut ())?;
        let cells: Vec<f32> =
            soft.iter().flat_map(|soft| soft.cells()).map(|(_, cell)| cell).collect();
        if !cells.iter().all(|cell| cell.is_finite()) {
            return Err(not_finite());
        }
        let vectors = Tensor::cat(&[features[0].vectors(), features[1].vectors()], 0)?;
        Ok(Self { features: vectors.to_vec2()?, cells })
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
