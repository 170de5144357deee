//! How the keypoints move together, going by the sources: a linear model of shape.
//!
//! Each source's departure from the mean shape is a *mode*. A new object's departure is a Gaussian
//! mix of the modes, so the keypoints that are seen say where the others should be.

use faer::Mat;
use glam::Vec2;
use serde::{Deserialize, Serialize};

use super::matrix::{Matrix, solve_ridge};
use super::shape::{Placement, Shape};

/// The most modes. With more sources, an even selection of them serves.
const MOST_MODES: usize = 20;
/// The error of a keypoint that is seen with a weight of 1, in object space.
const NOISE: f32 = 0.05;
/// How far off the pose may be: in shift, in scale and in angle.
const POSE_ERROR: f32 = 0.2;
/// The modes that stand for an error of the pose. They come first, and are not stored.
const POSE_MODES: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Deformations {
    /// For each keypoint, its offset in each mode.
    offsets: Vec<Vec2>,
}

/// A keypoint as it was seen, in object space.
#[derive(Clone, Copy)]
pub struct Observation {
    pub keypoint: usize,
    pub position: Vec2,
    pub weight: f32,
}

/// Where a keypoint lies on the deformed shape, and the variance of that.
#[derive(Clone, Copy)]
pub struct Deformed {
    pub position: Vec2,
    pub variance: f32,
}

/// The normal equations for the modes' coefficients.
#[derive(Clone)]
struct Equations {
    gram: Mat<f32>,
    moments: Vec<f32>,
}

impl Deformations {
    pub fn new(shape: &Shape, placements: &[Placement]) -> Self {
        let kept = Vec::from_iter(placements.iter().step_by(placements.len().div_ceil(MOST_MODES)));
        let kept = if kept.len() > 1 { &kept[..] } else { &[] };
        let offset = |keypoint: usize, placed: &Placement| {
            let position = placed.pose.inverse().transform_point2(placed.keypoints[keypoint]?);
            Some((position - shape.keypoints[keypoint]) / (kept.len() as f32).sqrt())
        };
        let offsets = (0..shape.keypoints.len()).flat_map(|keypoint| {
            kept.iter().map(move |placed| offset(keypoint, placed).unwrap_or_default())
        });
        Self { offsets: offsets.collect() }
    }

    /// Each keypoint's position, going by the observations of the others.
    pub fn deform(&self, shape: &Shape, observed: &[Observation]) -> Vec<Deformed> {
        let size = POSE_MODES + self.offsets.len() / shape.keypoints.len();
        let undeformed = |keypoint| Deformed { position: shape.keypoints[keypoint], variance: 0.0 };
        if size == POSE_MODES {
            return (0..shape.keypoints.len()).map(undeformed).collect();
        }
        let mut all = Equations { gram: Mat::zeros(size, size), moments: vec![0.0; size] };
        observed.iter().for_each(|seen| self.add(&mut all, shape, seen, 1.0));
        let deformed = |keypoint: usize| {
            let mut others = all.clone();
            if let Some(own) = observed.iter().find(|seen| seen.keypoint == keypoint) {
                self.add(&mut others, shape, own, -1.0);
            }
            let mut modes = self.modes(shape, keypoint);
            modes[..POSE_MODES].fill(Vec2::ZERO);
            let axes = [0, 1].map(|axis| Vec::from_iter(modes.iter().map(|mode| mode[axis])));
            let right_sides = Matrix::new(size, [&others.moments[..], &axes[0], &axes[1]].concat());
            let solved = solve_ridge(others.gram, 1.0, right_sides).ok()?;
            let mix = |row| {
                modes.iter().zip(solved.row(row)).map(|(mode, share)| mode * share).sum::<Vec2>()
            };
            Some(Deformed {
                position: shape.keypoints[keypoint] + mix(0),
                variance: (mix(1).x + mix(2).y).max(0.0),
            })
        };
        (0..shape.keypoints.len())
            .map(|keypoint| deformed(keypoint).unwrap_or(undeformed(keypoint)))
            .collect()
    }

    fn add(&self, equations: &mut Equations, shape: &Shape, seen: &Observation, sign: f32) {
        let modes = self.modes(shape, seen.keypoint);
        let precision = sign * seen.weight / NOISE.powi(2);
        let offset = seen.position - shape.keypoints[seen.keypoint];
        for (column, mode) in modes.iter().enumerate() {
            equations.moments[column] += precision * mode.dot(offset);
            let products = equations.gram.col_as_slice_mut(column).iter_mut().zip(&modes);
            products.skip(column).for_each(|(sum, other)| *sum += precision * mode.dot(*other));
        }
    }

    fn modes(&self, shape: &Shape, keypoint: usize) -> Vec<Vec2> {
        let mean = shape.keypoints[keypoint];
        let count = self.offsets.len() / shape.keypoints.len();
        let of_pose = [Vec2::X, Vec2::Y, mean, mean.perp()].map(|mode| POSE_ERROR * mode);
        [&of_pose, &self.offsets[keypoint * count..][..count]].concat()
    }

    pub fn is_valid(&self, keypoints: usize) -> bool {
        (0..=MOST_MODES).any(|modes| modes * keypoints == self.offsets.len())
            && self.offsets.iter().all(|offset| offset.length() < 1e4)
    }
}

#[cfg(test)]
mod tests {
    use glam::Affine2;

    use super::*;

    #[test]
    fn a_keypoint_follows_the_one_that_it_moved_with_on_the_sources() {
        let mean = Vec::from_iter(super::super::geometry::cell_centres(3));
        let shape = Shape {
            keypoints: mean.clone(),
            presence: vec![1.0; 9],
            frame: Vec2::ONE,
            is_symmetric: false,
        };
        let moved = |by: f32| {
            Vec::from_iter(
                (0..9).map(|index| mean[index] + Vec2::X * by * f32::from(index % 6 == 1)),
            )
        };
        let placements = [-0.3, 0.3].map(|by| Placement {
            pose: Affine2::IDENTITY,
            keypoints: moved(by).into_iter().map(Some).collect(),
        });
        let seen = moved(0.2).into_iter().enumerate().filter(|(keypoint, _)| *keypoint != 7);
        let seen = Vec::from_iter(seen.map(|(keypoint, position)| Observation {
            keypoint,
            position,
            weight: 1.0,
        }));
        let deformed = Deformations::new(&shape, &placements).deform(&shape, &seen);
        assert!(deformed[7].position.distance(moved(0.2)[7]) < 0.02);
        assert!(deformed[0].position.distance(mean[0]) < 1e-6);
    }
}
