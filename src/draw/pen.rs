//! Smooth dots and lines.

use image::RgbaImage;
use tiny_skia::{FillRule, Paint, PathBuilder, PixmapMut, Stroke, Transform};

use super::Colour;
use crate::scene::Point;
use crate::{Error, Result};

pub struct Pen<'a> {
    pixmap: PixmapMut<'a>,
    width: f32,
}

impl<'a> Pen<'a> {
    /// The more points there are to draw, the finer the pen.
    pub fn new(canvas: &'a mut RgbaImage, points: usize) -> Result<Self> {
        let (width, height) = canvas.dimensions();
        let pixmap = PixmapMut::from_bytes(canvas, width, height)
            .ok_or_else(|| Error::Compute("the picture is too large to draw".to_owned()))?;
        Ok(Self { pixmap, width: (12.0 / (points as f32).sqrt()).clamp(0.5, 2.0) })
    }

    pub fn line(&mut self, [[x0, y0], [x1, y1]]: [Point; 2], colour: Colour) {
        let mut path = PathBuilder::new();
        path.move_to(x0, y0);
        path.line_to(x1, y1);
        if let Some(path) = path.finish() {
            let stroke = Stroke { width: self.width, ..Stroke::default() };
            self.pixmap.stroke_path(&path, &paint(colour), &stroke, Transform::identity(), None);
        }
    }

    /// A dot with a black rim, which shows on any background.
    pub fn dot(&mut self, [x, y]: Point, colour: Colour) {
        for (radius, colour) in [(2.4, [0; 3]), (1.8, colour)] {
            if let Some(path) = PathBuilder::from_circle(x, y, radius * self.width) {
                let paint = paint(colour);
                self.pixmap.fill_path(
                    &path,
                    &paint,
                    FillRule::Winding,
                    Transform::identity(),
                    None,
                );
            }
        }
    }
}

fn paint([red, green, blue]: Colour) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, 255);
    paint
}
