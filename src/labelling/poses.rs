//! The pose that a wide view suggests, by consensus among its peaks.

use glam::Affine2;

use super::evidence::Evidence;
use super::geometry::{Correspondence, corners_of, fit_similarity, is_mirrored, scale_of};
use super::shape::Shape;

const PEAKS_PER_KEYPOINT: usize = 3;
/// A peak whose logit is this far below the best has 1/e of the weight.
const PEAK_TEMPERATURE: f32 = 4.0;
/// Poses are tried through each pair of this many of the strongest peaks, and of anchors.
const SEED_PEAKS: usize = 24;
const SEED_ANCHORS: usize = 12;
/// The strongest anchors, which vote on the poses.
const VOTING_ANCHORS: usize = 64;
/// How far from a pose's prediction a peak may lie and still support it, in object space.
const TOLERANCE: f32 = 0.1;
/// This many of the best poses are fitted again to their supporters.
const POLISHED: usize = 24;
/// Poses that put the frame's corners closer than this, in object space, are one.
const DISTINCT: f32 = 0.1;
/// What a pose's surprise takes from the logarithm of its support.
const SURPRISE_WEIGHT: f32 = 0.3;
/// The weight of a peak that has no heat, and stands on the descriptors alone.
const LEAST_STRENGTH: f32 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub pose: Affine2,
    /// The logarithm of its support, less its surprise.
    pub score: f32,
}

/// `guides` are the keypoints to go by, and `surprise` is the prior.
pub fn likeliest_pose(
    shape: &Shape,
    guides: &[usize],
    evidence: &Evidence,
    surprise: impl Fn(Affine2) -> f32,
) -> Option<Candidate> {
    let peaks = strongest_first(peaks(shape, guides, evidence));
    let mut anchors = strongest_first(evidence.anchors.clone());
    anchors.truncate(VOTING_ANCHORS);
    anchors.iter_mut().for_each(|anchor| anchor.weight /= VOTING_ANCHORS as f32);
    let seeds = Vec::from_iter(
        peaks.iter().take(SEED_PEAKS).chain(anchors.iter().take(SEED_ANCHORS)).copied(),
    );
    let voters = [peaks, anchors].concat();

    let cell_size = evidence.cell_size();
    let supporters = |pose: Affine2| {
        let variance = (TOLERANCE * scale_of(pose)).powi(2) + (0.4 * cell_size).powi(2);
        voters.iter().map(move |voter| {
            let squared_miss = pose.transform_point2(voter.from).distance_squared(voter.to);
            let closeness = (1.0 - squared_miss / (6.0 * variance)).max(0.0).powi(3);
            Correspondence { weight: voter.weight * closeness, ..*voter }
        })
    };
    let plausible_scales = cell_size..3.0 * scale_of(evidence.view);
    let scored = |pose: Affine2| {
        plausible_scales.contains(&scale_of(pose)).then(|| {
            let support: f32 = supporters(pose).map(|voter| voter.weight).sum();
            Candidate { pose, score: support.ln() - SURPRISE_WEIGHT * surprise(pose) }
        })
    };

    let sides: &[bool] = if shape.is_symmetric { &[false] } else { &[false, true] };
    let pairs = (0..seeds.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let pairs = pairs.map(|pair| pair.map(|index| seeds[index]));
    let tried = pairs
        .filter(|[first, second]| first.from.distance(second.from) > 0.15)
        .flat_map(|pair| sides.iter().filter_map(move |&mirrored| fit_similarity(&pair, mirrored)));
    let polish = |candidate: Candidate| {
        (0..2).fold(candidate, |best, _| {
            let pairs = Vec::from_iter(supporters(best.pose));
            fit_similarity(&pairs, is_mirrored(best.pose)).and_then(&scored).unwrap_or(best)
        })
    };
    let rough = distinct(tried.filter_map(&scored).collect());
    rough.into_iter().map(polish).max_by(|a, b| a.score.total_cmp(&b.score))
}

/// The best few peaks of each guide. The weights of all the best ones add up to at most 1.
fn peaks(shape: &Shape, guides: &[usize], evidence: &Evidence) -> Vec<Correspondence> {
    let of_keypoint = |&keypoint: &usize| {
        let logits = evidence.logits.row(keypoint);
        let peaks = evidence.peaks(keypoint);
        let highest = peaks.first().map_or(0.0, |&peak| logits[peak]);
        peaks.into_iter().take(PEAKS_PER_KEYPOINT).map(move |peak| {
            let rank = ((logits[peak] - highest) / PEAK_TEMPERATURE).exp();
            let strength = (evidence.heat(keypoint, peak).max(0.0) + LEAST_STRENGTH).min(1.0);
            Correspondence {
                from: shape.keypoints[keypoint],
                to: evidence.position(keypoint, logits, peak),
                weight: rank * strength / guides.len() as f32,
            }
        })
    };
    guides.iter().flat_map(of_keypoint).collect()
}

fn strongest_first(mut pairs: Vec<Correspondence>) -> Vec<Correspondence> {
    pairs.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    pairs
}

/// The best candidates, without those that are nearly the same as a better one.
fn distinct(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut kept: Vec<Candidate> = Vec::new();
    for candidate in candidates {
        if kept.len() < POLISHED
            && kept.iter().all(|better| separation(better.pose, candidate.pose) > DISTINCT)
        {
            kept.push(candidate);
        }
    }
    kept
}

/// The mean distance between the corners of two poses' frames, in the first's object space.
pub fn separation(first: Affine2, second: Affine2) -> f32 {
    let corners = corners_of(first).into_iter().zip(corners_of(second));
    corners.map(|(a, b)| a.distance(b)).sum::<f32>() / (4.0 * scale_of(first))
}
