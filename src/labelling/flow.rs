//! Where a keypoint should lie, going by where the points around it went. All is in object space.

use glam::{Mat2, Vec2};

use super::geometry::{Correspondence, falloff};

/// The distance from a keypoint at which a neighbour has an eighth of its weight.
const REACH: f32 = 0.15;
/// The miss at which a neighbour loses half of its weight.
const STRAY: f32 = 0.1;
const REFITS: usize = 2;
/// Keeps the map near the pose's own where the neighbours lie on a line.
const SLOPE_RIDGE: f32 = 1e-3;

/// An affine map that is fitted around one keypoint.
pub struct Expectation {
    pub position: Vec2,
    linear: Mat2,
    /// The mean squared miss of the neighbours.
    pub variance: f32,
}

impl Expectation {
    /// Weighted least squares, repeated with less weight on the neighbours that it missed.
    pub fn at(keypoint: Vec2, neighbours: impl Iterator<Item = Correspondence>) -> Self {
        let near = Vec::from_iter(neighbours.map(|neighbour| {
            let from = neighbour.from - keypoint;
            let closeness = falloff(from.length(), REACH).powi(3);
            Correspondence { from, to: neighbour.to, weight: (neighbour.weight + 1e-6) * closeness }
        }));
        (0..REFITS).fold(Self::fit(near.iter().copied()), |fit, _| {
            Self::fit(near.iter().map(|neighbour| {
                let miss = (fit.position + fit.linear * neighbour.from).distance(neighbour.to);
                Correspondence { weight: neighbour.weight * falloff(miss, STRAY), ..*neighbour }
            }))
        })
    }

    fn fit(neighbours: impl Iterator<Item = Correspondence>) -> Self {
        let outer = |a: Vec2, b: Vec2| Mat2::from_cols(a * b.x, a * b.y);
        let mut total_weight = f32::MIN_POSITIVE;
        let mut from_sum = Vec2::ZERO;
        let mut to_sum = Vec2::ZERO;
        let mut from_from = Mat2::ZERO;
        let mut to_from = Mat2::ZERO;
        let mut to_to = 0.0;
        for Correspondence { from, to, weight } in neighbours {
            total_weight += weight;
            from_sum += weight * from;
            to_sum += weight * to;
            from_from += outer(weight * from, from);
            to_from += outer(weight * to, from);
            to_to += weight * to.length_squared();
        }
        let from_mean = from_sum / total_weight;
        let to_mean = to_sum / total_weight;
        let ridge = Mat2::IDENTITY * SLOPE_RIDGE;
        let spread = from_from / total_weight - outer(from_mean, from_mean);
        let covariance = to_from / total_weight - outer(to_mean, from_mean);
        let linear = (covariance + ridge) * (spread + ridge).inverse();
        let explained = (2.0 * covariance - linear * spread) * linear.transpose();
        let variance = to_to / total_weight
            - to_mean.length_squared()
            - explained.x_axis.x
            - explained.y_axis.y;
        Self { position: to_mean - linear * from_mean, linear, variance: variance.max(0.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::geometry::cell_centres;
    use super::*;

    #[test]
    fn a_mirrored_map_is_found_among_strays() {
        let map = |point: Vec2| Vec2::new(0.2 - 0.5 * point.x, 0.1 * point.x + 0.6 * point.y);
        let neighbours = cell_centres(16).enumerate().map(|(index, from)| Correspondence {
            from,
            to: if index % 7 == 0 { Vec2::new(-0.5, 0.5) } else { map(from) },
            weight: 1.0,
        });
        let keypoint = Vec2::new(-0.2, 0.1);
        let fit = Expectation::at(keypoint, neighbours);
        assert!(fit.position.distance(map(keypoint)) < 0.01);
        assert!(fit.linear.x_axis.x < -0.2 && fit.variance < 0.01);
    }
}
