//! A photo with no keypoints, kept large enough to look closely at a part of it.

use image::RgbImage;

use super::{Photo, Rect, checked_box, resize};
use crate::Result;

/// An object a fifth of the photo across still fills a crop with its own pixels.
const LONGEST_SIDE: u32 = 1024;

#[derive(Clone, Debug)]
pub struct Overview {
    pixels: RgbImage,
    /// What the pixels show, in pixels of the photo.
    pub area: Rect,
}

impl Overview {
    pub const MOST_BYTES: u64 = 3 * (LONGEST_SIDE as u64).pow(2);

    /// The part of `photo` within `bbox`, or all of it.
    pub fn new(photo: &Photo, bbox: Option<Rect>) -> Result<Self> {
        let area = bbox.map_or(Ok(photo.bounds()), |bbox| checked_box(photo.bounds(), bbox))?;
        let size = area.size().map(|side| (side.ceil() as u32).min(LONGEST_SIDE));
        Ok(Self { pixels: photo.crop(area, size)?, area })
    }

    /// `crop`, which is in pixels of the photo and within [`Self::area`], at `side` × `side` pixels.
    pub fn crop(&self, crop: Rect, side: u32) -> Result<RgbImage> {
        let frame = Rect::of_size(self.pixels.width(), self.pixels.height());
        let [min, max] =
            [crop.min, crop.max].map(|corner| frame.absolute(self.area.relative(corner)));
        resize(&self.pixels, Rect { min, max }, [side, side])
    }
}
