//! Scoring tracks through sets of photos, by the F1 of the matches that they imply for each pair.

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;

use super::comparison::Comparison;
use super::metrics::f1;
use super::run::PreparedGraph;
use super::{Protocol, Settings, Trials};
use crate::matching::{DescribedPair, MatchOptions, StageTimes, match_described, track_described};
use crate::model::{AttributedGraph, Model};
use crate::train::dataset::{Dataset, LEAST_SHARED};
use crate::train::features::FeatureCache;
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
        let set_count = if members.len() <= SET_SIZE {
            1
        } else {
            settings.pairs.div_ceil(SET_SIZE * (SET_SIZE - 1) / 2)
        };
        let mut trials = Trials::default();
        let mut sets = Vec::new();
        for _ in 0..set_count {
            let mut set = Vec::new();
            for &index in members.sample(rng, SET_SIZE) {
                set.extend(trials.add_object(dataset, index, rng)?);
            }
            sets.push(set);
        }
        let features = trials.describe(model, cache)?;
        let mut scores = Vec::new();
        for mut set in sets {
            set.retain(|photo| features.contains_key(&photo.sample));
            let graphs = set.iter().map(|photo| trials.prepare(photo, &features));
            let graphs = graphs.collect::<Result<Vec<_>>>()?;
            let graphs = Vec::from_iter(graphs.iter().map(PreparedGraph::borrowed));
            let objects = set.iter().map(|photo| &trials.samples[photo.sample].object);
            let labels = objects.map(|object| object.keypoints.keys().copied().collect());
            scores.extend(score_set(model, &graphs, &Vec::from_iter(labels))?);
        }
        Ok(scores)
    })
}

/// For each pair in the set that shares enough labels: the tracks' F1, and that of the pair alone.
fn score_set(
    model: &Model,
    photos: &[AttributedGraph],
    labels: &[Vec<u32>],
) -> Result<Vec<[f64; 2]>> {
    let shared =
        |[a, b]: [usize; 2]| labels[a].iter().filter(|label| labels[b].contains(label)).count();
    let pairs = (0..photos.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
    let pairs = Vec::from_iter(pairs.filter(|&pair| shared(pair) >= LEAST_SHARED));
    let options = MatchOptions { allow_unmatched: true, return_matrix: false };
    let described =
        pairs.iter().map(|pair| DescribedPair { sides: pair.map(|photo| photos[photo]), options });
    let (alone, _) = match_described(model, &Vec::from_iter(described))?;
    let tracks = track_described(model, photos, &mut StageTimes::default())?.tracks;
    let scores = pairs.into_iter().zip(alone).map(|([a, b], alone)| {
        let tracked = Vec::from_iter(tracks.iter().filter_map(|track| track[a].zip(track[b])));
        let alone = Vec::from_iter(alone.matches.iter().map(|found| (found.source, found.target)));
        [tracked, alone].map(|matches| {
            f1(matches.iter().map(|&(i, j)| labels[a][i] == labels[b][j]), shared([a, b]))
        })
    });
    Ok(scores.collect())
}
