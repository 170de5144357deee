//! Estimates of labelling's time and memory with the default model, for a server's scheduling.
//! Time is in ordinary pairs, each of which is two passes of the backbone.

use super::folds::fold_count;
use super::lesson::Plan;
use super::patch;
use super::refine::{STEPS, most_samples};
use super::regression::TARGETS_PER_KEYPOINT;
use crate::model::BackboneKind;

/// This many keypoints take about as long as the backbone does, in each view.
const KEYPOINTS_PER_PASS: usize = 500;

pub fn finding_cost(keypoints: usize) -> usize {
    2 * (1 + keypoints / KEYPOINTS_PER_PASS)
}

pub fn learning_cost(sources: usize, keypoints: usize) -> usize {
    let pairs_of_views = Plan::new(0, sources.max(1), keypoints).view_count() / 2;
    sources * (pairs_of_views + 2) * (1 + keypoints / KEYPOINTS_PER_PASS)
}

/// The memory that learning takes besides the photos and the template.
pub fn learning_bytes(sources: usize, keypoints: usize) -> u64 {
    let channels = BackboneKind::Dinov2Small.map_channels();
    let gram_matrices = channels * channels * size_of::<f32>();
    let sums = fold_count(keypoints).min(sources) * (gram_matrices + weight_bytes(keypoints));
    // Solving takes two more copies of each Gram matrix.
    (sums + 4 * gram_matrices) as u64 + template_bytes(keypoints)
}

/// The largest that a template is, in memory or as a file.
pub fn template_bytes(keypoints: usize) -> u64 {
    let refiner = keypoints * STEPS * most_samples(keypoints) * (patch::LENGTH + 8);
    (weight_bytes(keypoints) + refiner + (1 << 20)) as u64
}

/// The regressions' weights for wide and close views.
fn weight_bytes(keypoints: usize) -> usize {
    2 * TARGETS_PER_KEYPOINT
        * keypoints
        * BackboneKind::Dinov2Small.map_channels()
        * size_of::<f32>()
}
