//! Fitting a rotation, a scale and a shift to pairs of points, and boxes around points.

use glam::{Affine2, Mat2, Vec2};

use crate::scene::Rect;

/// Points that lie closer together than this, in their own units, count as one.
const LEAST_SPREAD: f32 = 1e-4;

/// A point, where it went, and how far to trust that.
#[derive(Clone, Copy, Debug)]
pub struct Correspondence {
    pub from: Vec2,
    pub to: Vec2,
    pub weight: f32,
}

impl Correspondence {
    pub fn miss(&self, transform: Affine2) -> f32 {
        transform.transform_point2(self.from).distance(self.to)
    }
}

/// The least-squares similarity transform (Procrustes), which first flips x if `mirrored`.
/// `None` if the points on either side do not spread.
pub fn fit_similarity(pairs: &[Correspondence], mirrored: bool) -> Option<Affine2> {
    let flip = mirror_if(mirrored);
    let from_centre = weighted_mean(pairs.iter().map(|pair| (pair.from, pair.weight)))?;
    let to_centre = weighted_mean(pairs.iter().map(|pair| (pair.to, pair.weight)))?;
    let centred = pairs
        .iter()
        .map(|pair| (flip * (pair.from - from_centre), pair.to - to_centre, pair.weight));
    let spread = weighted_mean(centred.clone().map(|(from, _, weight)| (from * from, weight)))?
        .element_sum();
    let products =
        centred.map(|(from, to, weight)| (Vec2::new(from.dot(to), from.perp_dot(to)), weight));
    let x_axis = weighted_mean(products)? / spread;
    let linear = Mat2::from_cols(x_axis, x_axis.perp()) * flip;
    (spread.sqrt() > LEAST_SPREAD && x_axis.length() > LEAST_SPREAD)
        .then(|| Affine2::from_mat2_translation(linear, to_centre - linear * from_centre))
}

/// The weighted root mean square of the misses, in the units of `from`.
pub fn residual(pairs: &[Correspondence], transform: Affine2) -> f32 {
    let squares = pairs.iter().map(|pair| pair.weight * pair.miss(transform).powi(2));
    let total_weight: f32 = pairs.iter().map(|pair| pair.weight).sum();
    (squares.sum::<f32>() / total_weight.max(f32::MIN_POSITIVE)).sqrt() / scale_of(transform)
}

pub fn weighted_mean(points: impl Iterator<Item = (Vec2, f32)>) -> Option<Vec2> {
    let mut sum = Vec2::ZERO;
    let mut total_weight = 0.0;
    for (point, weight) in points {
        sum += weight * point;
        total_weight += weight;
    }
    (total_weight > 0.0).then(|| sum / total_weight)
}

/// Flips x, or does nothing.
pub fn mirror_if(mirrored: bool) -> Mat2 {
    Mat2::from_diagonal(Vec2::new(if mirrored { -1.0 } else { 1.0 }, 1.0))
}

pub fn is_mirrored(transform: Affine2) -> bool {
    transform.matrix2.determinant() < 0.0
}

/// The factor by which a transform scales lengths, on average.
pub fn scale_of(transform: Affine2) -> f32 {
    transform.matrix2.determinant().abs().sqrt()
}

/// The angle by which a transform turns the y axis, which mirroring leaves as it is.
pub fn angle_of(transform: Affine2) -> f32 {
    Vec2::Y.angle_to(transform.matrix2.y_axis)
}

/// The smallest box that holds all the points.
pub fn extent(points: impl IntoIterator<Item = Vec2>) -> Rect {
    Rect::extent(&Vec::from_iter(points.into_iter().map(Vec2::into)))
}

pub fn centre_of(rect: Rect) -> Vec2 {
    Vec2::from(rect.min).midpoint(rect.max.into())
}

/// The corners of the square of side 1 around the origin, after a transform.
pub fn corners_of(transform: Affine2) -> [Vec2; 4] {
    [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]]
        .map(|corner| transform.transform_point2(corner.into()))
}

/// The centres of the cells of a square of side 1 around the origin, row by row.
pub fn cell_centres(cells_a_side: usize) -> impl Iterator<Item = Vec2> + Clone {
    (0..cells_a_side.pow(2)).map(move |cell| {
        let corner = Vec2::new((cell % cells_a_side) as f32, (cell / cells_a_side) as f32);
        (corner + 0.5) / cells_a_side as f32 - 0.5
    })
}

/// Falls from 1 at no distance to a half at `half_at`, and then slowly to 0.
pub fn falloff(distance: f32, half_at: f32) -> f32 {
    1.0 / (1.0 + (distance / half_at).powi(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_similarity_is_recovered_with_and_without_a_mirror() {
        for mirrored in [false, true] {
            let truth = Affine2::from_scale_angle_translation(Vec2::splat(30.0), 2.0, Vec2::X)
                * Affine2::from_mat2(mirror_if(mirrored));
            let pair =
                |from| Correspondence { from, to: truth.transform_point2(from), weight: 2.0 };
            let pairs = Vec::from_iter(cell_centres(2).take(3).map(pair));
            let fit = fit_similarity(&pairs, mirrored).unwrap();
            assert!(fit.abs_diff_eq(truth, 1e-3));
            assert!((angle_of(fit) - 2.0).abs() < 1e-3 && is_mirrored(fit) == mirrored);
            assert!(fit_similarity(&[pairs[0]; 3], mirrored).is_none());
        }
    }
}
