//! Many photos at once: which pairs to match, and the limits on a set.

use std::time::Instant;

use anyhow::Result;

use super::tracks::Links;
use super::{DescribedPair, MatchOptions, StageTimes, Tracks, soft_matchings};
use crate::model::{Model, Side};
use crate::{Fault, Part};

/// In a larger set, each photo is matched with those this far before and after it, round the set,
/// so that time grows no faster than the number of photos.
const OFFSETS: [usize; 12] = [1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233];
/// Pairs whose soft matchings are held at once.
const CHUNK: usize = 64;

/// The largest set that is accepted.
#[derive(Clone, Copy, Debug)]
pub struct SetLimits {
    /// The most photos in a set.
    pub max_set_images: usize,
    /// The most keypoints on all of a set's photos together.
    pub max_set_keypoints: usize,
}

impl Default for SetLimits {
    fn default() -> Self {
        Self { max_set_images: 256, max_set_keypoints: 8192 }
    }
}

impl SetLimits {
    /// Refuses a set with this many photos, and this many keypoints in all, if it is past a limit.
    pub fn check(&self, images: usize, keypoints: usize) -> crate::Result<()> {
        let Self { max_set_images, max_set_keypoints } = *self;
        let (fault, message) = if images < 2 {
            (
                Fault::TooFewPhotos,
                format!("a set needs at least 2 photos, and this has {images}; send more"),
            )
        } else if images > max_set_images {
            (
                Fault::TooManyPhotos,
                format!("{images} photos is past the limit of {max_set_images}; send fewer"),
            )
        } else if keypoints > max_set_keypoints {
            (
                Fault::TooManySetKeypoints,
                format!(
                    "{keypoints} keypoints in all is past the limit of {max_set_keypoints}; send fewer"
                ),
            )
        } else {
            return Ok(());
        };
        Err(fault.at(Part::Images, message))
    }
}

/// Tracks through photos whose features are known.
pub fn track_described(model: &Model, sides: &[Side], times: &mut StageTimes) -> Result<Tracks> {
    let (start, options) =
        (Instant::now(), MatchOptions { allow_unmatched: true, return_matrix: false });
    let mut links = Links::new(sides.iter().map(|side| side.graph.node_count()).collect());
    for pairs in compared_pairs(sides.len()).chunks(CHUNK) {
        let described = pairs
            .iter()
            .map(|pair| DescribedPair { sides: pair.map(|photo| sides[photo]), options });
        for (&photos, soft) in pairs.iter().zip(soft_matchings(model, &Vec::from_iter(described))?)
        {
            links.add(photos, soft.cells());
        }
    }
    times.head = start.elapsed();
    let tracks = links.tracks()?;
    times.solver = start.elapsed() - times.head;
    Ok(Tracks { model: model.config.name.clone(), tracks })
}

fn compared_pairs(count: usize) -> Vec<[usize; 2]> {
    let all = count <= 2 * OFFSETS.len() + 1;
    let pairs = (0..count).flat_map(|second| (0..second).map(move |first| [first, second]));
    pairs
        .filter(|[a, b]| all || OFFSETS.contains(&(b - a)) || OFFSETS.contains(&(count + a - b)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_sets_compare_every_pair_and_large_ones_grow_linearly() {
        assert_eq!(
            [2, 10, 25, 1000].map(|count| compared_pairs(count).len()),
            [1, 45, 300, 12_000]
        );
    }
}
