//! Perspective warps of points and photos.

use anyhow::Result;
use image::{Rgb, RgbImage, imageops};

use crate::scene::{Photo, Point, Rect, resize};

/// A homography, as a row-major 3 × 3 matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Warp([[f64; 3]; 3]);

/// A box's corners, clockwise from the top left.
pub fn corners(rect: Rect) -> [Point; 4] {
    [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]].map(|corner| rect.absolute(corner))
}

impl Warp {
    /// The warp that takes the [`corners`] of `rect` to `quad`.
    pub fn new(rect: Rect, quad: [Point; 4]) -> Self {
        let [[x0, y0], [x1, y1], [x2, y2], [x3, y3]] = quad.map(|point| point.map(f64::from));
        // Heckbert's map from the unit square. The skew is zero for a parallelogram.
        let skew_x = x0 - x1 + x2 - x3;
        let skew_y = y0 - y1 + y2 - y3;
        let determinant = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2);
        let g = (skew_x * (y3 - y2) - (x3 - x2) * skew_y) / determinant;
        let h = ((x1 - x2) * skew_y - skew_x * (y1 - y2)) / determinant;
        let from_square = [
            [x1 - x0 + g * x1, x3 - x0 + h * x3, x0],
            [y1 - y0 + g * y1, y3 - y0 + h * y3, y0],
            [g, h, 1.0],
        ];
        let [left, top] = rect.min.map(f64::from);
        let [width, height] = rect.size().map(f64::from);
        Self(
            from_square
                .map(|[a, b, c]| [a / width, b / height, c - a * left / width - b * top / height]),
        )
    }

    pub fn apply(&self, point: Point) -> Point {
        let [x, y, w] =
            self.0.map(|[a, b, c]| a * f64::from(point[0]) + b * f64::from(point[1]) + c);
        [(x / w) as f32, (y / w) as f32]
    }

    /// The adjugate, which is the inverse up to a scale that does not matter.
    fn inverse(&self) -> Self {
        let at = |row: usize, column: usize| self.0[row % 3][column % 3];
        Self([0, 1, 2].map(|r| {
            [0, 1, 2]
                .map(|c| at(c + 1, r + 1) * at(c + 2, r + 2) - at(c + 1, r + 2) * at(c + 2, r + 1))
        }))
    }

    /// Renders `crop` of the warped photo at `size`. What lies outside the photo is black.
    pub fn render(&self, photo: &Photo, crop: Rect, size: [u32; 2]) -> Result<RgbImage> {
        let inverse = self.inverse();
        let area = Rect::extent(&corners(crop).map(|corner| inverse.apply(corner)))
            .intersection(photo.bounds());
        let area = if area.is_empty() { photo.bounds() } else { area };
        // Bilinear sampling does not antialias, so it must not shrink the photo by much. The resizes
        // before and after it do the shrinking.
        let working_size = |rect: Rect| {
            [0, 1].map(|axis| (rect.size()[axis].ceil() as u32).clamp(1, size[axis] * 3 / 2))
        };
        let source = photo.crop(area, working_size(area))?;
        let [width, height] = working_size(crop);
        let warped = RgbImage::from_fn(width, height, |x, y| {
            let centre = [(x as f32 + 0.5) / width as f32, (y as f32 + 0.5) / height as f32];
            let [u, v] = area.relative(inverse.apply(crop.absolute(centre)));
            imageops::sample_bilinear(&source, u, v).unwrap_or(Rgb([0; 3]))
        });
        Ok(resize(&warped, Rect::of_size(width, height), size)?)
    }
}

/// `point` rotated about `centre`, clockwise on the screen.
pub fn rotated(point: Point, centre: Point, radians: f32) -> Point {
    let (sin, cos) = radians.sin_cos();
    let x = point[0] - centre[0];
    let y = point[1] - centre[1];
    [centre[0] + cos * x - sin * y, centre[1] + sin * x + cos * y]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::Limits;

    #[test]
    fn pixels_follow_their_points() -> Result<()> {
        let image = RgbImage::from_fn(200, 100, |x, y| Rgb([x as u8, 2 * y as u8, 0]));
        let mut bytes = std::io::Cursor::new(Vec::new());
        image.write_to(&mut bytes, image::ImageFormat::Png)?;
        let photo = Photo::open(bytes.get_ref(), &Limits::default())?;
        let quad = [[210.0, 5.0], [20.0, 30.0], [0.0, 140.0], [190.0, 110.0]];
        let warp = Warp::new(photo.bounds(), quad);
        for (corner, wanted) in corners(photo.bounds()).into_iter().zip(quad) {
            assert_eq!(warp.apply(corner).map(|value| value.round() + 0.0), wanted);
        }
        let crop = Rect::extent(&quad);
        let view = warp.render(&photo, crop, [128, 128])?;
        for point in [[30.0, 20.0], [100.0, 50.0], [170.0, 85.0]] {
            let [x, y] = crop.relative(warp.apply(point)).map(|value| (value * 128.0) as u32);
            let Rgb([red, green, _]) = *view.get_pixel(x, y);
            assert!(
                (f32::from(red) - point[0]).abs() < 2.5
                    && (f32::from(green) / 2.0 - point[1]).abs() < 2.5
            );
        }
        Ok(())
    }
}
