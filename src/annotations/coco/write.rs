//! Writing COCO keypoints, with every field that pycocotools and CVAT ask for.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::Result;
use crate::annotations::output::Output;
use crate::annotations::values::rounded;
use crate::annotations::{Category, LabelledPhoto, Object};

/// What each `file_name` starts from.
#[derive(Clone, Copy, PartialEq)]
pub enum FileNames {
    /// The label file's folder, so that a program finds the photos from the file.
    FromLabels,
    /// The folder that holds all the photos. CVAT takes a `file_name` to be the end of a frame's name.
    FromPhotos,
}

pub fn encode(output: &Output, file_names: FileNames) -> Result<String> {
    let annotations = output.annotations;
    let category_ids = distinct_ids(annotations.categories.iter().map(|category| category.id));
    let objects = annotations.photos.iter().flat_map(|photo| &photo.objects);
    let own_ids = objects.map(|object| object.id.as_ref().and_then(|id| id.parse().ok()));
    let mut object_ids = distinct_ids(own_ids).into_iter();

    let mut images = Vec::new();
    let mut objects = Vec::new();
    let mut review = Vec::new();
    for (image_id, photo) in (1_u64..).zip(&annotations.photos) {
        let image = image(output, photo, image_id, file_names)?;
        for (object, id) in photo.objects.iter().zip(&mut object_ids) {
            let mut annotation = annotation(output, photo, object);
            annotation["id"] = id.into();
            annotation["image_id"] = image_id.into();
            annotation["category_id"] = category_ids[object.category].into();
            objects.push(annotation);
        }
        if let Some(score) = photo.score().filter(|_| photo.frame.is_none()) {
            review.push((score, image["file_name"].clone()));
        }
        images.push(image);
    }
    review.sort_by(|a, b| a.0.total_cmp(&b.0));

    let categories = annotations.categories.iter().zip(category_ids).map(category);
    let mut file = json!({
        "info": {"description": annotations.description.as_deref().unwrap_or_default()},
        "licenses": [],
        "categories": Value::from_iter(categories),
    });
    file["images"] = images.into();
    file["annotations"] = objects.into();
    if !review.is_empty() || !annotations.skipped.is_empty() {
        let skipped = annotations.skipped.iter();
        file["review"] = review.into_iter().map(|(_, file_name)| file_name).collect();
        file["skipped"] = skipped
            .map(|it| json!({"file": it.file.to_string_lossy(), "error": it.error}))
            .collect();
    }
    Ok(file.to_string())
}

/// The given ids if all are there, distinct and above 0, which CVAT takes for "none". Otherwise 1, 2, ...
fn distinct_ids(given: impl Iterator<Item = Option<u64>>) -> Vec<u64> {
    let given = Vec::from_iter(given);
    let mut seen = HashSet::from([0]);
    let own: Option<Vec<u64>> = given.iter().map(|id| id.filter(|&id| seen.insert(id))).collect();
    own.unwrap_or_else(|| (1..).take(given.len()).collect())
}

fn image(output: &Output, photo: &LabelledPhoto, id: u64, file_names: FileNames) -> Result<Value> {
    let path = output.path_from_labels(photo)?;
    let mut image = match file_names {
        FileNames::FromLabels => json!({"id": id, "file_name": path}),
        FileNames::FromPhotos => {
            let file_name = output.path_among_photos(photo)?;
            json!({"id": id, "file_name": file_name, "path_from_labels": path})
        }
    };
    if let Ok([width, height]) = output.size(photo) {
        image["width"] = width.into();
        image["height"] = height.into();
    }
    if let Some(frame) = photo.frame {
        image["frame"] = frame.into();
    }
    if let Some(scale) = photo.scale {
        image["scale"] = scale.into();
    }
    Ok(image)
}

fn category((category, id): (&Category, u64)) -> Value {
    let skeleton = category.skeleton.iter().map(|edge| edge.map(|end| end + 1));
    json!({
        "id": id,
        "name": category.name,
        "supercategory": "",
        "keypoints": category.names_or_indices(),
        "skeleton": Vec::from_iter(skeleton),
    })
}

fn annotation(output: &Output, photo: &LabelledPhoto, object: &Object) -> Value {
    let mut keypoints = Vec::new();
    for keypoint in &object.keypoints {
        keypoints.extend(match keypoint {
            Some(keypoint) => {
                let [x, y] = keypoint.position.map(rounded);
                [json!(x), json!(y), json!(keypoint.visibility as u8)]
            }
            None => [json!(0), json!(0), json!(0)],
        });
    }
    let bbox = output.bbox(photo, object);
    let [width, height] = bbox.size();
    let mut annotation = json!({
        "iscrowd": 0,
        "segmentation": [],
        "num_keypoints": object.points().len(),
        "bbox": ([bbox.min[0], bbox.min[1], width, height].map(rounded)),
        "area": rounded(width * height),
    });
    annotation["keypoints"] = keypoints.into();
    if object.keypoints.iter().flatten().any(|keypoint| keypoint.confidence.is_some()) {
        // A keypoint that is absent scores 0, and one that a person placed scores 1.
        let scores =
            object.keypoints.iter().map(|it| it.map_or(0.0, |it| it.confidence.unwrap_or(1.0)));
        annotation["keypoint_scores"] = scores.map(rounded).collect();
    }
    if let Some(score) = object.score {
        annotation["score"] = rounded(score).into();
    }
    if let Some(track) = &object.track {
        let number = track.parse::<u64>().ok().filter(|number| number.to_string() == *track);
        annotation["track_id"] = number.map_or_else(|| json!(track), Value::from);
    }
    annotation
}
