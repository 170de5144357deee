//! LabelMe's file for one photo. Its point shapes are the keypoints, and its groups the objects.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::output::Output;
use super::parsed::Parsed;
use super::shapes::{BoxShape, PointShape, Shapes};
use super::values::{
    extension, folder_of, items, json_text, lenient_number, quoted, rounded, size,
};
use super::{Format, Keypoint, LabelledPhoto, Visibility};
use crate::Result;
use crate::scene::{Point, Rect};

/// The release of LabelMe whose layout is written.
const VERSION: &str = "5.5.0";

pub fn parse(file: &Value, parsed: &mut Parsed) -> Result<()> {
    parsed.set_format(Format::LabelMe);
    let entry = parsed.entry(file["imagePath"].as_str(), None);
    parsed.entries[entry].photo.size =
        size(lenient_number(&file["imageWidth"]), lenient_number(&file["imageHeight"]));
    let mut shapes = Shapes::default();
    for (index, shape) in items(&file["shapes"]).iter().enumerate() {
        if let Err(error) = add_shape(shape, &mut shapes) {
            parsed.add_bad_object(entry, &format!("shapes[{index}]"), &error);
        }
    }
    if shapes.points.is_empty() && !items(&file["shapes"]).is_empty() {
        let message = "it has no point shapes; mark keypoints with LabelMe's Create Point";
        parsed.entries[entry].problems.push(message.to_owned());
    }
    shapes.add_objects(entry, parsed);
    Ok(())
}

fn add_shape(shape: &Value, shapes: &mut Shapes) -> Result<()> {
    let point = |point: &Value| {
        Some([lenient_number(&point[0])? as f32, lenient_number(&point[1])? as f32])
    };
    let points: Option<Vec<Point>> = items(&shape["points"]).iter().map(point).collect();
    let label = json_text(&shape["label"]);
    let group = json_text(&shape["group_id"]);
    let kind = shape["shape_type"].as_str().map(|kind| kind.trim().to_lowercase());
    match (kind.as_deref(), points.as_deref()) {
        (Some("point") | None, Some(&[position])) => {
            let is_occluded = shape["flags"]["occluded"] == true;
            let visibility = if is_occluded { Visibility::Occluded } else { Visibility::Visible };
            let keypoint = Keypoint { position, visibility, confidence: None };
            shapes.points.push(PointShape { name: label.unwrap_or_default(), keypoint, group });
        }
        (Some("point"), _) => return Err(invalid!("its `points` is not one [x, y]")),
        (Some("rectangle"), Some(corners @ [_, _, ..])) => {
            shapes.boxes.push(BoxShape { label, rect: Rect::extent(corners), group });
        }
        (Some(other), Some([_])) => {
            return Err(invalid!("it has one point, but its `shape_type` is {}", quoted(other)));
        }
        _ => {}
    }
    Ok(())
}

/// Whether `path` names the file of a single photo, and not a folder for the files of many.
pub fn is_one_file(path: &Path) -> bool {
    extension(path) == "json"
}

pub fn add_files(output: &mut Output, path: &Path) -> Result<()> {
    let photos = output.photos_with_sizes()?;
    if is_one_file(path) && photos.len() > 1 {
        return Err(invalid!("LabelMe has a file for each photo; name a folder for them"));
    }
    for (photo, size) in photos {
        let name = match path.file_name() {
            Some(name) if is_one_file(path) => PathBuf::from(name),
            _ => Path::new(&output.path_among_photos(photo)?).with_extension("json"),
        };
        let file = output.folder.join(name);
        let text = encode(output, photo, size, folder_of(&file))?;
        output.add_file(&file, text);
    }
    Ok(())
}

fn encode(output: &Output, photo: &LabelledPhoto, size: [u32; 2], folder: &Path) -> Result<String> {
    let shape = |kind, label: Option<String>, points: &[Point], group: Option<String>, flags| {
        json!({
            "label": label,
            "points": Vec::from_iter(points.iter().map(|point| point.map(rounded))),
            "group_id": group.and_then(|number| number.parse::<u64>().ok()),
            "shape_type": kind,
            "flags": flags,
        })
    };
    let Shapes { points, boxes } = Shapes::of(output, photo, false);
    let mut shapes = Vec::new();
    for BoxShape { label, rect, group } in boxes {
        shapes.push(shape("rectangle", label, &[rect.min, rect.max], group, json!({})));
    }
    for PointShape { name, keypoint, group } in points {
        let is_occluded = keypoint.visibility == Visibility::Occluded;
        let flags = if is_occluded { json!({"occluded": true}) } else { json!({}) };
        shapes.push(shape("point", Some(name), &[keypoint.position], group, flags));
    }
    let file = json!({
        "version": VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": output.path_from(folder, photo)?,
        "imageData": null,
        "imageWidth": size[0],
        "imageHeight": size[1],
    });
    Ok(format!("{file:#}"))
}
