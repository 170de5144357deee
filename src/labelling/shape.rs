//! The object's mean shape, and how each source's object lies on its photo.
//!
//! The mean shape is held in *object space*: upright as the sources are on average, centred, and
//! scaled so that the longer side of the frame around it is 1. A *pose* is the similarity transform,
//! perhaps mirrored, from object space to a photo.

use glam::{Affine2, Vec2};
use serde::{Deserialize, Serialize};

use super::geometry::{
    Correspondence, centre_of, extent, fit_similarity, is_mirrored, residual, scale_of,
    weighted_mean,
};
use super::source::Labels;
use crate::scene::Rect;

const ALIGNMENT_ROUNDS: usize = 4;
/// A source counts as a mirror image if that cuts the misfit to this share.
const MIRRORED_MISFIT: f32 = 0.6;
/// A shape is symmetric if its mirror image fits it to within this share of the frame.
const SYMMETRIC_MISFIT: f32 = 0.06;
/// The most by which a view stretches one axis against the other.
pub const MOST_STRETCH: f32 = 1.5;
/// Fewer keypoints than this do not show how large the object is.
pub const LEAST_OUTLINE: usize = 3;
/// The frame's margin around many keypoints, as a share of their extent.
const MARGIN: f32 = 0.12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// Each keypoint's mean position. One that no source has is at the origin.
    pub keypoints: Vec<Vec2>,
    /// The share of the sources that have each keypoint.
    pub presence: Vec<f32>,
    /// The width and height of the frame, which is the box that a close view shows.
    pub frame: Vec2,
    /// Whether the mirror image, with left and right exchanged, is the same shape again. So it is
    /// for a mouse seen from above, but not for a horse seen from the side.
    pub is_symmetric: bool,
}

/// How one object lies on its photo.
#[derive(Clone, Debug)]
pub struct Placement {
    pub pose: Affine2,
    /// Its keypoints on the photo. If the pose is mirrored, left and right are exchanged, so that
    /// each index stands for the same place on the mean shape.
    pub keypoints: Vec<Option<Vec2>>,
}

impl Shape {
    /// Generalised Procrustes analysis of at least one source.
    pub fn new(sources: &[&Labels], twins: &[usize]) -> Self {
        let mut shape = Self::aligned(sources, twins, false);
        shape.is_symmetric = shape.mirror_misfit(twins) < SYMMETRIC_MISFIT;
        if !shape.is_symmetric {
            return shape;
        }
        // Left and right are as most of the sources have them.
        let shape = Self::aligned(sources, twins, true);
        let agrees = |source: &&Labels| shape.place(source, twins).keypoints == source.keypoints;
        let (agreeing, others): (Vec<_>, Vec<_>) = sources.iter().copied().partition(agrees);
        if others.len() > agreeing.len() { Self::aligned(&others, twins, true) } else { shape }
    }

    fn aligned(sources: &[&Labels], twins: &[usize], is_symmetric: bool) -> Self {
        let fullest = sources.iter().rev().max_by_key(|source| source.present().count());
        let fullest = fullest.unwrap_or(&sources[0]);
        let mut shape = Self::framed(fullest.keypoints.clone(), fullest.crop.into(), is_symmetric);
        for _ in 0..ALIGNMENT_ROUNDS {
            let placements =
                Vec::from_iter(sources.iter().map(|source| shape.place(source, twins)));
            let down = placements.iter().map(|placed| placed.pose.matrix2.y_axis.normalize());
            let upright =
                Affine2::from_angle(Vec2::Y.angle_to(down.sum::<Vec2>() + 1e-3 * Vec2::Y));
            let to_object =
                Vec::from_iter(placements.iter().map(|placed| upright * placed.pose.inverse()));
            let instances = |keypoint: usize| {
                placements.iter().zip(&to_object).filter_map(move |(placed, to_object)| {
                    Some((to_object.transform_point2(placed.keypoints[keypoint]?), 1.0))
                })
            };
            let means = (0..twins.len()).map(|keypoint| weighted_mean(instances(keypoint)));
            let frame = extent([-0.5 * shape.frame, 0.5 * shape.frame]);
            shape = Self::framed(means.collect(), frame, is_symmetric);
            for (keypoint, presence) in shape.presence.iter_mut().enumerate() {
                *presence = instances(keypoint).count() as f32 / sources.len() as f32;
            }
        }
        shape
    }

    /// Moves keypoints into object space. `fallback` is the frame if they give no outline.
    fn framed(keypoints: Vec<Option<Vec2>>, fallback: Rect, is_symmetric: bool) -> Self {
        let present = Vec::from_iter(keypoints.iter().flatten().copied());
        let frame = frame_around(&present).unwrap_or(fallback);
        let to_object = |point: Vec2| (point - centre_of(frame)) / frame.longest_side();
        Self {
            presence: keypoints.iter().map(|point| f32::from(point.is_some())).collect(),
            keypoints: keypoints.iter().map(|point| point.map_or(Vec2::ZERO, to_object)).collect(),
            frame: limit_stretch(frame.size().into()) / frame.longest_side(),
            is_symmetric,
        }
    }

    fn mirror_misfit(&self, twins: &[usize]) -> f32 {
        let known = |index: usize| (self.presence[index] > 0.0).then_some(self.keypoints[index]);
        let exchanged = Vec::from_iter(twins.iter().map(|&twin| known(twin)));
        let pairs = self.correspondences(&exchanged);
        let has_every_twin = pairs.len() == self.known_keypoints().count();
        let fit = fit_similarity(&pairs, true).filter(|_| has_every_twin);
        fit.map_or(f32::INFINITY, |mirror| residual(&pairs, mirror))
    }

    /// The keypoints that some source has.
    pub fn known_keypoints(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.keypoints.len()).filter(|&keypoint| self.presence[keypoint] > 0.0)
    }

    /// Lays the shape on a source, as a mirror image if that fits much better. If a symmetric
    /// shape fits much better with left and right exchanged, they were labelled the wrong way round.
    pub fn place(&self, source: &Labels, twins: &[usize]) -> Placement {
        let (plain, plain_misfit) = self.place_as(source, twins, false);
        let (other, other_misfit) = if self.is_symmetric {
            self.place_as(&source.with_sides_exchanged(twins), twins, false)
        } else {
            self.place_as(source, twins, true)
        };
        if other_misfit + 0.005 < MIRRORED_MISFIT * plain_misfit { other } else { plain }
    }

    /// Also gives the misfit, which is infinite if the source's keypoints do not fix a pose.
    pub fn place_as(&self, source: &Labels, twins: &[usize], mirrored: bool) -> (Placement, f32) {
        let keypoints = exchange_if(mirrored, &source.keypoints, twins);
        let pairs = self.correspondences(&keypoints);
        let fit = fit_similarity(&pairs, mirrored).filter(|pose| scale_of(*pose) >= 2.0);
        let misfit = fit.map_or(f32::INFINITY, |pose| residual(&pairs, pose));
        let pose = fit.unwrap_or_else(|| {
            let crop = Rect::from(source.crop);
            let scale = crop.longest_side();
            let origins = pairs.iter().map(|pair| (pair.to - scale * pair.from, 1.0));
            let origin = weighted_mean(origins).unwrap_or(centre_of(crop));
            Affine2::from_scale_angle_translation(Vec2::splat(scale), 0.0, origin)
        });
        let keypoints = if is_mirrored(pose) { keypoints } else { source.keypoints.clone() };
        (Placement { pose, keypoints }, misfit)
    }

    /// From the mean shape to those of `keypoints` that are present.
    pub fn correspondences(&self, keypoints: &[Option<Vec2>]) -> Vec<Correspondence> {
        let pair = |index: usize| {
            Some(Correspondence { from: self.keypoints[index], to: keypoints[index]?, weight: 1.0 })
        };
        self.known_keypoints().filter_map(pair).collect()
    }

    /// Whether the numbers could have come from `count` keypoints.
    pub fn is_valid(&self, count: usize) -> bool {
        let is_share = |share: &f32| (0.0..=1.0).contains(share);
        self.keypoints.len() == count
            && self.presence.len() == count
            && self.keypoints.iter().all(|point| point.length() < 100.0)
            && self.presence.iter().all(is_share)
            && self.known_keypoints().next().is_some()
            && self.frame.to_array().iter().all(|side| (0.5..=1.01).contains(side))
    }
}

/// The points' extent with a margin, which is wider for few points because they cover less of
/// their object. `None` if they give no outline.
pub fn frame_around(points: &[Vec2]) -> Option<Rect> {
    let extent = extent(points.iter().copied());
    let margin = (MARGIN + 0.3 / points.len() as f32) * extent.longest_side();
    (points.len() >= LEAST_OUTLINE && margin > 1e-3).then(|| extent.grown([margin; 2]))
}

/// Widens the shorter side of a box until a square view of it is stretched by no more than
/// [`MOST_STRETCH`].
pub fn limit_stretch(size: Vec2) -> Vec2 {
    size.max(Vec2::splat(size.max_element() / MOST_STRETCH))
}

/// Exchanges left and right if `mirrored`.
pub fn exchange_if<T: Clone>(mirrored: bool, values: &[T], twins: &[usize]) -> Vec<T> {
    if mirrored {
        twins.iter().map(|&twin| values[twin].clone()).collect()
    } else {
        values.to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(points: [[f32; 2]; 4]) -> Labels {
        let bounds = [0.0, 0.0, 100.0, 100.0];
        let keypoints = points.map(|point| Some(point.into())).to_vec();
        Labels { digest: [0; 32], bounds, crop: bounds, keypoints }
    }

    #[test]
    fn a_source_that_faces_the_other_way_is_placed_as_a_mirror_image() {
        let points = [[10.0, 10.0], [30.0, 40.0], [80.0, 40.0], [30.0, 90.0]];
        let sources = [source(points), source(points.map(|[x, y]| [100.0 - x, y]))];
        let twins = [0, 1, 2, 3];
        let shape = Shape::new(&sources.each_ref(), &twins);
        assert!(!shape.is_symmetric && shape.is_valid(4));
        let mirrored = sources.map(|source| is_mirrored(shape.place(&source, &twins).pose));
        assert_eq!(mirrored, [false, true]);
    }

    #[test]
    fn a_shape_is_symmetric_only_if_its_sides_are_named() {
        let mouse = source([[50.0, 10.0], [30.0, 30.0], [70.0, 30.0], [50.0, 90.0]]);
        assert!(Shape::new(&[&mouse], &[0, 2, 1, 3]).is_symmetric);
        assert!(!Shape::new(&[&mouse], &[0, 1, 2, 3]).is_symmetric);
    }
}
