//! From pairwise probabilities to tracks. A track holds at most one keypoint of each photo and a
//! keypoint lies in one track, so the matches that tracks imply are cycle-consistent.
//!
//! The objective is a sum over the pairs of keypoints that share a track and whose photos were
//! compared: each adds its probability minus a threshold. Two moves raise the objective and never
//! lower it: merging two tracks, and reassigning all the keypoints of one photo.

use std::collections::{BTreeMap, BTreeSet};

use super::assign::assign_monitored;
use crate::monitor::Portion;
use crate::{Error, Monitor, Result};

/// This is lower than a lone pair's threshold, because one unsure pair is no evidence against the
/// rest of a track.
const THRESHOLD: f32 = 0.3;
/// Smaller probabilities count as zero, which keeps the links sparse.
const NEGLIGIBLE: f32 = 0.02;
const PASSES: usize = 2;
/// The work between two calls of the monitor.
const MERGES_PER_SLICE: usize = 256;
const KEYPOINTS_PER_SLICE: usize = 32;

/// A photo, and one of its keypoints.
type Node = [usize; 2];

/// The probable matches between the keypoints of a set.
pub struct Links {
    /// For each keypoint of each photo, its possible partners.
    partners: Vec<Vec<Vec<(Node, f32)>>>,
    /// For each photo, the photos that it was matched with.
    compared: Vec<BTreeSet<usize>>,
    all_finite: bool,
}

/// A division of all keypoints into tracks.
struct Partition<'a> {
    links: &'a Links,
    /// Each track's keypoints, by photo. Some tracks are empty.
    tracks: Vec<BTreeMap<usize, usize>>,
    /// For each keypoint of each photo, its index in `tracks`.
    track_of: Vec<Vec<usize>>,
}

impl Links {
    /// For photos with these numbers of keypoints.
    pub fn new(counts: Vec<usize>) -> Self {
        Self {
            compared: vec![BTreeSet::new(); counts.len()],
            partners: counts.into_iter().map(|count| vec![Vec::new(); count]).collect(),
            all_finite: true,
        }
    }

    pub fn add(&mut self, [a, b]: [usize; 2], cells: impl Iterator<Item = ([usize; 2], f32)>) {
        self.compared[a].insert(b);
        self.compared[b].insert(a);
        for ([i, j], probability) in cells {
            self.all_finite &= probability.is_finite();
            if probability > NEGLIGIBLE {
                self.partners[a][i].push(([b, j], probability));
                self.partners[b][j].push(([a, i], probability));
            }
        }
    }

    /// The tracks through two photos or more, in the order of their first keypoints.
    pub fn tracks(&self, monitor: &mut dyn Monitor) -> Result<Vec<Vec<Option<usize>>>> {
        if !self.all_finite {
            return Err(Error::not_finite());
        }
        let photos = self.partners.len();
        let strong_links = self.strong_links();
        let mut partition = Partition::singletons(self);
        // In each pass, merging is one step, and so is each photo.
        let share = |step: usize| step as f32 / (PASSES * (1 + photos)) as f32;
        for first_step in (0..PASSES).map(|pass| pass * (1 + photos)) {
            let mut tried = BTreeSet::new();
            for slice in strong_links.chunks(MERGES_PER_SLICE) {
                for nodes in slice {
                    let tracks = nodes.map(|[photo, keypoint]| partition.track_of[photo][keypoint]);
                    partition.merge(tracks, &mut tried);
                }
                monitor.progress(share(first_step))?;
            }
            for photo in 0..photos {
                let step = first_step + 1 + photo;
                partition
                    .reassign(photo, &mut Portion::new(monitor, share(step)..share(step + 1)))?;
            }
        }
        let mut tracks =
            Vec::from_iter(partition.tracks.into_iter().filter(|track| track.len() > 1));
        tracks.sort();
        let by_photo =
            |track: &BTreeMap<_, _>| (0..photos).map(|photo| track.get(&photo).copied()).collect();
        Ok(tracks.iter().map(by_photo).collect())
    }

    /// The pairs of keypoints whose probability passes the threshold, the most probable first.
    fn strong_links(&self) -> Vec<[Node; 2]> {
        let mut strong = Vec::new();
        for (photo, keypoints) in self.partners.iter().enumerate() {
            for (keypoint, partners) in keypoints.iter().enumerate() {
                for &(other, probability) in partners {
                    if other[0] > photo && probability > THRESHOLD {
                        strong.push(([[photo, keypoint], other], probability));
                    }
                }
            }
        }
        strong.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        strong.into_iter().map(|(nodes, _)| nodes).collect()
    }
}

impl<'a> Partition<'a> {
    /// Puts each keypoint in a track of its own.
    fn singletons(links: &'a Links) -> Self {
        let mut tracks = Vec::new();
        let mut track_of = Vec::new();
        for (photo, keypoints) in links.partners.iter().enumerate() {
            track_of.push(Vec::from_iter(tracks.len()..tracks.len() + keypoints.len()));
            tracks.extend((0..keypoints.len()).map(|keypoint| BTreeMap::from([(photo, keypoint)])));
        }
        Self { links, tracks, track_of }
    }

    /// The rise in the objective if the node joins `track`, which has no keypoint of its photo.
    fn gain(&self, [photo, keypoint]: Node, track: usize) -> f32 {
        let members = &self.tracks[track];
        let partners = self.links.partners[photo][keypoint].iter();
        let support = partners.filter(|([other, index], _)| members.get(other) == Some(index));
        let compared =
            self.links.compared[photo].iter().filter(|other| members.contains_key(other));
        support.map(|(_, probability)| probability).sum::<f32>()
            - THRESHOLD * compared.count() as f32
    }

    /// Merges two tracks if that raises the objective. `tried` holds the pairs of tracks that have
    /// been weighed, with their sizes at the time, so that no pair is weighed twice.
    fn merge(&mut self, mut pair: [usize; 2], tried: &mut BTreeSet<[(usize, usize); 2]>) {
        pair.sort_by_key(|&track| (self.tracks[track].len(), track));
        let [small, large] = pair;
        if small == large || !tried.insert(pair.map(|track| (track, self.tracks[track].len()))) {
            return;
        }
        let members = || self.tracks[small].iter();
        if members().all(|(photo, _)| !self.tracks[large].contains_key(photo))
            && members().map(|(&photo, &keypoint)| self.gain([photo, keypoint], large)).sum::<f32>()
                > 0.0
        {
            std::mem::take(&mut self.tracks[small])
                .into_iter()
                .for_each(|node| self.put(node.into(), large));
        }
    }

    /// Takes a photo's keypoints out of their tracks, and gives them the best ones.
    fn reassign(&mut self, photo: usize, monitor: &mut dyn Monitor) -> Result<()> {
        let partners = &self.links.partners[photo];
        for &track in &self.track_of[photo] {
            self.tracks[track].remove(&photo);
        }
        let mut gains = BTreeMap::new();
        for (keypoint, partners) in partners.iter().enumerate() {
            if keypoint.is_multiple_of(KEYPOINTS_PER_SLICE) {
                monitor.progress(0.0)?;
            }
            for track in partners.iter().map(|&([other, index], _)| self.track_of[other][index]) {
                gains
                    .entry((keypoint, track))
                    .or_insert_with(|| self.gain([photo, keypoint], track));
            }
        }
        gains.retain(|_, gain| *gain > 0.0);
        let candidates = Vec::from_iter(BTreeSet::from_iter(gains.keys().map(|&(_, track)| track)));
        let mut scores = vec![0.0; partners.len() * candidates.len()];
        for ((keypoint, track), gain) in gains {
            let column = candidates.partition_point(|&other| other < track);
            scores[keypoint * candidates.len() + column] = gain;
        }
        let mut chosen = vec![None; partners.len()];
        for [keypoint, column] in assign_monitored(&scores, candidates.len(), Some(0.0), monitor)? {
            chosen[keypoint] = Some(candidates[column]);
        }
        for (keypoint, track) in chosen.into_iter().enumerate() {
            let track = track.unwrap_or_else(|| {
                self.tracks.push(BTreeMap::new());
                self.tracks.len() - 1
            });
            self.put([photo, keypoint], track);
        }
        Ok(())
    }

    fn put(&mut self, [photo, keypoint]: Node, track: usize) {
        self.tracks[track].insert(photo, keypoint);
        self.track_of[photo][keypoint] = track;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_other_photos_outvote_one_wrong_pair() -> Result<()> {
        // Photo 3 lacks the second part, and photo 4's only point is a stray one.
        let mut links = Links::new(vec![2, 2, 2, 1, 1, 2]);
        for [a, b] in [[0, 2], [1, 2], [0, 5], [1, 5], [2, 5]] {
            links.add([a, b], [([0, 0], 0.9), ([1, 1], 0.9)].into_iter());
        }
        links.add([0, 1], [([0, 1], 0.99), ([1, 0], 0.99)].into_iter());
        for photo in [0, 1, 2, 5] {
            links.add([photo, 3], [([0, 0], 0.8)].into_iter());
            links.add([photo, 4], [([1, 0], if photo == 0 { 0.7 } else { 0.0 })].into_iter());
        }
        let first = Some(0);
        let second = Some(1);
        assert_eq!(
            links.tracks(&mut ())?,
            [
                [first, first, first, first, None, first],
                [second, second, second, None, None, second]
            ]
        );
        Ok(())
    }

    #[test]
    fn no_keypoint_is_ever_in_two_tracks() -> Result<()> {
        let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(0);
        for _ in 0..100 {
            let counts: Vec<usize> = (0..5).map(|_| rng.random_range(1..5)).collect();
            let mut links = Links::new(counts.clone());
            for (a, b) in (0..5).flat_map(|b| (0..b).map(move |a| (a, b))) {
                let cells = (0..counts[a] * counts[b])
                    .map(|cell| ([cell / counts[b], cell % counts[b]], rng.random()));
                links.add([a, b], cells);
            }
            let tracks = links.tracks(&mut ())?;
            assert!(!tracks.is_empty());
            for photo in 0..5 {
                let used = Vec::from_iter(tracks.iter().filter_map(|track| track[photo]));
                assert_eq!(BTreeSet::from_iter(&used).len(), used.len());
            }
        }
        Ok(())
    }
}
