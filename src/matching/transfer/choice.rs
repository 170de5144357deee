//! The head's choice among the peaks of the heat maps.

use anyhow::Result;
use candle_core::Tensor;

use super::heat::{Heat, cell_of};
use super::look::Look;
use crate::matching::{DescribedPair, MatchOptions, soft_matchings};
use crate::model::{AttributedGraph, Model};
use crate::scene::{Graph, Point, Rect, distance};

/// The head chooses for this many nodes, which are spread over the object.
pub const MOST_NODES: usize = 48;
/// How far apart candidates are, and how far one's support reaches.
const REACH: f32 = 0.08;
/// A second peak is a candidate if its logit is within this of the first's.
const MOST_GAP: f32 = 4.0;
/// The support of a place that the head does not choose.
const LEAST_SUPPORT: f32 = 0.05;

/// For each node, its likely candidates' places and probabilities.
pub struct Choices(Vec<Vec<(Point, f32)>>);

impl Choices {
    pub fn new(
        model: &Model,
        source: AttributedGraph,
        heats: &[&Heat],
        look: &Look,
        area: Rect,
    ) -> Result<Self> {
        let mut candidates =
            Vec::from_iter(heats.iter().map(|heat| heat.centre_near(heat.peak()).0));
        for heat in heats {
            let second = heat
                .peak_among(|place| candidates.iter().all(|&other| distance(place, other) > REACH));
            candidates
                .extend(second.filter(|&second| heat.at(heat.peak()) - heat.at(second) < MOST_GAP));
        }
        let graph =
            Graph::new(&Vec::from_iter(candidates.iter().map(|&place| area.absolute(place))), area);
        let cells = Tensor::from_iter(
            graph.in_crop.iter().map(|&place| cell_of(place) as u32),
            look.features.device(),
        )?;
        let target =
            AttributedGraph { graph: &graph, features: &look.features.index_select(&cells, 0)? };
        let pair = DescribedPair {
            sides: [source, target],
            options: MatchOptions { allow_unmatched: true, return_matrix: false },
        };
        let mut choices = vec![Vec::new(); heats.len()];
        for ([node, candidate], probability) in
            soft_matchings(model, &[pair], &mut ())?.iter().flat_map(|soft| soft.cells())
        {
            choices[node]
                .extend((probability > 0.01).then_some((candidates[candidate], probability)));
        }
        Ok(Self(choices))
    }

    /// From the probability that the head gives to the candidates near `place`. Nothing speaks
    /// against a node that it did not see.
    pub fn log_support(&self, node: usize, place: Point) -> f32 {
        let near = |&(candidate, probability): &(Point, f32)| {
            probability * (-0.5 * (distance(candidate, place) / REACH).powi(2)).exp()
        };
        self.0
            .get(node)
            .map_or(0.0, |choices| (LEAST_SUPPORT + choices.iter().map(near).sum::<f32>()).ln())
    }
}
