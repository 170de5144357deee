//! Many photos at once: which pairs to match, and the limits on a set.

use super::cost::Cost;
use super::tracks::Links;
use super::{DescribedPair, Features, MatchOptions, Matcher, Tracks, soft_matchings};
use crate::model::{AttributedGraph, Model};
use crate::monitor::Portion;
use crate::scene::Scene;
use crate::{Fault, Monitor, Part, Result, Stage};

/// In a large set, each photo is matched only with the photos at these distances before and after
/// it, wrapping at the ends, so that time grows no faster than the number of photos.
const OFFSETS: [usize; 12] = [1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233];
/// The most pairs whose soft matchings are held at once.
const PAIRS_AT_ONCE: usize = 64;
/// Large pairs are held only up to this many cells in all.
const CELLS_AT_ONCE: usize = 1 << 22;
/// The head's share of the time from features to tracks. Solving for the tracks takes the rest.
const HEAD_SHARE: f32 = 0.95;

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
    pub fn check(&self, images: usize, keypoints: usize) -> Result<()> {
        let Self { max_set_images, max_set_keypoints } = *self;
        let refuse = |fault: Fault, message: String| Err(fault.at(Part::Images, message));
        if images < 2 {
            refuse(
                Fault::TooFewPhotos,
                format!("a set needs at least 2 photos, and this has {images}; send more"),
            )
        } else if images > max_set_images {
            refuse(
                Fault::TooManyPhotos,
                format!("{images} photos is past the limit of {max_set_images}; send fewer"),
            )
        } else if keypoints > max_set_keypoints {
            refuse(
                Fault::TooManySetKeypoints,
                format!(
                    "{keypoints} keypoints in all is past the limit of {max_set_keypoints}; send fewer"
                ),
            )
        } else {
            Ok(())
        }
    }
}

impl Matcher {
    /// Finds cycle-consistent tracks through `scenes`, running the backbone once on each.
    pub fn match_set(&self, scenes: &[Scene]) -> Result<Tracks> {
        self.match_set_monitored(scenes, &mut ())
    }

    /// [`Self::match_set`] without the backbone's work, for photos whose features are known.
    pub fn track_features(
        &self,
        photos: &[&Features],
        monitor: &mut dyn Monitor,
    ) -> Result<Tracks> {
        let photos = photos.iter().map(|features| self.head_input(features));
        track_described(&self.model, &photos.collect::<Result<Vec<_>>>()?, monitor)
    }

    pub(crate) fn match_set_monitored(
        &self,
        scenes: &[Scene],
        monitor: &mut dyn Monitor,
    ) -> Result<Tracks> {
        let share = set_cost(scenes).backbone_share();
        let features =
            self.describe_all(&Vec::from_iter(scenes), &mut Portion::new(monitor, 0.0..share))?;
        self.track_features(&Vec::from_iter(&features), &mut Portion::new(monitor, share..1.0))
    }
}

/// The cost of [`Matcher::match_set`].
pub fn set_cost(scenes: &[Scene]) -> Cost {
    let pairs = compared_pairs(scenes.len()).into_iter();
    Cost::new(scenes.len(), pairs.map(|pair| pair.map(|photo| scenes[photo].graph.node_count())))
}

/// Tracks through photos whose features are known.
pub fn track_described(
    model: &Model,
    photos: &[AttributedGraph],
    monitor: &mut dyn Monitor,
) -> Result<Tracks> {
    let options = MatchOptions { allow_unmatched: true, return_matrix: false };
    let mut links = Links::new(photos.iter().map(|photo| photo.graph.node_count()).collect());
    let all_pairs = compared_pairs(photos.len());
    let share = |pairs: usize| HEAD_SHARE * (pairs as f32 / all_pairs.len() as f32);
    let mut done = 0;
    while done < all_pairs.len() {
        let pairs = next_pairs(&all_pairs[done..], photos);
        let described = pairs
            .iter()
            .map(|pair| DescribedPair { sides: pair.map(|photo| photos[photo]), options });
        let portion = &mut Portion::new(monitor, share(done)..share(done + pairs.len()));
        let soft = soft_matchings(model, &Vec::from_iter(described), portion)?;
        for (&pair, soft) in pairs.iter().zip(soft) {
            Stage::Solver.time(portion, || links.add(pair, soft.cells()));
            portion.progress(1.0)?;
        }
        done += pairs.len();
    }
    let portion = &mut Portion::new(monitor, HEAD_SHARE..1.0);
    let tracks = Stage::Solver.time_in_slices(portion, |monitor| links.tracks(monitor))?;
    Ok(Tracks { model: model.config.name.clone(), tracks })
}

/// As many of the first `remaining` pairs as may be held at once, and at least one.
fn next_pairs<'a>(remaining: &'a [[usize; 2]], photos: &[AttributedGraph]) -> &'a [[usize; 2]] {
    let mut cells = 0;
    let fits = |[a, b]: &&[usize; 2]| {
        cells += photos[*a].graph.node_count() * photos[*b].graph.node_count();
        cells <= CELLS_AT_ONCE
    };
    &remaining[..remaining.iter().take(PAIRS_AT_ONCE).take_while(fits).count().max(1)]
}

/// The pairs of photos that the head sees, in a set of `count`.
fn compared_pairs(count: usize) -> Vec<[usize; 2]> {
    let compare_all = count <= 2 * OFFSETS.len() + 1;
    let pairs = (0..count).flat_map(|second| (0..second).map(move |first| [first, second]));
    let is_at_offset =
        |[a, b]: [usize; 2]| OFFSETS.contains(&(b - a)) || OFFSETS.contains(&(count + a - b));
    pairs.filter(|&pair| compare_all || is_at_offset(pair)).collect()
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
