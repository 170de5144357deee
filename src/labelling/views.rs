//! Which parts of a photo the backbone is shown, in learning and in finding.
//!
//! A *wide* view shows all or much of a photo, and serves to find the object. A *close* view shows
//! the object upright and filling the frame, and serves to find its keypoints.

use std::f32::consts::PI;

use glam::{Affine2, Mat2, Vec2};

use super::geometry::{Correspondence, centre_of, falloff, mirror_if, residual, scale_of};
use super::shape::{Shape, frame_around, limit_stretch};
use crate::scene::Rect;

/// The misfit of the mean shape at which a close view follows the keypoints as much as the pose.
const FLEXIBLE_MISFIT: f32 = 0.03;
/// Wide views are learned at sizes from the source's own to the one at which the object's frame
/// takes this share of the view.
pub const USUAL_SHARE: f32 = 0.45;

/// Irrational strides that stay far from simple fractions of each other: the plastic number's
/// two, the golden ratio, and the square roots of 2, 3 and 11.
const STRIDES: [f64; 6] =
    [0.754_877_7, 0.569_840_3, 0.618_034, 0.414_213_6, 0.732_050_8, 0.316_624_8];
/// The most by which a close training view is stretched, as a logarithm.
const CLOSE_STRETCH: f32 = 0.08;
/// The most by which it is scaled, as a logarithm.
const CLOSE_ZOOM: f32 = 0.15;
/// The most by which it is shifted, as a share of its side.
const CLOSE_SHIFT: f32 = 0.07;
/// The most by which it is turned, in radians.
const CLOSE_TURN: f32 = 0.3;

/// The view of all of `area`.
pub fn whole_view(area: Rect) -> Affine2 {
    Affine2::from_scale_angle_translation(limit_stretch(area.size().into()), 0.0, centre_of(area))
}

/// The close view of an object. The worse the pose explains the keypoints, the more the view moves
/// from the posed frame to a box around them.
pub fn close_view(shape: &Shape, pose: Affine2, keypoints: &[Correspondence]) -> Affine2 {
    let to_object = pose.inverse();
    let mut outline =
        Vec::from_iter(keypoints.iter().map(|pair| to_object.transform_point2(pair.to)));
    let is_missing = |mean: &Vec2| keypoints.iter().all(|pair| pair.from != *mean);
    outline.extend(shape.known_keypoints().map(|index| shape.keypoints[index]).filter(is_missing));
    let Some(around) = frame_around(&outline) else {
        return pose * Affine2::from_scale(shape.frame);
    };
    let share = 1.0 - falloff(residual(keypoints, pose), FLEXIBLE_MISFIT);
    let size = shape.frame.lerp(limit_stretch(around.size().into()), share);
    pose * Affine2::from_scale_angle_translation(size, 0.0, share * centre_of(around))
}

/// Numbers from −1 to 1 that vary a view. Successive draws cover the range evenly (a Kronecker
/// sequence), so a few views do the work of many random ones.
#[derive(Clone, Copy)]
pub struct Variation {
    pub shift: Vec2,
    pub turn: f32,
    pub zoom: f32,
    pub stretch: f32,
    pub mirror: f32,
}

impl Variation {
    /// Draw 0 varies nothing.
    pub fn draw(index: usize) -> Self {
        let [x, y, turn, zoom, stretch, mirror] =
            STRIDES.map(|stride| (2.0 * (0.5 + index as f64 * stride).fract() - 1.0) as f32);
        Self { shift: Vec2::new(x, y), turn, zoom, stretch, mirror }
    }

    /// A close view that is off by as much as one from a rough pose would be.
    pub fn of_close_view(self, view: Affine2) -> Affine2 {
        let stretch = CLOSE_STRETCH * self.stretch;
        let scale = (CLOSE_ZOOM * self.zoom + Vec2::new(stretch, -stretch)).exp();
        let shift = view.transform_vector2(CLOSE_SHIFT * self.shift);
        let turned = Mat2::from_angle(CLOSE_TURN * self.turn) * view.matrix2;
        Affine2::from_mat2_translation(
            turned * Mat2::from_diagonal(scale),
            view.translation + shift,
        )
    }

    /// A wide view in which the object at `pose` has any angle, and another size and place. Angles
    /// and sizes near the source's own are the most common.
    pub fn of_wide_view(self, area: Rect, pose: Affine2, mirrored: bool) -> Affine2 {
        let whole = whole_view(area);
        let own_share = scale_of(pose) / scale_of(whole);
        let towards_usual = (USUAL_SHARE / own_share).powf(self.zoom.max(0.0).powi(2));
        let magnification = towards_usual * (0.25 * self.stretch).exp();
        let angle = PI * self.turn * self.turn.abs();
        let linear = Mat2::from_angle(angle) * mirror_if(mirrored) * whole.matrix2 / magnification;
        let room = (0.5 - 0.4 * own_share * magnification).max(0.0);
        let own_place = whole.inverse().transform_point2(pose.translation);
        let place = own_place.clamp_length_max(room) + 0.08 * self.shift;
        Affine2::from_mat2_translation(linear, pose.translation - linear * place)
    }
}
