//! Turning a file's coordinates into pixels from the top left corner.

use std::fs::File;
use std::path::Path;

use super::locate::photo_size;
use super::parsed::{Coordinates, Entry};
use super::values::quoted;
use super::{LabelledPhoto, Object};
use crate::scene::{Photo, Point, Rect};
use crate::{Fault, Part, Result};

/// Numbers with no unit are not pixels if all are below this share of the photo's longer side.
const LEAST_SHARE: f32 = 0.05;
/// A table with a number this large is in pixels on a photo of any size, unless it is ImageJ's.
const LEAST_PIXELS: f32 = 50.0;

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
            let [width, height] = measure(&mut photo, "y counts up from the bottom edge")?;
            check_is_unscaled(&photo, width.max(height))?;
            move_points(&mut photo, |[x, y]| [x, height - y]);
        }
        Coordinates::Fractions => {
            let [width, height] = measure(&mut photo, "positions are fractions of the photo")?;
            move_points(&mut photo, |[x, y]| [x * width, y * height]);
        }
        Coordinates::Unstated { largest, is_imagej } => {
            check_is_in_pixels(largest, is_imagej, path)?
        }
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
fn check_is_in_pixels(largest: f32, is_imagej: bool, photo: &Path) -> Result<()> {
    const ADVICE: &str = "give pixels (in ImageJ, remove the scale under Analyze > Set Scale and measure again), or title the columns \"x (px)\" and \"y (px)\" if they are pixels";
    if largest >= LEAST_PIXELS && !is_imagej {
        return Ok(());
    }
    let Ok([width, height]) = photo_size(photo) else { return Ok(()) };
    if is_imagej && let Some(unit) = imagej_unit(photo) {
        let unit = quoted(&unit);
        return Err(invalid!("its photo is calibrated, so ImageJ measures it in {unit}; {ADVICE}"));
    }
    if largest >= LEAST_SHARE * width.max(height) as f32 {
        return Ok(());
    }
    let unit = if largest <= 1.0 { "normalised" } else { "in inches, cm or another unit" };
    Err(invalid!(
        "all points lie within {largest} of the corner of a {width} × {height} photo, so they look {unit}; {ADVICE}"
    ))
}

/// The unit of length that ImageJ has recorded in a TIFF's description.
fn imagej_unit(photo: &Path) -> Option<String> {
    let mut tiff = tiff::decoder::Decoder::new(File::open(photo).ok()?).ok()?;
    let description = tiff.get_tag_ascii_string(tiff::tags::Tag::ImageDescription).ok()?;
    let mut lines = description.strip_prefix("ImageJ=")?.lines();
    let unit = lines.find_map(|line| line.strip_prefix("unit="))?;
    (!unit.starts_with("pixel")).then(|| unit.to_owned())
}

/// Morphometrics programs write TPS files of landmarks that they have scaled or aligned.
fn check_is_unscaled(photo: &LabelledPhoto, longer_side: f32) -> Result<()> {
    let values = Vec::from_iter(photo.objects.iter().flat_map(Object::points).flatten());
    let looks_scaled = values.len() > 2
        && values.iter().any(|value| value.fract() != 0.0)
        && values.iter().all(|value| *value < LEAST_SHARE * longer_side);
    if photo.scale.is_some() || !looks_scaled {
        return Ok(());
    }
    Err(invalid!(
        "all points lie in one corner of {}, so they look scaled or aligned; use the file as it was digitised, or add SCALE=1 to the specimen if they are pixels",
        photo.path.display()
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
