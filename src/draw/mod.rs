//! Pictures of keypoints and matches.

mod names;
mod pen;

use std::io::{self, Cursor};
use std::path::Path;

use image::{DynamicImage, ImageFormat, RgbImage, RgbaImage, imageops};

use self::pen::Pen;
use crate::scene::{Photo, Point, Rect};
use crate::{Error, Result, files};

pub type Colour = [u8; 3];

pub const GREEN: Colour = [30, 210, 70];
pub const RED: Colour = [235, 45, 45];
const YELLOW: Colour = [250, 205, 30];
const WHITE: Colour = [255; 3];
/// The pixels between two panels.
const GAP: u32 = 8;

/// A picture, and keypoints in its pixels.
#[derive(Clone)]
pub struct Panel {
    pub image: RgbImage,
    pub points: Vec<Point>,
    /// One for each point, or none.
    pub names: Vec<String>,
}

impl Panel {
    /// `area` of a photo at the given height. A panorama is squeezed to at most four times as wide.
    pub fn new(photo: &Photo, area: Rect, keypoints: &[Point], height: u32) -> Result<Self> {
        let width = ((area.size()[0] / area.size()[1] * height as f32) as u32).clamp(1, 4 * height);
        Ok(Self::on(photo.crop(area, [width, height])?, area, keypoints))
    }

    /// An image that shows `area`.
    pub fn on(image: RgbImage, area: Rect, keypoints: &[Point]) -> Self {
        let frame = Rect::of_size(image.width(), image.height());
        Self {
            points: keypoints.iter().map(|&point| frame.absolute(area.relative(point))).collect(),
            names: Vec::new(),
            image,
        }
    }
}

/// Writes a picture whole or not at all, in the format that the file's extension names.
pub fn save(picture: &RgbImage, path: &Path) -> Result<()> {
    let mut bytes = Cursor::new(Vec::new());
    ImageFormat::from_path(path)
        .and_then(|format| picture.write_to(&mut bytes, format))
        .map_err(|error| Error::io("write", path)(io::Error::other(error)))?;
    files::write_atomically(path, bytes.get_ref())
}

/// Both photos side by side. Each link between their points has the colour of its confidence.
pub fn matching(
    panels: &[Panel; 2],
    links: impl Iterator<Item = ([usize; 2], f32)>,
) -> Result<RgbImage> {
    let links = links.map(|(link, confidence)| (link, confidence_colour(confidence)));
    pair(panels, &Vec::from_iter(links))
}

/// Two panels side by side, with a line for each link between their points.
pub fn pair(panels: &[Panel; 2], links: &[([usize; 2], Colour)]) -> Result<RgbImage> {
    let Layout { mut canvas, points } = Layout::new(panels, 2);
    let mut pen = Pen::new(&mut canvas, points[0].len().max(points[1].len()))?;
    points.iter().flatten().for_each(|&point| pen.dot(point, WHITE));
    for &([source, target], colour) in links {
        let ends = [points[0][source], points[1][target]];
        pen.line(ends, colour);
        ends.into_iter().for_each(|end| pen.dot(end, colour));
    }
    with_names(canvas, panels, &points)
}

/// One photo's points, each in the colour of its confidence.
pub fn labelled(panel: &Panel, confidences: impl Iterator<Item = f32>) -> Result<RgbImage> {
    let panels = std::slice::from_ref(panel);
    let Layout { mut canvas, points } = Layout::new(panels, 1);
    let mut pen = Pen::new(&mut canvas, panel.points.len())?;
    for (&point, confidence) in panel.points.iter().zip(confidences) {
        pen.dot(point, confidence_colour(confidence));
    }
    with_names(canvas, panels, &points)
}

/// Panels in rows of `columns`. Each point takes a colour from its label in `labels`.
pub fn sheet(panels: &[Panel], labels: &[Vec<u32>], columns: usize) -> Result<RgbImage> {
    let Layout { mut canvas, points } = Layout::new(panels, columns);
    let mut pen = Pen::new(&mut canvas, 1)?;
    for (&point, &label) in points.iter().flatten().zip(labels.iter().flatten()) {
        // Hues a golden angle apart stay distinct for any number of labels.
        let channel = |phase: f32| (127.5 + 127.5 * (2.4 * label as f32 + phase).cos()) as u8;
        pen.dot(point, [0.0, 2.1, 4.2].map(channel));
    }
    Ok(DynamicImage::from(canvas).into_rgb8())
}

/// Red for a confidence of 0, yellow for 0.5 and green for 1.
fn confidence_colour(confidence: f32) -> Colour {
    let mix = |from: Colour, to: Colour, share: f32| {
        std::array::from_fn(|channel| {
            (f32::from(from[channel]) * (1.0 - share) + f32::from(to[channel]) * share) as u8
        })
    };
    if confidence < 0.5 {
        mix(RED, YELLOW, 2.0 * confidence)
    } else {
        mix(YELLOW, GREEN, 2.0 * confidence - 1.0)
    }
}

fn with_names(mut canvas: RgbaImage, panels: &[Panel], points: &[Vec<Point>]) -> Result<RgbImage> {
    for (panel, points) in panels.iter().zip(points) {
        for (name, &point) in panel.names.iter().zip(points) {
            names::write(&mut canvas, name, point)?;
        }
    }
    Ok(DynamicImage::from(canvas).into_rgb8())
}

/// Panels joined into one picture.
struct Layout {
    canvas: RgbaImage,
    /// Each panel's points, in pixels of the canvas.
    points: Vec<Vec<Point>>,
}

impl Layout {
    fn new(panels: &[Panel], columns: usize) -> Self {
        let row_width =
            |row: &[Panel]| row.iter().map(|panel| panel.image.width() + GAP).sum::<u32>() - GAP;
        let width = panels.chunks(columns).map(row_width).max().unwrap_or(1);
        let row_height = panels.iter().map(|panel| panel.image.height()).max().unwrap_or(1) + GAP;
        let height = row_height * panels.len().div_ceil(columns).max(1) as u32 - GAP;
        let mut canvas = RgbImage::from_pixel(width, height, WHITE.into());
        let mut points = Vec::new();
        for (row, top) in panels.chunks(columns).zip((0..).step_by(row_height as usize)) {
            let mut left = 0;
            for panel in row {
                imageops::replace(&mut canvas, &panel.image, left, top);
                let moved = panel.points.iter().map(|[x, y]| [x + left as f32, y + top as f32]);
                points.push(moved.collect());
                left += i64::from(panel.image.width() + GAP);
            }
        }
        Self { canvas: DynamicImage::from(canvas).into_rgba8(), points }
    }
}
