//! Label transfer: finding a labelled photo's keypoints in a photo that has none.
//!
//! A first look at the whole target finds the object, and the last looks at a crop around it. In
//! each, descriptors give every keypoint a heat map, and the flow of all of the source's places says
//! where it should lie. In the last, the head chooses among the maps' peaks.
//!
//! Places are from 0 to 1 in their crop. The constants were chosen on validation photos.

mod choice;
mod confidence;
mod flow;
mod heat;
mod look;

use std::array::from_fn;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use self::choice::Choices;
use self::confidence::Evidence;
use self::flow::Expectation;
use self::heat::Heat;
pub use self::heat::places;
use self::look::{Comparison, Look, Source};
use super::{StageTimes, Transfer, TransferredPoint};
use crate::model::{AttributedGraph, Model};
use crate::scene::{Graph, Overview, Point, Rect, Scene};

/// An object under this share of a look was seen too coarsely to crop, and gets another first.
const SMALL: f32 = 0.45;
const MOST_SURVEYS: usize = 3;
/// What a crop gains on each side for the doubt in the keypoints: for a survey, and for the last look.
const MARGINS: [f32; 2] = [0.25, 0.05];
/// The expected place's share in a position.
const BLEND: f32 = 0.15;
/// The fall in a logit over which a part stops counting as the very one that was labelled.
const SAME_PART: f32 = 3.0;

/// A labelled photo, described once.
pub struct Template {
    graph: Graph,
    source: Source,
    /// For each node, where it is less where its heat on its own photo says that it is, and its logit there.
    own: Vec<(Point, f32)>,
}

impl Template {
    pub(super) fn new(model: &Model, scene: &Scene, times: &mut StageTimes) -> Result<Self> {
        let (source, look) = timed(&mut times.backbone, || Source::new(model, scene))?;
        let start = Instant::now();
        let comparison = source.compare(&look)?;
        let own = scene.graph.in_crop.par_iter().enumerate().map(|(node, &place)| {
            let centre = guided(&comparison, &scene.graph, node).0.centre_near(place).0;
            (from_fn(|axis| place[axis] - centre[axis]), comparison.logit(node, place))
        });
        let own = own.collect();
        times.head += start.elapsed();
        Ok(Self { graph: scene.graph.clone(), source, own })
    }

    pub(super) fn find(
        &self,
        model: &Model,
        target: &Overview,
        times: &mut StageTimes,
    ) -> Result<Transfer> {
        let (start, mut backbone) = (Instant::now(), Duration::ZERO);
        let mut look = |area, with_mirror| {
            timed(&mut backbone, || {
                Look::new(model, &target.crop(area, model.config.image_size)?, with_mirror)
            })
        };
        let mut area = target.area;
        for survey in 1..=MOST_SURVEYS {
            let object = Rect::around(
                &self.outline(&self.source.compare(&look(area, false)?)?, area),
                target.area,
            );
            let again =
                object.longest_side() < SMALL * area.longest_side() && survey < MOST_SURVEYS;
            area = object
                .grown(object.size().map(|side| side * MARGINS[usize::from(!again)]))
                .intersection(target.area);
            if !again {
                break;
            }
        }
        let found = self.settle(model, &look(area, true)?, area)?;

        let mut keypoints = Vec::from_iter(self.graph.order.iter().zip(found));
        keypoints.sort_by_key(|(keypoint, _)| **keypoint);
        let keypoints = Vec::from_iter(keypoints.into_iter().map(|(_, point)| point));
        ensure!(
            keypoints.iter().all(|point| (point.position[0] + point.position[1] + point.confidence).is_finite()),
            "the model gave a place that is not finite"
        );
        times.backbone += backbone;
        times.head += start.elapsed() - backbone;
        Ok(Transfer { model: model.config.name.clone(), keypoints })
    }

    /// Points of the photo that span the object. One or two keypoints do not, so the middle of the
    /// source's crop joins them.
    fn outline(&self, comparison: &Comparison, area: Rect) -> Vec<Point> {
        let nodes = (0..self.graph.node_count().min(choice::MOST_NODES))
            .map(|node| guided(comparison, &self.graph, node).0.peak());
        let middle = places(2)
            .filter(|_| self.graph.node_count() < 3)
            .map(|place| Expectation::at(place, &comparison.anchors).place);
        nodes.chain(middle).map(|place| area.absolute(place)).collect()
    }

    fn settle(&self, model: &Model, look: &Look, area: Rect) -> Result<Vec<TransferredPoint>> {
        let (comparison, count) = (self.source.compare(look)?, self.graph.node_count());
        let maps: Vec<_> =
            (0..count).into_par_iter().map(|node| guided(&comparison, &self.graph, node)).collect();
        let heats = Vec::from_iter(maps.iter().take(choice::MOST_NODES).map(|(heat, _)| heat));
        let (graph, features) =
            (self.graph.first(heats.len()), self.source.features.narrow(0, 0, heats.len())?);
        let choices = Choices::new(
            model,
            AttributedGraph { graph: &graph, features: &features },
            &heats,
            look,
            area,
        )?;

        let found = maps.par_iter().enumerate().map(|(node, (heat, expectation))| {
            let heat = heat.plus(|place| choices.log_support(node, place));
            let (centre, _) = heat.centre_near(heat.peak());
            // The bias is the labeller's own choice, which holds only on the same object.
            let (logit, (bias, own_logit)) = (comparison.logit(node, centre), self.own[node]);
            let sameness = ((logit - own_logit) / SAME_PART).min(0.0).exp();
            let (bias, blend) = (expectation.carry(bias), BLEND * (1.0 - sameness));
            let place = from_fn(|axis| {
                (centre[axis]
                    + sameness * bias[axis]
                    + blend * (expectation.place[axis] - centre[axis]))
                    .clamp(0.0, 1.0)
            });
            let evidence = Evidence {
                logit,
                distinction: comparison.heats[node].at(centre),
                share: comparison.heats[node].centre_near(centre).1,
                log_support: choices.log_support(node, centre),
                flow_error: expectation.error,
            };
            (area.absolute(place), evidence)
        });
        let (positions, evidence): (Vec<_>, Vec<_>) = found.unzip();
        let confidences = confidence::of_all(&evidence);
        Ok(positions
            .into_iter()
            .zip(confidences)
            .map(|(position, confidence)| TransferredPoint { position, confidence })
            .collect())
    }
}

/// A node's heat, less far from where the flow expects it.
fn guided(comparison: &Comparison, source: &Graph, node: usize) -> (Heat, Expectation) {
    let expectation = Expectation::at(source.in_crop[node], &comparison.anchors);
    (comparison.heats[node].plus(|place| expectation.log_prior(place)), expectation)
}

fn timed<T>(total: &mut Duration, task: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), task());
    *total += start.elapsed();
    result
}
