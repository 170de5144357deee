//! A view of a photo: a warp, a crop and a change of colour.

use anyhow::Result;
use image::RgbImage;

use super::warp::Warp;
use crate::scene::{Graph, Photo, Point, Rect, Scene};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    pub warp: Option<Warp>,
    /// In the warped photo's pixels.
    pub crop: Rect,
    pub colour: Option<Colour>,
}

/// Factors on a photo's colour. A factor of one changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colour {
    pub brightness: f32,
    pub saturation: f32,
}

impl View {
    /// The crop alone, exactly as the server would make it.
    pub fn plain(crop: Rect) -> Self {
        Self { warp: None, crop, colour: None }
    }

    /// Where a point of the photo lands in the warped photo.
    pub fn place(&self, point: Point) -> Point {
        self.warp.map_or(point, |warp| warp.apply(point))
    }

    pub fn render(&self, photo: &Photo, size: [u32; 2]) -> Result<RgbImage> {
        let mut pixels = match &self.warp {
            Some(warp) => warp.render(photo, self.crop, size)?,
            None => photo.crop(self.crop, size)?,
        };
        if let Some(Colour { brightness, saturation }) = self.colour {
            for pixel in pixels.pixels_mut() {
                let channels = pixel.0.map(f32::from);
                let [red, green, blue] = channels;
                let grey = 0.299 * red + 0.587 * green + 0.114 * blue;
                pixel.0 =
                    channels.map(|value| (brightness * (grey + saturation * (value - grey))) as u8);
            }
        }
        Ok(pixels)
    }

    /// The view as the model takes it. `points` are in the warped photo's pixels.
    pub fn scene(&self, photo: &Photo, points: &[Point], side: u32) -> Result<Scene> {
        Ok(Scene {
            pixels: self.render(photo, [side, side])?,
            graph: Graph::new(points, self.crop),
        })
    }
}
