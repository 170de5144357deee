//! Keypoints' names, written beside them.

use ab_glyph::{Font, FontRef, ScaleFont, point};
use image::{Pixel, Rgba, RgbaImage};

use crate::scene::Point;
use crate::{Error, Result};

const HEIGHT: f32 = 13.0;
const MOST_LETTERS: usize = 24;

/// Writes `name` in white on a dark box, above and to the right of the point unless that leaves the picture.
pub fn write(canvas: &mut RgbaImage, name: &str, [x, y]: Point) -> Result<()> {
    let font = FontRef::try_from_slice(epaint_default_fonts::HACK_REGULAR)
        .map_err(|error| Error::Compute(format!("the built-in font does not load: {error}")))?
        .into_scaled(HEIGHT);
    let letters = Vec::from_iter(name.chars().take(MOST_LETTERS));
    let letter_width = font.h_advance(font.glyph_id('m'));
    let width = letter_width * letters.len() as f32;
    let left = (x + 5.0).min(canvas.width() as f32 - width).max(0.0).round();
    let top = (y - 3.0 - HEIGHT).max(0.0).round();
    let mut blend = |[x, y]: Point, grey: u8, opacity: f32| {
        if let Some(pixel) = canvas.get_pixel_mut_checked(x as u32, y as u32) {
            pixel.blend(&Rgba([grey, grey, grey, (255.0 * opacity) as u8]));
        }
    };
    for column in 0..width.ceil() as u32 {
        for row in 0..HEIGHT as u32 {
            blend([left + column as f32, top + row as f32], 0, 0.6);
        }
    }
    for (index, letter) in letters.into_iter().enumerate() {
        let origin = point(left + letter_width * index as f32, top + font.ascent().round());
        let glyph = font.glyph_id(letter).with_scale_and_position(HEIGHT, origin);
        if let Some(outline) = font.outline_glyph(glyph) {
            let corner = outline.px_bounds().min;
            outline.draw(|column, row, coverage| {
                blend([corner.x + column as f32, corner.y + row as f32], 255, coverage)
            });
        }
    }
    Ok(())
}
