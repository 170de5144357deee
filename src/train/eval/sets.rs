//! Scoring tracks through sets of photos, by the F1 of the matches that they imply for each pair.

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;

use super::comparison::Comparison;
use super::score::f1;
use super::trials::{Sample, SamplePoints};
use super::{Protocol, Settings, Trials};
use crate::matching::{DescribedPair, MatchOptions, StageTimes, match_described, track_described};
use crate::model::{AttributedGraph, Model};
use crate::scene::Graph;
use crate::train::dataset::{Dataset, LEAST_SHARED};
use crate::train::features::{self, FeatureCache};
use crate::train::generator;

const SET_SIZE: usize = 10;

/// Every photo keeps all its labelled points. The baseline is each pair alone, with `allow_unmatched`.
pub fn evaluate_sets(
    model: &Model,
    dataset: &Dataset,
    settings: Settings,
    cache: Option<&FeatureCache>,
) -> Result<Comparison> {
    ensure!(
        matches!(settings.protocol, Protocol::Standard | Protocol::AllLabelled),
        "sets are scored with all labelled points in the dataset's own crops; leave out --protocol"
    );
    Comparison::new(model, dataset, ["f1", "pair by pair"], |members| {
        let rng = &mut generator(settings.seed, &dataset.objects[members[0]].category, 1);
        let count = if members.len() <= SET_SIZE {
            1
        } else {
            settings.pairs.div_ceil(SET_SIZE * (SET_SIZE - 1) / 2)
        };
        let sets = Vec::from_iter(
            (0..count).map(|_| Vec::from_iter(members.choose_multiple(rng, SET_SIZE).copied())),
        );
        let (trials, sides) = Trials::of_objects(dataset, &sets.concat(), rng)?;
        let described = trials.describe(model, cache)?;
        let prepare = |side: &SamplePoints| {
            let Sample { object, view, .. } = &trials.samples[side.sample];
            let graph = Graph::new(&trials.points(side), view.crop);
            let labels = Vec::from_iter(object.keypoints.keys().copied());
            Ok((features::of_nodes(&described[side.sample], &side.rows, &graph)?, graph, labels))
        };
        let mut scores = Vec::new();
        for set in sides.chunks(sets[0].len()) {
            let set = set.iter().map(prepare).collect::<Result<Vec<_>>>()?;
            let (sides, labels): (Vec<_>, Vec<_>) = set
                .iter()
                .map(|(features, graph, labels)| (AttributedGraph { graph, features }, &labels[..]))
                .unzip();
            scores.extend(score_set(model, &sides, &labels)?);
        }
        Ok(scores)
    })
}

fn score_set(model: &Model, sides: &[AttributedGraph], labels: &[&[u32]]) -> Result<Vec<[f64; 2]>> {
    let shared =
        |[a, b]: [usize; 2]| labels[a].iter().filter(|label| labels[b].contains(label)).count();
    let pairs = (0..sides.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
    let pairs = Vec::from_iter(pairs.filter(|&pair| shared(pair) >= LEAST_SHARED));
    let options = MatchOptions { allow_unmatched: true, return_matrix: false };
    let described =
        pairs.iter().map(|pair| DescribedPair { sides: pair.map(|photo| sides[photo]), options });
    let (alone, _) = match_described(model, &Vec::from_iter(described))?;
    let tracks = track_described(model, sides, &mut StageTimes::default())?.tracks;
    let scores = pairs.into_iter().zip(alone).map(|([a, b], alone)| {
        let tracked = Vec::from_iter(tracks.iter().filter_map(|track| track[a].zip(track[b])));
        let alone = Vec::from_iter(alone.matches.iter().map(|found| (found.source, found.target)));
        [tracked, alone].map(|matches| {
            f1(matches.iter().map(|&(i, j)| labels[a][i] == labels[b][j]), shared([a, b]))
        })
    });
    Ok(scores.collect())
}
