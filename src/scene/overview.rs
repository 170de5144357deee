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
    pub(crate) area: Rect,
    detail: Detail,
}

/// Where more detail than the overview's comes from.
#[derive(Clone)]
enum Detail {
    /// The overview has the photo's full resolution.
    None,
    Photo(Photo<'static>),
    /// One area of the photo, decoded beforehand.
    Decoded(Rect, RgbImage),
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
            detail: if resolution < 1.0 {
                Detail::Photo(photo.clone().into_owned())
            } else {
                Detail::None
            },
        })
    }

    /// From a square crop that shows `area`, restored to the area's proportions.
    pub(crate) fn of_crop(crop: &RgbImage, area: Rect) -> Result<Self> {
        let whole = Rect::of_size(crop.width(), crop.height());
        let resolution = 1.5 * whole.longest_side() / area.longest_side();
        Ok(Self {
            pixels: resize(crop, whole, size_at(area, resolution))?,
            area,
            detail: Detail::None,
        })
    }

    pub(crate) fn pixels(&self) -> &RgbImage {
        &self.pixels
    }

    /// Decodes `area` again, with `resolution` pixels for each of the photo's. `None` means that the
    /// photo has no more detail than the overview.
    pub(crate) fn detail(&self, area: Rect, resolution: f32) -> Result<Option<RgbImage>> {
        let size = size_at(area, resolution);
        match &self.detail {
            Detail::Photo(photo) => photo.crop(area, size).map(Some),
            Detail::Decoded(kept, pixels) if kept.contains(area.min) && kept.contains(area.max) => {
                part_of(pixels, *kept, area, size).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Decodes `area` now, at up to `longest_side` pixels, and lets go of the photo. From then on,
    /// [`Self::detail`] is quick, and knows only that area.
    #[cfg(feature = "cli")]
    pub(crate) fn with_detail_decoded(self, area: Rect, longest_side: u32) -> Result<Self> {
        let area = area.intersection(self.area);
        let pixels = self.detail(area, (longest_side as f32 / area.longest_side()).min(1.0))?;
        Ok(Self {
            detail: pixels.map_or(Detail::None, |pixels| Detail::Decoded(area, pixels)),
            ..self
        })
    }

    /// `crop`, which is in pixels of the photo and within [`Self::area`], at `side` × `side` pixels.
    pub(crate) fn crop(&self, crop: Rect, side: u32) -> Result<RgbImage> {
        part_of(&self.pixels, self.area, crop, [side, side])
    }
}

/// `part` of the `pixels` that show `area`, at the given size.
fn part_of(pixels: &RgbImage, area: Rect, part: Rect, size: [u32; 2]) -> Result<RgbImage> {
    let frame = Rect::of_size(pixels.width(), pixels.height());
    let [min, max] = [part.min, part.max].map(|corner| frame.absolute(area.relative(corner)));
    resize(pixels, Rect { min, max }, size)
}

fn size_at(area: Rect, resolution: f32) -> [u32; 2] {
    area.size().map(|side| ((side * resolution).round() as u32).max(1))
}
