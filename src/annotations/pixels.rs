//! Turning a file's coordinates into pixels from the top left corner.

use std::path::Path;

use super::LabelledPhoto;
use super::locate::photo_size;
use super::parsed::{Coordinates, Entry};
use crate::scene::{Photo, Point, Rect};
use crate::{Fault, Part, Result};

/// A table with no unit is not in pixels if all its numbers are below this...
const LEAST_PIXELS: f32 = 50.0;
/// ...and also below this share of the photo's longer side.
const LEAST_SHARE: f32 = 0.05;

/// The entry's labels on the photo at `path`. The photo is opened only if its size is needed.
pub fn to_pixels(entry: &Entry, path: &Path) -> Result<LabelledPhoto> {
    let mut photo = LabelledPhoto { path: path.to_owned(), ..entry.photo.clone() };
    match entry.coordinates {
        Coordinates::Pixels => {}
        Coordinates::UprightPixels => {
            if let Ok([width, height]) = photo_size(path)
                && photo.size == Some([height, width])
            {
                photo.size = Some([width, height]);
            }
        }
        Coordinates::FromBottom => {
            let [_, height] = measure(&mut photo, "y counts up from the bottom edge")?;
            move_points(&mut photo, |[x, y]| [x, height - y]);
        }
        Coordinates::Fractions => {
            let [width, height] = measure(&mut photo, "positions are fractions of the photo")?;
            move_points(&mut photo, |[x, y]| [x * width, y * height]);
        }
        Coordinates::Unstated { largest } => check_is_in_pixels(largest, path)?,
    }
    Ok(photo)
}

/// Gives the photo's size, and records it. `reason` says why it is needed.
fn measure(photo: &mut LabelledPhoto, reason: &str) -> Result<[f32; 2]> {
    let size = match photo.size {
        Some(size) => size,
        None if photo.path.as_os_str().is_empty() => {
            return Err(invalid!(
                "{reason}, so the photo is needed, but none is named or has this file's name"
            ));
        }
        None => photo_size(&photo.path)
            .map_err(|error| invalid!("{reason}, so the photo is needed: {error}"))?,
    };
    photo.size = Some(size);
    Ok(size.map(|side| side as f32))
}

fn move_points(photo: &mut LabelledPhoto, moved: impl Fn(Point) -> Point) {
    for object in &mut photo.objects {
        for keypoint in object.keypoints.iter_mut().flatten() {
            keypoint.position = moved(keypoint.position);
        }
        object.bbox = object.bbox.map(|bbox| Rect::extent(&[moved(bbox.min), moved(bbox.max)]));
    }
}

/// ImageJ measures a calibrated picture in its own unit, and does not write the unit in the table.
fn check_is_in_pixels(largest: f32, photo: &Path) -> Result<()> {
    if largest >= LEAST_PIXELS {
        return Ok(());
    }
    let Ok([width, height]) = photo_size(photo) else { return Ok(()) };
    if largest >= LEAST_SHARE * width.max(height) as f32 {
        return Ok(());
    }
    let unit = if largest <= 1.0 { "normalised" } else { "in inches, cm or another unit" };
    Err(invalid!(
        "all points lie within {largest} of the corner of a {width} × {height} photo, so they look {unit}; give pixels (in ImageJ, remove the scale under Analyze > Set Scale and measure again), or title the columns \"x (px)\" and \"y (px)\" if they are pixels"
    ))
}

/// Refuses a photo whose size is not the `stated` one.
pub fn check_size(stated: Option<[u32; 2]>, photo: &Photo) -> Result<()> {
    let result = photo.check_labelled_size(stated.map(|size| size.map(|side| side as f32)));
    let [width, height] = photo.stored_size();
    if result.is_err() && stated == Some([width, height]) {
        let message = format!(
            "it was labelled as {width} × {height} pixels, but its EXIF orientation turns it to {height} × {width}; if the points were placed on the upright photo, swap its width and height in the labels, and otherwise remove the orientation with `exiftool -Orientation=`"
        );
        return Err(Fault::OutsidePhoto.at(Part::Image, message));
    }
    result
}
