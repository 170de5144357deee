//! Matching pairs of photos: the backbone, the head, and then the Hungarian step.

use rayon::prelude::*;

use super::cost::Cost;
use super::{
    DescribedPair, Features, MatchOptions, Matcher, Matching, SoftMatching, StageTimes,
    soft_matchings,
};
use crate::model::Model;
use crate::monitor::Portion;
use crate::scene::{EXAMPLES, Scene};
use crate::{Monitor, Result, Stage};

/// The head's share of the time from features to matches. The Hungarian step takes the rest.
const HEAD_SHARE: f32 = 0.8;
/// The Hungarian step takes at most some milliseconds on a matrix with this many cells.
pub const QUICKLY_SOLVED_CELLS: usize = 1 << 16;
/// The pairs that each core solves between two calls of the monitor.
const PAIRS_PER_CORE: usize = 16;

/// Two scenes to match.
#[derive(Clone, Debug)]
pub struct Pair {
    /// The photo whose keypoints are the matches' `source`.
    pub source: Scene,
    /// The photo whose keypoints are the matches' `target`.
    pub target: Scene,
    /// How to match them.
    pub options: MatchOptions,
}

/// Two photos to match, which [`Matcher::describe`] has already seen.
#[derive(Clone, Copy, Debug)]
pub struct FeaturePair<'a> {
    /// The photo whose keypoints are the matches' `source`.
    pub source: &'a Features,
    /// The photo whose keypoints are the matches' `target`.
    pub target: &'a Features,
    /// How to match them.
    pub options: MatchOptions,
}

impl Pair {
    /// The example pair. With a `count`, each photo has that many evenly spread keypoints.
    pub(crate) fn example(side: u32, count: Option<usize>) -> Result<Self> {
        let [source, target] = EXAMPLES.each_ref().map(|example| example.scene(side, count));
        Ok(Self { source: source?, target: target?, options: MatchOptions::default() })
    }

    pub(crate) fn scenes(&self) -> [&Scene; 2] {
        [&self.source, &self.target]
    }

    pub(crate) fn cost(pairs: &[&Self]) -> Cost {
        let counts = pairs.iter().map(|pair| pair.scenes().map(|scene| scene.graph.node_count()));
        Cost::new(2 * pairs.len(), counts)
    }
}

impl Matcher {
    /// Finds which keypoint of the source matches which of the target.
    pub fn match_pair(&self, pair: &Pair) -> Result<Matching> {
        Ok(self.match_batch(&[pair])?.0.remove(0))
    }

    /// Matches several pairs at once. A pair's result does not depend on the others.
    pub fn match_batch(&self, pairs: &[&Pair]) -> Result<(Vec<Matching>, StageTimes)> {
        let mut times = StageTimes::default();
        let soft = self.soft_batch(pairs, &mut times)?;
        Ok((decide_all(&soft, &mut times)?, times))
    }

    /// [`Self::match_batch`] without the backbone's work, for photos whose features are known.
    pub fn match_features(
        &self,
        pairs: &[FeaturePair],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<Matching>> {
        let soft = self.soft_features(pairs, &mut Portion::new(monitor, 0.0..HEAD_SHARE))?;
        decide_all(&soft, &mut Portion::new(monitor, HEAD_SHARE..1.0))
    }

    /// The part of [`Self::match_batch`] that needs the model: all but the Hungarian step.
    pub(crate) fn soft_batch(
        &self,
        pairs: &[&Pair],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<SoftMatching>> {
        let share = Pair::cost(pairs).backbone_share();
        let scenes = Vec::from_iter(pairs.iter().flat_map(|pair| pair.scenes()));
        let features = self.describe_all(&scenes, &mut Portion::new(monitor, 0.0..share))?;
        let described = pairs
            .iter()
            .zip(features.as_chunks().0)
            .map(|(pair, [source, target])| FeaturePair { source, target, options: pair.options });
        self.soft_features(&Vec::from_iter(described), &mut Portion::new(monitor, share..1.0))
    }

    pub(crate) fn soft_features(
        &self,
        pairs: &[FeaturePair],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<SoftMatching>> {
        let described = pairs.iter().map(|pair| {
            let sides = [self.head_input(pair.source)?, self.head_input(pair.target)?];
            Ok(DescribedPair { sides, options: pair.options })
        });
        soft_matchings(&self.model, &described.collect::<Result<Vec<_>>>()?, monitor)
    }
}

/// [`Matcher::match_batch`] for the trainer, which computes and caches features itself.
pub fn match_described(
    model: &Model,
    pairs: &[DescribedPair],
) -> Result<(Vec<Matching>, StageTimes)> {
    let mut times = StageTimes::default();
    let soft = soft_matchings(model, pairs, &mut times)?;
    Ok((decide_all(&soft, &mut times)?, times))
}

/// The Hungarian step for each pair. Small pairs are solved on all cores, and a large one on this
/// thread, where it can call the monitor.
fn decide_all(soft: &[SoftMatching], monitor: &mut dyn Monitor) -> Result<Vec<Matching>> {
    let mut matchings = Vec::with_capacity(soft.len());
    let share = |count: usize| count as f32 / soft.len() as f32;
    for slice in soft.chunks(PAIRS_PER_CORE * rayon::current_num_threads()) {
        let decide_if_small = |pair: &SoftMatching| {
            (pair.cell_count() <= QUICKLY_SOLVED_CELLS).then(|| pair.decide(&mut ()))
        };
        let decided: Vec<_> =
            Stage::Solver.time(monitor, || slice.par_iter().map(decide_if_small).collect());
        for (pair, decided) in slice.iter().zip(decided) {
            let done = matchings.len();
            let portion = &mut Portion::new(monitor, share(done)..share(done + 1));
            matchings.push(decided.unwrap_or_else(|| pair.decide(portion))?);
            portion.progress(1.0)?;
        }
    }
    Ok(matchings)
}
