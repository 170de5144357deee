//! Corner points, for scoring dense matches.

use anyhow::Result;
use image::GrayImage;
use image::imageops::grayscale;

use crate::scene::{Photo, Point, Rect};

/// The least distance between two corners, in pixels.
const APART: f32 = 6.0;
/// Larger photos are scaled down to this side first.
const LONGEST_SIDE: f32 = 1000.0;

struct Candidate {
    strength: f32,
    position: Point,
}

/// Up to `count` corners, by Shi and Tomasi's measure.
pub fn strongest(photo: &Photo, count: usize) -> Result<Vec<Point>> {
    let bounds = photo.bounds();
    let scale = (LONGEST_SIDE / bounds.longest_side()).min(1.0);
    let [width, height] = bounds.size().map(|side| (side * scale).ceil() as u32);
    let grey = grayscale(&photo.crop(bounds, [width, height])?);
    let mut candidates = Vec::new();
    for y in 2..height.saturating_sub(2) {
        for x in 2..width.saturating_sub(2) {
            let position = [x as f32 + 0.5, y as f32 + 0.5];
            candidates.push(Candidate { strength: corner_strength(&grey, x, y), position });
        }
    }
    candidates.sort_unstable_by(|a, b| b.strength.total_cmp(&a.strength));
    let mut corners: Vec<Point> = Vec::new();
    for Candidate { strength, position: [x, y] } in candidates {
        if corners.len() == count || strength <= 0.0 {
            break;
        }
        if corners.iter().all(|[u, v]| (u - x).hypot(v - y) >= APART) {
            corners.push([x, y]);
        }
    }
    let scaled = Rect::of_size(width, height);
    Ok(corners.into_iter().map(|corner| bounds.absolute(scaled.relative(corner))).collect())
}

/// Twice the lesser eigenvalue of the gradients' second moments over 3 × 3 pixels.
fn corner_strength(grey: &GrayImage, x: u32, y: u32) -> f32 {
    let at = |x: u32, y: u32| f32::from(grey.get_pixel(x, y)[0]);
    let mut xx = 0.0;
    let mut xy = 0.0;
    let mut yy = 0.0;
    for v in y - 1..=y + 1 {
        for u in x - 1..=x + 1 {
            let dx = at(u + 1, v) - at(u - 1, v);
            let dy = at(u, v + 1) - at(u, v - 1);
            xx += dx * dx;
            xy += dx * dy;
            yy += dy * dy;
        }
    }
    xx + yy - ((xx - yy).powi(2) + 4.0 * xy * xy).sqrt()
}
