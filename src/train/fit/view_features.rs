//! The backbone's features for training graphs: stored if it is frozen, computed if it is tuned.

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

use super::augment::TrainingObject;
use super::config::FitConfig;
use super::sampler::TrainingGraph;
use crate::frontend::progress;
use crate::model::Model;
use crate::scene::Scene;
use crate::train::features::{self, FeatureCache, Key};

/// Views that go through a frozen backbone at once.
const CHUNK: usize = 64;

pub struct ViewFeatures<'a> {
    config: &'a FitConfig,
    objects: &'a [TrainingObject],
    cache: Option<&'a FeatureCache>,
    /// With a cache, the key of each view of each object in turn. A view whose photo failed has none.
    keys: Vec<Option<Key>>,
}

impl<'a> ViewFeatures<'a> {
    /// With a cache, this runs the backbone on every view, unless `check_stop` fails on the way.
    pub fn new(
        config: &'a FitConfig,
        objects: &'a [TrainingObject],
        model: &Model,
        cache: Option<&'a FeatureCache>,
        check_stop: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let mut views = Self { config, objects, cache, keys: Vec::new() };
        let Some(cache) = cache else { return Ok(views) };
        let per_object = config.views.count;
        let total = objects.len() * per_object;
        let bar = progress("features", total);
        for first in (0..total).step_by(CHUNK) {
            check_stop()?;
            let indices = (first..total.min(first + CHUNK)).into_par_iter();
            let scenes = indices.map(|index| views.scene(index / per_object, index % per_object));
            let keys = features::map_present(scenes.collect(), |scenes| cache.fill(model, scenes))?;
            views.keys.extend(keys);
            bar.set_position(views.keys.len() as u64);
        }
        bar.finish_and_clear();
        Ok(views)
    }

    /// Each graph's `[nodes, channels]` features, or `None` if its photo fails.
    pub fn of(&self, model: &Model, graphs: &[TrainingGraph]) -> Result<Vec<Option<Tensor>>> {
        if let Some(cache) = self.cache {
            let read = |graph: &TrainingGraph| {
                let key = self.keys[graph.object * self.config.views.count + graph.view]?;
                let rows = Vec::from_iter(graph.graph.order.iter().map(|&index| graph.rows[index]));
                Some(cache.read_rows(&key, &rows))
            };
            return graphs.iter().map(|graph| read(graph).transpose()).collect();
        }
        let scenes = graphs.par_iter().map(|graph| self.scene(graph.object, graph.view)).collect();
        let of_views = features::map_present(scenes, |scenes| features::describe(model, scenes))?;
        let of_nodes = of_views.into_iter().zip(graphs).map(|(of_view, graph)| {
            of_view.map(|all| features::of_nodes(&all, &graph.rows, &graph.graph)).transpose()
        });
        of_nodes.collect()
    }

    fn scene(&self, object: usize, view: usize) -> Option<Scene> {
        let object = &self.objects[object];
        let shown = object.view(view, &self.config.views);
        let size = self.config.model.image_size;
        object.object.with_photo_or_skip(|photo| shown.view.scene(photo, &shown.points, size))
    }
}
