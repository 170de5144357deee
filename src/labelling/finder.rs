//! Finding one object's keypoints in a new photo: a wide view, one or two close views, and refinement.

use std::f32::consts::{FRAC_PI_2, PI};

use glam::{Affine2, Vec2};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::choice::Choices;
use super::confidence::{self, Signs};
use super::deformation::Deformations;
use super::evidence::Evidence;
use super::feature_map::{FeatureMap, descriptors};
use super::geometry::{
    Correspondence, angle_of, cell_centres, falloff, fit_similarity, is_mirrored, residual,
    scale_of,
};
use super::matrix::Matrix;
use super::picture::Picture;
use super::pose_prior::PosePrior;
use super::poses::{Candidate, likeliest_pose, separation};
use super::refine::{Path, Refiner};
use super::shape::{LEAST_OUTLINE, Shape, exchange_if};
use super::sighting::{Sighted, Sighting};
use super::sums::{Appearance, Range};
use super::views::{USUAL_SHARE, close_view, whole_view};
use crate::model::{BackboneKind, Model};
use crate::scene::{Graph, Overview, Rect};
use crate::{Error, Monitor, Result, Stage};

/// The most keypoints, spread over the object, that guide the pose and their neighbours.
const MOST_GUIDES: usize = 48;
/// A close view with this mean heat shows the object, and no other pose is tried.
const CONVINCING_HEAT: f32 = 0.28;
/// A convincing close view is the last if the one that it suggests lies within this share of it.
const WELL_FRAMED: f32 = 0.1;
/// What a pose's surprise takes from a look's score.
const SURPRISE_WEIGHT: f32 = 0.1;
/// With more sources than this, the matching head adds nothing to the heat maps.
const MOST_SOURCES_FOR_HEAD: u32 = 3;
/// An object whose frame is under this share of a wide view gets a narrower one.
const SMALL_SHARE: f32 = 0.3;
/// Two close views' positions are averaged if they lie within this distance in object space.
const AGREEMENT: f32 = 0.08;
/// The doubt in a pose's angle, in radians for each unit of its misfit in object space.
const ANGLE_DOUBT: f32 = 5.0;

/// All that was learned from the sources.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finder {
    pub shape: Shape,
    pub deformations: Deformations,
    pub prior: PosePrior,
    pub appearance: Appearance,
    pub refiner: Refiner,
    pub source_count: u32,
}

/// One keypoint on a new photo.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub path: Path,
    /// `None` if no source has this keypoint.
    pub signs: Option<Signs>,
}

/// The keypoints as one view shows them, and the pose and close view that follow from them.
#[derive(Clone)]
struct Look {
    keypoints: Vec<Sighted>,
    pose: Affine2,
    view: Affine2,
    next_view: Affine2,
    /// The keypoints' mean heat.
    heat: f32,
    /// What looks of different poses are compared by.
    score: f32,
}

impl Look {
    /// The better of two.
    fn or(self, other: Self) -> Self {
        if other.score > self.score { other } else { self }
    }

    /// Whether another close view would add nothing.
    fn is_final(&self) -> bool {
        self.heat >= CONVINCING_HEAT && separation(self.view, self.next_view) < WELL_FRAMED
    }
}

/// One search of one photo.
struct Search<'a> {
    finder: &'a Finder,
    model: &'a Model,
    picture: Picture<'a>,
    monitor: &'a mut dyn Monitor,
    /// The descriptors of the keypoints, and then of the anchors.
    sought: Matrix,
    guides: Vec<usize>,
}

impl Finder {
    /// Gives each keypoint, in the order of their names.
    pub fn find(
        &self,
        model: &Model,
        twins: &[usize],
        target: &Overview,
        monitor: &mut dyn Monitor,
    ) -> Result<Vec<Found>> {
        let mut search = Search {
            finder: self,
            model,
            picture: Picture::new(target)?,
            monitor,
            sought: descriptors(model, &self.appearance.features)?,
            guides: self.guides(),
        };
        let first = search.find_object()?;
        let second = if first.is_final() {
            first.clone()
        } else {
            // Half a cell further on, the grid's own errors are different ones.
            let half_cell = Vec2::splat(0.5 / model.config.grid_side() as f32);
            search
                .look_closely(first.pose, first.next_view * Affine2::from_translation(half_cell))?
        };

        let pose = second.pose;
        let picture = &search.picture;
        let signs =
            confidence::signs(self, &search.guides, [&first.keypoints, &second.keypoints], pose);
        let found = signs.into_par_iter().enumerate().map(|(keypoint, signs)| {
            let Some(signs) = signs else {
                return Found { path: [second.keypoints[twins[keypoint]].position; _], signs };
            };
            let start = merged(first.keypoints[keypoint], second.keypoints[keypoint], pose);
            let (path, familiarity) = self.refiner.refine(picture, pose, keypoint, start);
            Found { path, signs: Some(signs.with_familiarity(familiarity)) }
        });
        Ok(exchange_if(is_mirrored(pose), &found.collect::<Vec<_>>(), twins))
    }

    /// 1 for one source, and less for more. The heat maps gain from each source, so the descriptors and
    /// the neighbours count for less beside them.
    pub fn inexperience(&self) -> f32 {
        (self.source_count.min(16) as f32).powf(-0.5)
    }

    fn guides(&self) -> Vec<usize> {
        let known = Vec::from_iter(self.shape.known_keypoints());
        let points = Vec::from_iter(known.iter().map(|&index| self.shape.keypoints[index].into()));
        let spread_first = Graph::new(&points, Rect::of_size(1, 1)).order;
        spread_first.iter().take(MOST_GUIDES).map(|&nth| known[nth]).collect()
    }

    /// Whether its parts fit each other, and hold numbers that learning could have given.
    pub fn is_valid(&self, backbone: BackboneKind, keypoints: usize) -> bool {
        self.source_count > 0
            && self.shape.is_valid(keypoints)
            && self.deformations.is_valid(keypoints)
            && self.prior.is_valid()
            && self.appearance.is_valid(backbone, keypoints)
            && self.refiner.is_valid(keypoints)
    }
}

impl Search<'_> {
    /// The close view of the pose that a wide view suggests. The backbone sees little in an object
    /// that is upside down, and mistakes its sides. So if that pose is upside down, or does not
    /// convince, the photo is also tried turned over. A small object gets a narrower wide view too.
    fn find_object(&mut self) -> Result<Look> {
        let whole = whole_view(self.picture.area());
        let (wide, mut likeliest) = self.survey(whole)?;
        let mut best = self.try_pose(&wide, likeliest.pose)?;
        let mut view = whole;
        let is_upside_down = self.finder.prior.turn_from_nearest(best.pose).abs() > FRAC_PI_2;
        // With more sources, a wrong pose stands out by a heat that is very low.
        let doubtful_heat = CONVINCING_HEAT * self.finder.inexperience().max(0.5);
        if best.heat < doubtful_heat || is_upside_down {
            let (turned, candidate) = self.survey(whole * Affine2::from_angle(PI))?;
            if candidate.score > likeliest.score || is_upside_down {
                best = best.or(self.try_pose(&turned, candidate.pose)?);
                likeliest = candidate;
                view = turned.view;
            }
        }
        let share = scale_of(likeliest.pose) / scale_of(whole);
        if best.heat < CONVINCING_HEAT && share < SMALL_SHARE {
            let side = Vec2::splat(share.max(0.2) * scale_of(whole) / USUAL_SHARE);
            let centre = likeliest.pose.translation;
            let (narrower, candidate) =
                self.survey(Affine2::from_scale_angle_translation(side, angle_of(view), centre))?;
            best = best.or(self.try_pose(&narrower, candidate.pose)?);
        }
        Ok(best)
    }

    /// A wide view, and the likeliest pose in it.
    fn survey(&mut self, view: Affine2) -> Result<(Evidence, Candidate)> {
        let Finder { shape, prior, .. } = self.finder;
        let wide = self.observe(Range::Wide, view)?;
        let surprise = |pose| prior.surprise(pose, self.picture.area());
        let candidate = likeliest_pose(shape, &self.guides, &wide, surprise).unwrap_or_else(|| {
            let size = Vec2::splat(scale_of(view));
            let pose = Affine2::from_scale_angle_translation(size, 0.0, view.translation);
            Candidate { pose, score: f32::NEG_INFINITY }
        });
        Ok((wide, candidate))
    }

    fn try_pose(&mut self, wide: &Evidence, pose: Affine2) -> Result<Look> {
        let rough = self.read(wide, pose, Range::Wide)?;
        self.look_closely(rough.pose, rough.next_view)
    }

    fn look_closely(&mut self, pose: Affine2, view: Affine2) -> Result<Look> {
        let evidence = self.observe(Range::Close, view)?;
        self.read(&evidence, pose, Range::Close)
    }

    fn observe(&mut self, range: Range, view: Affine2) -> Result<Evidence> {
        self.monitor.progress(0.0)?;
        let Finder { shape, appearance, .. } = self.finder;
        self.picture.focus(view)?;
        let pixels = self.picture.render(view, self.model.config.image_size);
        let map =
            Stage::Backbone.time(self.monitor, || FeatureMap::of_views(self.model, &[pixels]));
        let map = map?.remove(0);
        let weights = if range == Range::Wide { &appearance.wide } else { &appearance.close };
        Stage::Head.time(self.monitor, || {
            let regressed = Matrix::dot_products(weights, &map.cells);
            let seen = descriptors(self.model, &map.deepest_features())?;
            let similarity = Matrix::dot_products(&self.sought, &seen);
            if !regressed.values.iter().chain(&similarity.values).all(|value| value.abs() < 100.0) {
                return Err(out_of_range());
            }
            Ok(Evidence::new(shape, (view, map), regressed, similarity, self.finder.inexperience()))
        })
    }

    fn read(&self, evidence: &Evidence, pose: Affine2, range: Range) -> Result<Look> {
        let Finder { shape, appearance, prior, .. } = self.finder;
        let sighting = Sighting::new(self.finder, &self.guides, evidence, pose);
        let choose =
            || Choices::new(self.model, shape, &appearance.features, &self.guides, &sighting);
        let choices = (range == Range::Close && self.finder.source_count <= MOST_SOURCES_FOR_HEAD)
            .then(choose)
            .transpose()?;
        let keypoints = (0..shape.keypoints.len()).into_par_iter().with_min_len(MOST_GUIDES);
        let keypoints: Vec<_> =
            keypoints.map(|keypoint| sighting.keypoint(keypoint, choices.as_ref())).collect();

        let mut pairs = Vec::from_iter(self.guides.iter().map(|&guide| Correspondence {
            from: shape.keypoints[guide],
            to: keypoints[guide].position,
            weight: shape.presence[guide] * (0.2 + keypoints[guide].heat.clamp(0.0, 1.0)),
        }));
        if pairs.len() < LEAST_OUTLINE || all_coincide(&pairs) {
            let corners = cell_centres(2).map(|corner| corner * shape.frame);
            let expected = |from| Correspondence { from, to: sighting.expected(from), weight: 0.3 };
            pairs.extend(corners.map(expected));
        }
        let pose = self.refit(pose, &pairs);
        let guide_pairs = &pairs[..self.guides.len()];
        let mean = |value: fn(&Sighted) -> f32| confidence::mean_over(shape, &keypoints, value);
        let surprise = prior.surprise(pose, self.picture.area());
        let heat = mean(|sighted| sighted.heat);
        let likeness =
            0.02 * mean(|sighted| sighted.logit) + 0.5 * mean(|sighted| sighted.similarity);
        let score = heat + likeness - SURPRISE_WEIGHT * surprise;
        Ok(Look {
            pose,
            view: evidence.view,
            next_view: close_view(shape, pose, guide_pairs),
            heat,
            score,
            keypoints,
        })
    }

    /// The pose that fits the keypoints. Where it fits them badly, its angle means little, and moves
    /// towards the nearest source's.
    fn refit(&self, rough: Affine2, pairs: &[Correspondence]) -> Affine2 {
        let sane = 0.3 * scale_of(rough)..3.0 * scale_of(rough);
        let fit = fit_similarity(pairs, is_mirrored(rough));
        let Some(pose) = fit.filter(|pose| sane.contains(&scale_of(*pose))) else { return rough };
        let turn = self.finder.prior.turn_from_nearest(pose);
        let doubt = ANGLE_DOUBT * residual(pairs, pose) + 1e-3;
        let back = glam::Mat2::from_angle(-turn * falloff(turn, doubt));
        Affine2::from_mat2_translation(back * pose.matrix2, pose.translation)
    }
}

/// The error for a template whose numbers, though finite, are none that learning gives.
pub fn out_of_range() -> Error {
    Error::Template("the template gives numbers that are out of range; learn it again".to_owned())
}

fn all_coincide(pairs: &[Correspondence]) -> bool {
    pairs.iter().all(|pair| pair.from.distance(pairs[0].from) < 1e-3)
}

/// The mean of two views' positions if they agree, and otherwise the likelier one.
fn merged(first: Sighted, second: Sighted, pose: Affine2) -> Vec2 {
    if first.position.distance(second.position) < AGREEMENT * scale_of(pose) {
        let [first_weight, second_weight] = [first, second].map(|seen| seen.heat.max(0.05).powi(2));
        second.position.lerp(first.position, first_weight / (first_weight + second_weight))
    } else if first.heat > second.heat + 0.1 {
        first.position
    } else {
        second.position
    }
}
