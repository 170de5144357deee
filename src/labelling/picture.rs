//! Rendering any turned, scaled or mirrored part of a photo.

use std::borrow::Cow;

use glam::{Affine2, Vec2, Vec3A};
use image::RgbImage;

use super::geometry::{corners_of, extent, scale_of};
use crate::Result;
use crate::scene::{Overview, Rect, resize};

/// A view is sampled from the coarsest copy with at least this many pixels for each of its own.
const LEAST_SAMPLING: f32 = 0.75;
/// Near the mean colour that the backbones were trained on.
const GREY: [u8; 3] = [124; 3];
/// No copy is made smaller than this many pixels.
const LEAST_SIDE: u32 = 32;
/// The pixels across an object at which no step of labelling could use more.
const ENOUGH_DETAIL: f32 = 400.0;
/// The part that is decoded again is this many times as wide as the view that needs it.
const DETAIL_REACH: f32 = 1.8;

/// A photo from which views are rendered. A *view* is a transform that lays the square of side 1
/// around the origin on the photo.
pub struct Picture<'a> {
    overview: &'a Overview,
    whole: Pyramid<'a>,
    /// The surroundings of a small object, decoded again at a higher resolution.
    detail: Option<Pyramid<'a>>,
}

/// Copies of one area of a photo, each half as large as the one before.
struct Pyramid<'a> {
    area: Rect,
    levels: Vec<Cow<'a, RgbImage>>,
}

impl<'a> Picture<'a> {
    pub fn new(overview: &'a Overview) -> Result<Self> {
        let whole = Pyramid::new(overview.area, Cow::Borrowed(overview.pixels()))?;
        Ok(Self { overview, whole, detail: None })
    }

    pub fn area(&self) -> Rect {
        self.whole.area
    }

    /// Makes sure that the photo's own resolution is at hand around `view`, where that helps.
    pub fn focus(&mut self, view: Affine2) -> Result<()> {
        let wanted = (ENOUGH_DETAIL / scale_of(view)).min(1.0);
        let is_enough = |pyramid: &Pyramid| {
            pyramid.resolution(0) >= LEAST_SAMPLING * wanted && pyramid.covers(view, self.area())
        };
        if is_enough(&self.whole) || self.detail.as_ref().is_some_and(is_enough) {
            return Ok(());
        }
        let surroundings = view * Affine2::from_scale(Vec2::splat(DETAIL_REACH));
        let area = extent(corners_of(surroundings)).intersection(self.area());
        let resolution = wanted.min(4.0 * ENOUGH_DETAIL / area.longest_side());
        if !area.is_empty()
            && let Some(pixels) = self.overview.detail(area, resolution)?
        {
            self.detail = Some(Pyramid::new(area, Cow::Owned(pixels))?);
        }
        Ok(())
    }

    /// The view at `side` × `side` pixels, with grey past the photo's edge.
    pub fn render(&self, view: Affine2, side: u32) -> RgbImage {
        let mut rendered = RgbImage::new(side, side);
        let pixels = rendered.as_chunks_mut::<3>().0;
        self.sample(view, side as usize, |index, colour, is_on_photo| {
            let colour = (colour + 0.5).to_array().map(|channel| channel as u8);
            pixels[index] = if is_on_photo { colour } else { GREY };
        });
        rendered
    }

    /// Calls `visit` with the index and colour of each of the view's pixels, and whether it is on the
    /// photo. Past the photo's edge, the edge's colour continues.
    pub fn sample(&self, view: Affine2, side: usize, mut visit: impl FnMut(usize, Vec3A, bool)) {
        let detail = self.detail.as_ref().filter(|detail| detail.covers(view, self.area()));
        let pyramid = detail.unwrap_or(&self.whole);
        let image = pyramid.level_for(side as f32 / scale_of(view));
        let size = Vec2::new(image.width() as f32, image.height() as f32);
        let to_image = Affine2::from_translation(Vec2::splat(-0.5))
            * Affine2::from_scale(size / Vec2::from(pyramid.area.size()))
            * Affine2::from_translation(-Vec2::from(pyramid.area.min))
            * view
            * Affine2::from_scale(Vec2::splat(1.0 / side as f32))
            * Affine2::from_translation(Vec2::splat(0.5 - side as f32 / 2.0));
        let pixels = image.as_chunks::<3>().0;
        let [width, height] = [image.width(), image.height()].map(|side| side as usize);
        let colour_at = |index: usize| Vec3A::from(pixels[index].map(f32::from));
        for row in 0..side {
            for column in 0..side {
                let exact = to_image.transform_point2(Vec2::new(column as f32, row as f32));
                let position = exact.max(Vec2::ZERO).min(size - 1.0);
                let [left, top] = position.to_array().map(|value| value as u32 as usize);
                let share = position - Vec2::new(left as f32, top as f32);
                let right = (left + 1).min(width - 1);
                let [upper, lower] = [top, (top + 1).min(height - 1)].map(|line| {
                    colour_at(line * width + left).lerp(colour_at(line * width + right), share.x)
                });
                let is_on_photo = exact.distance_squared(position) < 1.0;
                visit(row * side + column, upper.lerp(lower, share.y), is_on_photo);
            }
        }
    }
}

impl<'a> Pyramid<'a> {
    fn new(area: Rect, pixels: Cow<'a, RgbImage>) -> Result<Self> {
        let mut levels = vec![pixels];
        while let Some(last) = levels.last()
            && last.width().max(last.height()) >= 2 * LEAST_SIDE
        {
            let half = [last.width(), last.height()].map(|side| side.div_ceil(2));
            levels.push(Cow::Owned(resize(
                last,
                Rect::of_size(last.width(), last.height()),
                half,
            )?));
        }
        Ok(Self { area, levels })
    }

    /// A level's pixels for each of the photo's.
    fn resolution(&self, level: usize) -> f32 {
        let image = &self.levels[level];
        image.width().max(image.height()) as f32 / self.area.longest_side()
    }

    fn level_for(&self, resolution: f32) -> &RgbImage {
        let is_enough = |&level: &usize| self.resolution(level) >= LEAST_SAMPLING * resolution;
        &self.levels[(0..self.levels.len()).rfind(is_enough).unwrap_or(0)]
    }

    /// Whether it holds all of the view that lies within `bounds`.
    fn covers(&self, view: Affine2, bounds: Rect) -> bool {
        let needed = extent(corners_of(view)).intersection(bounds);
        needed.is_empty() || (self.area.contains(needed.min) && self.area.contains(needed.max))
    }
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;
    use crate::scene::{Limits, Photo, Pixels, Samples};

    #[test]
    fn a_small_view_shows_detail_that_the_overview_has_lost() {
        let stripes = RgbImage::from_fn(4096, 64, |x, _| Rgb([255 * (x % 2) as u8; 3]));
        let samples = Samples::U8(stripes.as_raw().into());
        let pixels = Pixels { width: 4096, height: 64, channels: 3, samples };
        let photo = Photo::from_pixels(pixels, &Limits::default()).unwrap();
        let overview = Overview::new(&photo, None).unwrap();
        let mut picture = Picture::new(&overview).unwrap();
        let view =
            Affine2::from_scale_angle_translation(Vec2::splat(20.0), 0.0, Vec2::new(1000.0, 30.0));
        assert!(picture.render(view, 20).get_pixel(1, 0)[0] < 150);
        picture.focus(view).unwrap();
        let rendered = picture.render(view, 20);
        assert_eq!([0, 1].map(|x| rendered.get_pixel(x, 0)[0]), [0, 255]);
    }
}
