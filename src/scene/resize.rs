//! Cropping and resizing in one pass.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::RgbImage;

use super::Rect;
use crate::{Error, Result};

/// `area` of `image` at the given size: bicubic, and antialiased when it shrinks.
pub fn resize(image: &RgbImage, area: Rect, [width, height]: [u32; 2]) -> Result<RgbImage> {
    let area = area.intersection(Rect::of_size(image.width(), image.height()));
    let [left, top, right, bottom] =
        [area.min[0], area.min[1], area.max[0], area.max[1]].map(f64::from);
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom))
        .crop(left, top, right - left, bottom - top);
    let mut out = RgbImage::new(width, height);
    Resizer::new()
        .resize_typed(
            &TypedImageRef::<U8x3>::from_buffer(image.width(), image.height(), image)
                .map_err(Error::damaged_image)?,
            &mut TypedImage::<U8x3>::from_buffer(width, height, &mut out)
                .map_err(Error::damaged_image)?,
            &options,
        )
        .map_err(Error::damaged_image)?;
    Ok(out)
}
