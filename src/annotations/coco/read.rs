//! Reading COCO keypoints, as labelling tools and people's scripts write them.

use std::collections::HashMap;

use serde_json::Value;

use crate::Result;
use crate::annotations::parsed::{Coordinates, Parsed};
use crate::annotations::values::{
    flagged, has_visibility_flags, items, json_number, json_text, lenient_number, position, quoted,
    size, sized_box, whole,
};
use crate::annotations::{Category, Format, Keypoint, Object, SkippedPhoto};
use crate::scene::Rect;

/// The file's categories by their ids.
type Categories = HashMap<String, Category>;

pub fn parse(file: &Value, parsed: &mut Parsed) -> Result<()> {
    for list in ["images", "annotations", "categories"] {
        if !file[list].is_array() {
            return Err(invalid!("it is not a COCO keypoints file, as it has no list `{list}`"));
        }
    }
    parsed.set_format(Format::Coco);
    parsed.annotations.description =
        json_text(&file["info"]["description"]).filter(|text| !text.is_empty());
    parsed.annotations.skipped.extend(items(&file["skipped"]).iter().filter_map(skipped_photo));
    let entries = add_images(file, parsed);

    let mut categories = Categories::new();
    for value in items(&file["categories"]) {
        let category = category(value);
        if !category.keypoints.is_empty() {
            parsed.category(category.clone());
        }
        categories.insert(json_text(&value["id"]).unwrap_or_default(), category);
    }

    let annotations = items(&file["annotations"]);
    for (index, annotation) in annotations.iter().enumerate() {
        // Label Studio exports each rectangle as an annotation of its own, with no keypoints.
        if !has_keypoints(annotation) {
            continue;
        }
        let place = format!("annotations[{index}]");
        let image_id = json_text(&annotation["image_id"]).unwrap_or_default();
        let Some(&entry) = entries.get(&image_id) else {
            parsed.add_problem(format!("{place}: no image has the id {}", quoted(&image_id)));
            continue;
        };
        match object(annotation, &categories, parsed) {
            Ok(object) => parsed.add(entry, object),
            Err(error) => parsed.add_bad_object(entry, &place, &error),
        }
    }
    if annotations.is_empty() {
        parsed.add_problem(
            "its list of `annotations` is empty; CVAT exports points as COCO Keypoints only if they were drawn as a skeleton, and not with the Points tool",
        );
    } else if !annotations.iter().any(has_keypoints) {
        parsed.add_problem("none of its annotations has `keypoints`; export as COCO Keypoints");
    }
    Ok(())
}

/// Makes an entry for each image, and gives the entries' indices by the images' ids.
fn add_images(file: &Value, parsed: &mut Parsed) -> HashMap<String, usize> {
    // Label Studio shows a photo upright, but measures it without applying its EXIF orientation.
    let is_label_studio = file["info"]["contributor"] == "Label Studio";
    let mut entries = HashMap::new();
    let mut repeated_ids = Vec::new();
    for (index, image) in items(&file["images"]).iter().enumerate() {
        let name = json_text(&image["path_from_labels"]).or(json_text(&image["file_name"]));
        let Some((id, name)) = json_text(&image["id"]).zip(name) else {
            parsed.add_problem(format!("images[{index}] lacks an `id` or a `file_name`"));
            continue;
        };
        let frame = lenient_number(&image["frame"]).and_then(whole);
        let entry_index = parsed.entry(Some(&name), frame);
        let entry = &mut parsed.entries[entry_index];
        entry.photo.size = size(lenient_number(&image["width"]), lenient_number(&image["height"]));
        entry.photo.scale = lenient_number(&image["scale"]);
        if is_label_studio {
            entry.coordinates = Coordinates::UprightPixels;
        }
        if entries.insert(id.clone(), entry_index).is_some_and(|other| other != entry_index) {
            repeated_ids.push(id);
        }
    }
    for id in repeated_ids {
        entries.remove(&id);
        parsed.add_problem(format!("several images have the id {}", quoted(&id)));
    }
    entries
}

fn skipped_photo(value: &Value) -> Option<SkippedPhoto> {
    Some(SkippedPhoto { file: value["file"].as_str()?.into(), error: json_text(&value["error"])? })
}

fn category(value: &Value) -> Category {
    let names = items(&value["keypoints"]).iter().map(|name| json_text(name).unwrap_or_default());
    let keypoints = Vec::from_iter(names);
    Category {
        name: json_text(&value["name"]).unwrap_or(Category::DEFAULT_NAME.to_owned()),
        skeleton: skeleton(&value["skeleton"], keypoints.len()),
        keypoints,
        id: lenient_number(&value["id"]).and_then(whole),
    }
}

/// COCO counts a skeleton's keypoints from 1. A skeleton that holds a 0 counts from 0.
fn skeleton(value: &Value, keypoint_count: usize) -> Vec<[usize; 2]> {
    let end = |value: &Value| lenient_number(value).and_then(whole).map(|end| end as usize);
    let edges = items(value).iter().filter_map(|edge| Some([end(&edge[0])?, end(&edge[1])?]));
    let edges = Vec::from_iter(edges);
    let first = usize::from(!edges.as_flattened().contains(&0));
    let from_zero = edges.into_iter().map(|edge| edge.map(|end| end - first));
    from_zero.filter(|edge| edge.iter().all(|&end| end < keypoint_count)).collect()
}

fn has_keypoints(annotation: &Value) -> bool {
    let keypoints = &annotation["keypoints"];
    !keypoints.is_null() && keypoints.as_array().is_none_or(|values| !values.is_empty())
}

fn object(annotation: &Value, categories: &Categories, parsed: &mut Parsed) -> Result<Object> {
    let category_id = json_text(&annotation["category_id"]).unwrap_or_default();
    let mut category = categories
        .get(&category_id)
        .ok_or_else(|| invalid!("no category has the id {}", quoted(&category_id)))?
        .clone();
    let mut keypoints = keypoints(&annotation["keypoints"], category.keypoints.len())?;
    for (keypoint, score) in keypoints.iter_mut().zip(items(&annotation["keypoint_scores"])) {
        if let Some(keypoint) = keypoint {
            keypoint.confidence = lenient_number(score).map(|score| score as f32);
        }
    }
    if category.keypoints.is_empty() {
        category.keypoints = (0..keypoints.len()).map(|index| index.to_string()).collect();
    }
    let track = [&annotation["track_id"], &annotation["attributes"]["track_id"]];
    Ok(Object {
        bbox: bbox(&annotation["bbox"])?,
        category: parsed.category(category),
        keypoints,
        id: json_text(&annotation["id"]),
        track: track.into_iter().find_map(json_text),
        score: lenient_number(&annotation["score"]).map(|score| score as f32),
        ..Object::default()
    })
}

/// Reads x, y and visibility for each keypoint. Some scripts nest them, or leave out the visibility.
/// `count` is how many keypoints the category names, which may be none.
fn keypoints(value: &Value, count: usize) -> Result<Vec<Option<Keypoint>>> {
    let list = value.as_array().ok_or_else(|| invalid!("`keypoints` is not a list"))?;
    let flat = list.iter().flat_map(|item| match item {
        Value::Array(nested) => &nested[..],
        number => std::slice::from_ref(number),
    });
    let numbers = flat.map(json_number).collect::<Result<Vec<_>>>();
    let numbers = numbers.map_err(|error| invalid!("in `keypoints`, {error}"))?;
    let is_nested = list.iter().all(Value::is_array);
    let count = match count {
        0 if is_nested => list.len(),
        0 => numbers.len() / 3,
        named => named,
    };
    let per_keypoint = [3, 2].into_iter().find(|width| width * count == numbers.len());
    let is_regular =
        |width: &usize| list.iter().all(|it| it.as_array().is_none_or(|it| it.len() == *width));
    // Two of three keypoints, each with its flag, are as many numbers as three without flags.
    let is_plain = |width: &usize| *width == 3 || is_nested || !has_visibility_flags(&numbers);
    let Some(width) = per_keypoint.filter(is_regular).filter(is_plain) else {
        return Err(invalid!(
            "`keypoints` has {} numbers, not x, y and visibility for each of the category's {count} keypoints",
            numbers.len()
        ));
    };
    let keypoint = |values: &[Option<f64>]| {
        let position = position(values[0], values[1])?;
        Ok(match values.get(2) {
            Some(&flag) => flagged(position, flag),
            None => position.filter(|position| *position != [0.0; 2]).map(Keypoint::visible),
        })
    };
    numbers.chunks(width).map(keypoint).collect()
}

fn bbox(value: &Value) -> Result<Option<Rect>> {
    let numbers = Vec::from_iter(items(value).iter().map(json_number));
    match numbers[..] {
        [] => Ok(None),
        [Ok(Some(x)), Ok(Some(y)), Ok(Some(width)), Ok(Some(height))] => {
            Ok(sized_box([x, y, width, height]))
        }
        [Ok(_), Ok(_), Ok(_), Ok(_)] => Ok(None),
        _ => Err(invalid!("`bbox` is not [x, y, width, height]")),
    }
}
