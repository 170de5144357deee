//! A photo's features, which are computed once and can be matched any number of times.

use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::Tensor;

use super::Matcher;
use crate::model::AttributedGraph;
use crate::scene::{Graph, Scene};
use crate::{Error, Monitor, Result, Stage};

/// The photos that go through the backbone between two calls of the monitor.
const PHOTOS_PER_CORE: usize = 4;
const PHOTOS_ON_GPU: usize = 128;

/// All that matching needs of a photo: the graph of its keypoints, and the backbone's feature
/// vector at each. [`Matcher::describe`] makes it.
///
/// Computing features is most of the time of an ordinary match, so keep them for a photo that will
/// be matched again. Every other matcher refuses them.
#[derive(Clone, Debug)]
pub struct Features {
    graph: Graph,
    /// `[nodes, channels]`, in the graph's order.
    vectors: Tensor,
    made_by: MatcherId,
}

/// Tells apart the matchers of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MatcherId(u64);

impl MatcherId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Features {
    /// The number of keypoints on the photo.
    pub fn keypoint_count(&self) -> usize {
        self.graph.node_count()
    }
}

impl Matcher {
    /// Runs the backbone on one photo, for [`Self::match_features`] or [`Self::track_features`].
    pub fn describe(&self, scene: &Scene) -> Result<Features> {
        Ok(self.describe_all(&[scene], &mut ())?.remove(0))
    }

    /// [`Self::describe`] for many photos, which is faster than a call for each.
    pub fn describe_all(
        &self,
        scenes: &[&Scene],
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<Features>> {
        scenes.iter().try_for_each(|scene| self.check_size(scene))?;
        let backbone = &self.model.backbone;
        let slice_length = if backbone.device().is_cpu() {
            PHOTOS_PER_CORE * rayon::current_num_threads()
        } else {
            PHOTOS_ON_GPU
        };
        let mut described = Vec::with_capacity(scenes.len());
        for slice in scenes.chunks(slice_length) {
            let vectors = Stage::Backbone.time(monitor, || backbone.features(slice))?;
            described.extend(slice.iter().zip(vectors).map(|(scene, vectors)| Features {
                graph: scene.graph.clone(),
                vectors,
                made_by: self.id,
            }));
            monitor.progress(described.len() as f32 / scenes.len() as f32)?;
        }
        Ok(described)
    }

    /// The features as the head takes them, if this matcher made them.
    pub(super) fn head_input<'a>(&self, features: &'a Features) -> Result<AttributedGraph<'a>> {
        if features.made_by != self.id {
            let message =
                "these features come from another matcher; describe the photo again with this one";
            return Err(Error::Model(message.to_owned()));
        }
        Ok(AttributedGraph { graph: &features.graph, features: &features.vectors })
    }

    pub(super) fn check_size(&self, scene: &Scene) -> Result<()> {
        let side = self.model.config.image_size;
        if scene.pixels.dimensions() != (side, side) {
            return Err(Error::Model(format!(
                "this model needs scenes made with a side of {side}"
            )));
        }
        Ok(())
    }
}
