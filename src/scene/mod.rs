//! A photo with keypoints: decoding, checks, the crop and the graph.

mod decode;
mod examples;
mod folder;
mod graph;
mod levels;
mod limits;
mod overview;
mod photo;
mod pixels;
mod rect;
mod resize;

pub(crate) use examples::EXAMPLES;
pub(crate) use folder::{DRAWINGS_MARK, FoundPhotos, find_photos, has_picture_extension};
pub(crate) use graph::Graph;
use image::RgbImage;
pub use limits::Limits;
pub use overview::Overview;
pub use photo::Photo;
pub use pixels::{Pixels, Samples};
pub use rect::Rect;
pub(crate) use resize::resize;

use crate::Result;
pub use crate::{Fault, Part};

/// `[x, y]` in pixels of the photo as a viewer shows it, from its top left corner.
pub type Point = [f32; 2];

/// The Euclidean distance between two points.
pub fn distance([x0, y0]: Point, [x1, y1]: Point) -> f32 {
    ((x1 - x0).powi(2) + (y1 - y0).powi(2)).sqrt()
}

/// How far outside the photo a keypoint may lie, as a share of that side.
const OVERHANG: f32 = 0.05;

/// What the model sees of one photo: a square crop, and the keypoints on it.
#[derive(Clone, Debug)]
pub struct Scene {
    pub(crate) pixels: RgbImage,
    pub(crate) graph: Graph,
}

impl Scene {
    /// Checks the keypoints and the box, then decodes the crop at `side` × `side` pixels. Without a
    /// box, the crop is the keypoints' extent plus a margin.
    pub fn new(
        photo: &Photo,
        keypoints: &[Point],
        bbox: Option<Rect>,
        side: u32,
        limits: &Limits,
    ) -> Result<Self> {
        let crop = checked_crop(photo.bounds(), keypoints, bbox, limits)?;
        Ok(Self { pixels: photo.crop(crop, [side, side])?, graph: Graph::new(keypoints, crop) })
    }
}

/// The crop for these keypoints and this box on a photo of the given bounds, or what is wrong.
pub(crate) fn checked_crop(
    bounds: Rect,
    keypoints: &[Point],
    bbox: Option<Rect>,
    limits: &Limits,
) -> Result<Rect> {
    check_keypoints(bounds, keypoints, limits)?;
    bbox.map_or_else(|| Ok(Rect::around(keypoints, bounds)), |bbox| checked_box(bounds, bbox))
}

/// The part of a user's box that lies on the photo.
fn checked_box(bounds: Rect, bbox: Rect) -> Result<Rect> {
    let crop = bbox.intersection(bounds);
    if [bbox.min, bbox.max].iter().all(|&corner| Rect::of_size(1, 1).contains(corner))
        && bbox.max != [0.0; 2]
        && bounds.longest_side() > 1.0
    {
        Err(Fault::BadBox.at(Part::Bbox, format!("the box {bbox} lies within 0..1, so it looks normalised; send pixels of the photo, which spans {bounds}")))
    } else if bbox.is_empty() {
        Err(Fault::BadBox.at(Part::Bbox, format!("the box {bbox} is empty or inverted; send [x0, y0, x1, y1] in pixels, not a width and height")))
    } else if crop.is_empty() {
        Err(Fault::BadBox.at(Part::Bbox, format!("the box {bbox} lies outside the photo, which spans {bounds}; send pixels of this photo")))
    } else {
        Ok(crop)
    }
}

fn check_keypoints(bounds: Rect, keypoints: &[Point], limits: &Limits) -> Result<()> {
    let count = keypoints.len();
    let [width, height] = bounds.size();
    if count == 0 {
        return Err(Fault::NoKeypoints
            .at(Part::Keypoints, "there are no keypoints; send at least one [x, y]"));
    }
    limits.check_keypoint_count(count)?;
    let allowed = bounds.grown([width * OVERHANG, height * OVERHANG]);
    if let Some((index, [x, y])) =
        keypoints.iter().enumerate().find(|(_, point)| !allowed.contains(**point))
    {
        return Err(Fault::OutsidePhoto.at(Part::Keypoint(index), format!("[{x}, {y}] lies outside the {width} × {height} photo; send [x, y] in pixels of the photo as a viewer shows it")));
    }
    if count > 1 && keypoints.as_flattened().iter().all(|value| (0.0..=1.0).contains(value)) {
        return Err(Fault::Normalised.at(Part::Keypoints, format!("all keypoints lie within 0..1, so they look normalised; multiply x by {width} and y by {height}")));
    }
    Ok(())
}
