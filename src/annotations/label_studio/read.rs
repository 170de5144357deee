//! Reading Label Studio's exports JSON and JSON-MIN, or a bare list of one photo's regions.

use std::collections::HashMap;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::LOCAL_FILES;
use crate::Result;
use crate::annotations::locate::is_photo_name;
use crate::annotations::parsed::{Coordinates, Parsed};
use crate::annotations::shapes::{BoxShape, PointShape, Shapes};
use crate::annotations::values::{items, json_text, lenient_number, size};
use crate::annotations::{Format, Keypoint};
use crate::scene::Rect;

pub fn recognises(file: &Value) -> bool {
    let is_full_task = |task: &Value| task["data"].is_object();
    let has_regions = |task: &Value| !regions_of_short_task(task).is_empty();
    match file.as_array() {
        Some(list) => list.iter().any(|it| is_region(it) || is_full_task(it) || has_regions(it)),
        None => is_full_task(file) || has_regions(file),
    }
}

fn is_region(value: &Value) -> bool {
    ["original_width", "keypointlabels", "from_name"].iter().any(|mark| value.get(mark).is_some())
        && (value.get("x").is_some() || value.get("value").is_some())
}

/// JSON-MIN has a field for each tool, which lists the regions that were drawn with it.
fn regions_of_short_task(task: &Value) -> Vec<&Value> {
    let lists = task.as_object().into_iter().flat_map(|fields| fields.values()).map(items);
    lists.filter(|list| list.iter().take(8).any(is_region)).flatten().collect()
}

pub fn parse(file: &Value, parsed: &mut Parsed) -> Result<()> {
    parsed.set_format(Format::LabelStudio);
    let tasks = file.as_array().map_or(std::slice::from_ref(file), Vec::as_slice);
    if tasks.iter().any(is_region) {
        add_photo(None, &Vec::from_iter(tasks), parsed);
        return Ok(());
    }
    // JSON-MIN lists a task once for each person who labelled it. The last one counts.
    let name_of = |task: &Value| photo_name(task.get("data").unwrap_or(task));
    let last: HashMap<_, _> =
        tasks.iter().enumerate().map(|(i, task)| (name_of(task), i)).collect();
    for (index, task) in tasks.iter().enumerate() {
        let name = name_of(task);
        let regions = match task.get("data") {
            Some(_) => Vec::from_iter(regions_of_full_task(task)),
            None => regions_of_short_task(task),
        };
        if name.is_none() && tasks.len() > 1 {
            parsed.add_problem(format!("task {} names no photo", index + 1));
        } else if last[&name] == index {
            add_photo(name.as_deref(), &regions, parsed);
        }
    }
    Ok(())
}

/// The annotation that is marked as the ground truth, or else the last that was not skipped, or else
/// the last prediction.
fn regions_of_full_task(task: &Value) -> &[Value] {
    let annotations = items(&task["annotations"]).iter().chain(items(&task["completions"]));
    let kept = annotations.filter(|annotation| annotation["was_cancelled"] != true);
    let best = kept.max_by_key(|annotation| annotation["ground_truth"] == true);
    best.or(items(&task["predictions"]).last()).map_or(&[], |chosen| items(&chosen["result"]))
}

/// The path in the first field that holds a photo's address.
fn photo_name(fields: &Value) -> Option<String> {
    let path = |address: &Value| {
        let address = address.as_str()?;
        let Some((_, local)) = address.split_once(LOCAL_FILES) else {
            let is_url = address.contains("://") || address.starts_with("/data/");
            let without_query = address.split('?').next()?;
            return if is_url { decoded(without_query) } else { Some(address.to_owned()) };
        };
        // The path starts from a root folder that only Label Studio knows, which is "/" by default.
        let path = decoded(local)?;
        let absolute = format!("/{path}");
        Some(if Path::new(&absolute).is_file() { absolute } else { path })
    };
    let others = || fields.as_object()?.values().filter_map(path).find(|it| is_photo_name(it));
    path(&fields["image"]).or_else(others)
}

fn decoded(address: &str) -> Option<String> {
    Some(percent_decode_str(address).decode_utf8().ok()?.into_owned())
}

fn add_photo(name: Option<&str>, regions: &[&Value], parsed: &mut Parsed) {
    let entry = parsed.entry(name, None);
    let mut shapes = Shapes::default();
    let rectangles = regions.iter().filter_map(|region| rectangle(region));
    shapes.boxes.extend(rectangles);
    let related = related_boxes(regions, &shapes.boxes);
    for (index, region) in regions.iter().enumerate() {
        let stated_size = size(
            lenient_number(&region["original_width"]),
            lenient_number(&region["original_height"]),
        );
        let photo = &mut parsed.entries[entry].photo;
        photo.size = photo.size.or(stated_size);
        let value = value_of(region);
        let is_point = value.get("keypointlabels").is_some()
            || region["type"] == "keypoint"
            || (value.get("x").is_some()
                && value.get("height").is_none()
                && value.get("radiusX").is_none()
                && region.get("type").is_none());
        if !is_point {
            continue;
        }
        let Some(position) = fractions(value, ["x", "y"]) else {
            let place = format!("region {} of {}", index + 1, name.unwrap_or("the photo"));
            parsed.add_bad_object(entry, &place, &invalid!("it lacks a number for x or y"));
            continue;
        };
        let confidence = lenient_number(&region["score"]).map(|score| score as f32);
        let by_relation = || related.get(&json_text(&region["id"])?).cloned();
        shapes.points.push(PointShape {
            name: label(region, regions, "keypointlabels").unwrap_or_default(),
            keypoint: Keypoint { confidence, ..Keypoint::visible(position) },
            group: json_text(&region["parentID"]).or_else(by_relation),
        });
    }
    if !shapes.points.is_empty() {
        parsed.entries[entry].coordinates = Coordinates::Fractions;
    }
    shapes.add_objects(entry, parsed);
}

/// JSON-MIN merges a region's `value` into the region.
fn value_of(region: &Value) -> &Value {
    region.get("value").unwrap_or(region)
}

fn fractions(value: &Value, fields: [&str; 2]) -> Option<[f32; 2]> {
    let [a, b] = fields.map(|field| lenient_number(&value[field]));
    Some([a?, b?].map(|percent| (percent / 100.0) as f32))
}

/// A region's label is in its own value or, with a separate Labels tag, in a region of the same id.
fn label(region: &Value, regions: &[&Value], field: &str) -> Option<String> {
    let own = value_of(region);
    let separate = || {
        let id = region.get("id")?;
        let mut twins = regions.iter().filter(|other| other["id"] == *id);
        twins.find_map(|twin| json_text(&twin["value"]["labels"][0]))
    };
    json_text(&own[field][0]).or(json_text(&own["labels"][0])).or_else(separate)
}

fn rectangle(region: &Value) -> Option<BoxShape> {
    let value = value_of(region);
    let [x, y] = fractions(value, ["x", "y"])?;
    let [width, height] = fractions(value, ["width", "height"])?;
    let is_upright = lenient_number(&value["rotation"]).is_none_or(|degrees| degrees == 0.0);
    let is_rectangle = region["type"].as_str().is_none_or(|kind| kind.starts_with("rectangle"));
    (is_upright && is_rectangle).then(|| BoxShape {
        label: label(region, &[], "rectanglelabels"),
        rect: Rect::from([x, y, x + width, y + height]),
        group: json_text(&region["id"]),
    })
}

/// For each region that a relation ties to a rectangle, that rectangle's id.
fn related_boxes(regions: &[&Value], boxes: &[BoxShape]) -> HashMap<String, String> {
    let is_box = |id: &String| boxes.iter().any(|shape| shape.group.as_ref() == Some(id));
    let ends = |region: &&Value| json_text(&region["from_id"]).zip(json_text(&region["to_id"]));
    let both_ways =
        regions.iter().filter_map(ends).flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]);
    both_ways.filter(|(_, other)| is_box(other)).collect()
}
