//! Boxes on a photo.

use std::array::from_fn;
use std::fmt;

use serde::Deserialize;

use super::Point;

/// The least side of a crop made around keypoints, in pixels: less shows too little to recognise.
const LEAST_SIDE: f32 = 32.0;

/// A box, written `[x0, y0, x1, y1]`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "[f32; 4]")]
pub struct Rect {
    /// The top left corner.
    pub min: Point,
    /// The bottom right corner.
    pub max: Point,
}

impl Rect {
    /// The box that covers a photo of this size.
    pub fn of_size(width: u32, height: u32) -> Self {
        Self { min: [0.0; 2], max: [width as f32, height as f32] }
    }

    /// The smallest box that holds all of `points`.
    pub fn extent(points: &[Point]) -> Self {
        let along = |axis: usize| points.iter().map(move |point| point[axis]);
        Self {
            min: from_fn(|axis| along(axis).fold(f32::INFINITY, f32::min)),
            max: from_fn(|axis| along(axis).fold(f32::NEG_INFINITY, f32::max)),
        }
    }

    /// The crop for keypoints that came with no box. Few points cover less of their object, so they
    /// get a wider margin; points all in one place say nothing of its size, so they get the photo.
    pub(crate) fn around(points: &[Point], bounds: Self) -> Self {
        let extent = Self::extent(points);
        let (size, longest) = (extent.size(), extent.longest_side());
        let share = 0.05 + 0.5 / points.len() as f32;
        let margin = size.map(|side| (0.1 * side + share * longest).max((LEAST_SIDE - side) / 2.0));
        let crop = extent.grown(margin).intersection(bounds);
        if longest < 1.0 || crop.is_empty() { bounds } else { crop }
    }

    /// `[x0, y0, x1, y1]`.
    pub fn corners(self) -> [f32; 4] {
        [self.min[0], self.min[1], self.max[0], self.max[1]]
    }

    /// The width and the height.
    pub fn size(self) -> [f32; 2] {
        from_fn(|axis| self.max[axis] - self.min[axis])
    }

    /// The greater of the width and the height.
    pub fn longest_side(self) -> f32 {
        self.size()[0].max(self.size()[1])
    }

    /// Whether the box is under a pixel wide or high, or is not made of numbers.
    pub fn is_empty(self) -> bool {
        !self.size().iter().all(|side| *side >= 1.0)
    }

    /// Whether `point` lies in the box or on its edge.
    pub fn contains(self, point: Point) -> bool {
        (0..2).all(|axis| (self.min[axis]..=self.max[axis]).contains(&point[axis]))
    }

    pub(crate) fn grown(self, margin: [f32; 2]) -> Self {
        Self {
            min: from_fn(|axis| self.min[axis] - margin[axis]),
            max: from_fn(|axis| self.max[axis] + margin[axis]),
        }
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self {
            min: from_fn(|axis| self.min[axis].max(other.min[axis])),
            max: from_fn(|axis| self.max[axis].min(other.max[axis])),
        }
    }

    /// Where `point` lies in the box: `[0, 0]` at its top left and `[1, 1]` at its bottom right.
    pub(crate) fn relative(self, point: Point) -> Point {
        from_fn(|axis| (point[axis] - self.min[axis]) / self.size()[axis])
    }

    /// The inverse of [`Self::relative`].
    pub(crate) fn absolute(self, point: Point) -> Point {
        from_fn(|axis| self.min[axis] + point[axis] * self.size()[axis])
    }
}

impl From<[f32; 4]> for Rect {
    fn from([x0, y0, x1, y1]: [f32; 4]) -> Self {
        Self { min: [x0, y0], max: [x1, y1] }
    }
}

impl fmt::Display for Rect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}, {}, {}, {}]", self.min[0], self.min[1], self.max[0], self.max[1])
    }
}
