//! Corner points, for scoring dense matches.

use anyhow::Result;
use image::imageops::grayscale;

use crate::scene::{Photo, Point, Rect};

/// The least distance between two corners, in pixels.
const APART: f32 = 6.0;
/// Larger photos are scaled down to this side first.
const LONGEST_SIDE: f32 = 1000.0;

/// Up to `count` corners by Shi and Tomasi's measure, the lesser eigenvalue of the gradients'
/// second moments over 3 × 3 pixels.
pub fn strongest(photo: &Photo, count: usize) -> Result<Vec<Point>> {
    let bounds = photo.bounds();
    let [width, height] = bounds
        .size()
        .map(|side| (side * (LONGEST_SIDE / bounds.longest_side()).min(1.0)).ceil() as u32);
    let grey = grayscale(&photo.crop(bounds, [width, height])?);
    let at = |x: u32, y: u32| f32::from(grey.get_pixel(x, y)[0]);
    let mut candidates = Vec::new();
    for (x, y) in (2..height.saturating_sub(2))
        .flat_map(|y| (2..width.saturating_sub(2)).map(move |x| (x, y)))
    {
        let (mut xx, mut xy, mut yy) = (0.0, 0.0, 0.0);
        for (u, v) in (0..9).map(|cell| (x + cell % 3 - 1, y + cell / 3 - 1)) {
            let (dx, dy) = (at(u + 1, v) - at(u - 1, v), at(u, v + 1) - at(u, v - 1));
            (xx, xy, yy) = (xx + dx * dx, xy + dx * dy, yy + dy * dy);
        }
        candidates.push((
            xx + yy - ((xx - yy).powi(2) + 4.0 * xy * xy).sqrt(),
            [x as f32 + 0.5, y as f32 + 0.5],
        ));
    }
    candidates.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let mut corners: Vec<Point> = Vec::new();
    for (strength, [x, y]) in candidates {
        if corners.len() == count || strength <= 0.0 {
            break;
        }
        if corners.iter().all(|[u, v]| (u - x).hypot(v - y) >= APART) {
            corners.push([x, y]);
        }
    }
    Ok(corners
        .into_iter()
        .map(|corner| bounds.absolute(Rect::of_size(width, height).relative(corner)))
        .collect())
}
