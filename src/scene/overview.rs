//! A photo in which to search for keypoints.

use image::RgbImage;

use super::{Photo, Rect, checked_box, resize};
use crate::Result;

/// An object half the photo across has all the detail that labelling uses at this size.
const LONGEST_SIDE: f32 = 1024.0;

/// A photo in which to search for keypoints, decoded at up to 1,024 pixels a side. A larger photo is
/// kept too, so that a small object can be decoded again at its own resolution.
#[derive(Clone)]
pub struct Overview {
    pixels: RgbImage,
    /// What the pixels show, in pixels of the photo.
    pub area: Rect,
    /// Absent if the pixels have the photo's full resolution.
    original: Option<Photo<'static>>,
}

impl Overview {
    /// The most memory that the decoded pixels take, in bytes.
    pub(crate) const MOST_BYTES: u64 = 3 * (LONGEST_SIDE as u64).pow(2);

    /// The part of `photo` within `bbox`, or all of it.
    pub fn new(photo: &Photo, bbox: Option<Rect>) -> Result<Self> {
        let area = bbox.map_or(Ok(photo.bounds()), |bbox| checked_box(photo.bounds(), bbox))?;
        let resolution = LONGEST_SIDE / area.longest_side();
        Ok(Self {
            pixels: photo.crop(area, size_at(area, resolution.min(1.0)))?,
            area,
            original: (resolution < 1.0).then(|| photo.clone().into_owned()),
        })
    }

    /// From a square crop that shows `area`, restored to the area's proportions.
    pub fn of_crop(crop: &RgbImage, area: Rect) -> Result<Self> {
        let whole = Rect::of_size(crop.width(), crop.height());
        let resolution = 1.5 * whole.longest_side() / area.longest_side();
        Ok(Self { pixels: resize(crop, whole, size_at(area, resolution))?, area, original: None })
    }

    pub fn pixels(&self) -> &RgbImage {
        &self.pixels
    }

    /// Decodes `area` again, with `resolution` pixels for each of the photo's. `None` means that the
    /// photo has no more detail than the overview.
    pub fn detail(&self, area: Rect, resolution: f32) -> Result<Option<RgbImage>> {
        self.original.as_ref().map(|photo| photo.crop(area, size_at(area, resolution))).transpose()
    }

    /// `crop`, which is in pixels of the photo and within [`Self::area`], at `side` × `side` pixels.
    pub fn crop(&self, crop: Rect, side: u32) -> Result<RgbImage> {
        let frame = Rect::of_size(self.pixels.width(), self.pixels.height());
        let [min, max] =
            [crop.min, crop.max].map(|corner| frame.absolute(self.area.relative(corner)));
        resize(&self.pixels, Rect { min, max }, [side, side])
    }
}

fn size_at(area: Rect, resolution: f32) -> [u32; 2] {
    area.size().map(|side| ((side * resolution).round() as u32).max(1))
}
