//! Which poses are likely, going by the sources'. It only breaks near ties: clear evidence for any
//! angle, place or size wins.

use std::f32::consts::{PI, TAU};

use glam::{Affine2, Vec2};
use serde::{Deserialize, Serialize};

use super::geometry::{angle_of, falloff, is_mirrored, scale_of};
use crate::scene::Rect;

/// More sources than this add nothing to the prior.
const MOST_POSES: usize = 64;
/// Place counts for more than angle, side and size, because it picks one object among several.
const PLACE_WEIGHT: f32 = 3.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PosePrior(Vec<PoseOnPhoto>);

/// A pose, in terms that do not depend on the photo's size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct PoseOnPhoto {
    angle: f32,
    is_mirrored: bool,
    /// From 0 to 1 on each axis of the photo.
    centre: Vec2,
    /// The logarithm of the object's size as a share of the photo's.
    log_size: f32,
}

impl PoseOnPhoto {
    fn new(pose: Affine2, area: Rect) -> Self {
        Self {
            angle: angle_of(pose),
            is_mirrored: is_mirrored(pose),
            centre: area.relative(pose.translation.into()).into(),
            log_size: (scale_of(pose) / area.longest_side()).ln(),
        }
    }
}

impl PosePrior {
    /// From at least one source's pose and its photo's bounds.
    pub fn new(poses: &[(Affine2, Rect)]) -> Self {
        let kept = poses.iter().step_by(poses.len().div_ceil(MOST_POSES));
        Self(kept.map(|&(pose, area)| PoseOnPhoto::new(pose, area)).collect())
    }

    /// 0 for a pose like some source's, and more the less it is like any.
    pub fn surprise(&self, pose: Affine2, area: Rect) -> f32 {
        let new = PoseOnPhoto::new(pose, area);
        let least = |distance: &dyn Fn(&PoseOnPhoto) -> f32| {
            self.0.iter().map(distance).fold(f32::INFINITY, f32::min)
        };
        // With more sources, it means more that none of them was like this.
        let firmness = (self.0.len().min(16) as f32).powf(0.3);
        let is_new_side = self.0.iter().all(|known| known.is_mirrored != new.is_mirrored);
        let turn = self.turn_from_nearest(pose).abs();
        let shift = least(&|known| known.centre.distance(new.centre));
        let growth = least(&|known| (known.log_size - new.log_size).abs());
        firmness
            * (f32::from(is_new_side)
                + (1.0 - falloff(turn, 0.8))
                + PLACE_WEIGHT * (1.0 - falloff(shift, 0.2))
                + (1.0 - falloff(growth, 0.7)))
    }

    /// The smallest angle by which some source's pose must turn to lie like `pose`.
    pub fn turn_from_nearest(&self, pose: Affine2) -> f32 {
        let angle = angle_of(pose);
        let turns = self.0.iter().map(|known| (angle - known.angle + PI).rem_euclid(TAU) - PI);
        turns.min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
    }

    pub fn is_valid(&self) -> bool {
        let is_finite = |pose: &PoseOnPhoto| (pose.centre + pose.angle + pose.log_size).is_finite();
        (1..=MOST_POSES).contains(&self.0.len()) && self.0.iter().all(is_finite)
    }
}
