//! The sources' sums, kept apart in folds, so that a finder can be solved without any one fold.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::deformation::Deformations;
use super::feature_map::FeatureMap;
use super::finder::{Finder, Found};
use super::lesson::{Lesson, Plan};
use super::pose_prior::PosePrior;
use super::refine::{Refiner, Samples};
use super::shape::Shape;
use super::sides::mirror_twins;
use super::source::{Labels, Source};
use super::sums::Sums;
use crate::model::Model;
use crate::monitor::Portion;
use crate::ops::in_parallel;
use crate::{Monitor, Result, Stage};

const FOLDS: usize = 4;
/// More keypoints than this are not cross-validated, because each fold's sums grow with their number.
const MOST_VALIDATED_KEYPOINTS: usize = 256;
/// The views that go through the backbone, on each core, between two calls of the monitor.
const VIEWS_PER_CORE: usize = 4;

pub fn fold_count(keypoints: usize) -> usize {
    if keypoints <= MOST_VALIDATED_KEYPOINTS { FOLDS } else { 1 }
}

/// What is kept of one source.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub labels: Labels,
    plan: Plan,
    fold: usize,
    samples: Samples,
    /// What was found on its photo without its fold.
    pub found: Option<Vec<Found>>,
}

#[derive(Serialize, Deserialize)]
pub struct Folds {
    pub shape: Shape,
    pub twins: Vec<usize>,
    pub records: Vec<Record>,
    sums: Vec<Sums>,
    /// The number of sources that were ever added.
    added: usize,
}

impl Folds {
    /// With the sources' mean shape, but none of them added yet.
    pub fn new(names: &[String], sources: &[Source]) -> Self {
        let twins = mirror_twins(names);
        let shape =
            Shape::new(&Vec::from_iter(sources.iter().map(|source| &source.labels)), &twins);
        Self { shape, twins, records: Vec::new(), sums: Vec::new(), added: 0 }
    }

    /// Adds sources, of which there will then be `total` in all.
    pub fn add(
        &mut self,
        model: &Model,
        sources: &[&Source],
        total: usize,
        monitor: &mut dyn Monitor,
    ) -> Result<()> {
        let first = self.records.len();
        for source in sources {
            let plan = Plan::new(self.added, total, self.twins.len());
            let fold = self.fold_for(&source.labels);
            if fold == self.sums.len() {
                self.sums.push(Sums::new(model.config.backbone, self.twins.len()));
            }
            let labels = source.labels.clone();
            self.records.push(Record {
                labels,
                plan,
                fold,
                samples: Samples::default(),
                found: None,
            });
            self.added += 1;
        }
        let photos = Vec::from_iter((first..).zip(sources.iter().copied()));
        self.accumulate(model, &photos, 1.0, monitor)
    }

    /// Takes out records, each of which comes with a source that has the same photo.
    pub fn remove(
        &mut self,
        model: &Model,
        records: &[(usize, &Source)],
        monitor: &mut dyn Monitor,
    ) -> Result<()> {
        self.accumulate(model, records, -1.0, monitor)?;
        let mut indices = 0..;
        self.records.retain(|_| {
            let index = indices.next();
            records.iter().all(|(removed, _)| Some(*removed) != index)
        });
        Ok(())
    }

    /// Objects on one photo share a fold. A new photo goes to the fold with the fewest.
    fn fold_for(&self, labels: &Labels) -> usize {
        let same_photo = self.records.iter().find(|record| record.labels.digest == labels.digest);
        let size = |&fold: &usize| self.records.iter().filter(|record| record.fold == fold).count();
        let folds = fold_count(self.twins.len());
        same_photo.map(|record| record.fold).or_else(|| (0..folds).min_by_key(size)).unwrap_or(0)
    }

    /// Adds `sign` times each record's lesson to its fold's sums.
    fn accumulate(
        &mut self,
        model: &Model,
        photos: &[(usize, &Source)],
        sign: f32,
        monitor: &mut dyn Monitor,
    ) -> Result<()> {
        let cores = rayon::current_num_threads();
        for (done, photos_now) in (0..).step_by(cores).zip(photos.chunks(cores)) {
            let lessons = photos_now.par_iter().map(|&(record, source)| {
                let Record { labels, plan, .. } = &self.records[record];
                let shape = (&self.shape, &self.twins[..]);
                Lesson::new(&source.overview()?, labels, shape, *plan, model.config.image_size)
            });
            let lessons = lessons.collect::<Result<Vec<_>>>()?;
            let mut views = Vec::new();
            let mut pixels = Vec::new();
            for (&(record, _), lesson) in photos_now.iter().zip(lessons) {
                self.records[record].samples = lesson.samples;
                for (view, rendered) in lesson.views {
                    views.push((record, view));
                    pixels.push(rendered);
                }
            }
            let slice = VIEWS_PER_CORE * cores;
            for (views, pixels) in views.chunks(slice).zip(pixels.chunks(slice)) {
                monitor.progress(done as f32 / photos.len() as f32)?;
                let maps = Stage::Backbone.time(monitor, || FeatureMap::of_views(model, pixels))?;
                Stage::Head.time(monitor, || {
                    for ((record, view), map) in views.iter().zip(&maps) {
                        let Record { plan, fold, .. } = self.records[*record];
                        self.sums[fold].add_view(view, map, sign * plan.view_weight(view.range));
                    }
                });
            }
        }
        Ok(())
    }

    /// The finder for all the records, or for those outside one fold. There must be some.
    pub fn solve(&self, without: Option<usize>, monitor: &mut dyn Monitor) -> Result<Finder> {
        let records =
            Vec::from_iter(self.records.iter().filter(|record| Some(record.fold) != without));
        let appearance = Stage::Solver.time(monitor, || {
            let folds = self.sums.iter().enumerate().filter(|(fold, _)| Some(*fold) != without);
            Sums::solve(&Vec::from_iter(folds.map(|(_, sums)| sums)), records.len())
        })?;
        let samples = Vec::from_iter(records.iter().map(|record| &record.samples));
        let refiner =
            Stage::Solver.time_in_slices(monitor, |monitor| Refiner::new(&samples, monitor))?;
        let placements = Vec::from_iter(
            records.iter().map(|record| self.shape.place(&record.labels, &self.twins)),
        );
        let poses = placements
            .iter()
            .zip(&records)
            .map(|(placed, record)| (placed.pose, record.labels.bounds.into()));
        Ok(Finder {
            shape: self.shape.clone(),
            prior: PosePrior::new(&Vec::from_iter(poses)),
            deformations: Deformations::new(&self.shape, &placements),
            appearance,
            refiner,
            source_count: records.len() as u32,
        })
    }

    /// Labels each record's photo without its fold, unless that has been done. `sources` has a
    /// source for each record.
    pub fn cross_validate(
        &mut self,
        model: &Model,
        sources: &[&Source],
        monitor: &mut dyn Monitor,
    ) -> Result<()> {
        let folds = self.sums.len();
        for fold in 0..folds {
            let is_due = |&index: &usize| {
                self.records[index].fold == fold && self.records[index].found.is_none()
            };
            let due = Vec::from_iter((0..self.records.len()).filter(is_due));
            if due.is_empty() || self.records.iter().all(|record| record.fold == fold) {
                continue;
            }
            let start = fold as f32 / folds as f32;
            let finder = self.solve(Some(fold), &mut Portion::new(monitor, start..start))?;
            let slice = 2 * rayon::current_num_threads();
            for (done, indices) in (0..).step_by(slice).zip(due.chunks(slice)) {
                monitor.progress(start + done as f32 / (due.len() * folds) as f32)?;
                let find = |&index: &usize| {
                    finder.find(model, &self.twins, &sources[index].overview()?, &mut ())
                };
                let found = Stage::Backbone.time(monitor, || in_parallel(indices, find))?;
                for (&index, found) in indices.iter().zip(found) {
                    self.records[index].found = Some(found);
                }
            }
        }
        Ok(())
    }
}
