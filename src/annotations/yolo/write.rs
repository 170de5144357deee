//! Writing a YOLO-pose dataset. Ultralytics finds labels by their photos' paths, so the photos are
//! copied into it.

use std::path::Path;

use serde_json::{Value, json};

use super::SUBSETS;
use crate::Result;
use crate::annotations::output::Output;
use crate::annotations::values::{extension, yaml_text};
use crate::annotations::{LabelledPhoto, Object, Visibility};
use crate::scene::{Point, Rect};

pub fn is_yaml(path: &Path) -> bool {
    matches!(extension(path).as_str(), "yaml" | "yml")
}

/// `path` is the YAML file, or the folder that is to hold it.
pub fn add_files(output: &mut Output, path: &Path) -> Result<()> {
    let categories = &output.annotations.categories;
    let keypoint_count = categories.iter().map(|it| it.keypoints.len()).max().unwrap_or(1);
    let photos = output.photos_to_copy()?;
    for &(photo, size) in &photos {
        let folder = output.folder.join(subset_of(photo));
        let name = name_in_subset(output, photo)?;
        let labelled = photo.objects.iter().filter(|object| !object.points().is_empty());
        let lines = labelled.map(|object| line(output, photo, size, object, keypoint_count));
        let text = String::from_iter(lines);
        output.add_copy(&folder.join("images").join(&name), photo)?;
        output.add_file(&folder.join("labels").join(&name).with_extension("txt"), text);
    }

    let has = |subset: &&str| photos.iter().any(|(photo, _)| subset_of(photo) == *subset);
    let first = SUBSETS.into_iter().find(has).unwrap_or("train");
    let mut fields = Vec::new();
    for subset in SUBSETS {
        if has(&subset) {
            fields.push((subset, json!(format!("{subset}/images"))));
        } else if subset != "test" {
            fields.push((subset, json!(format!("{first}/images"))));
            output.note(&format!("YOLO-pose needs `{subset}` photos and there are none, so `{subset}` names the `{first}` photos"));
        }
    }
    fields.push(("kpt_shape", json!([keypoint_count, 3])));
    fields.push(("names", categories.iter().map(|it| it.name.as_str()).collect()));
    // SLEAP reads the keypoints' names only from this field.
    if let [only] = &categories[..] {
        fields.push(("node_names", only.names_or_indices().into()));
    }
    let mut text = yaml_text(&fields) + "kpt_names:\n";
    for (class, category) in categories.iter().enumerate() {
        text += &format!("  {class}: {}\n", Value::from(category.names_or_indices()));
    }
    let file = if is_yaml(path) { path.to_owned() } else { path.join("data.yaml") };
    output.add_file(&file, text);
    Ok(())
}

fn subset_of(photo: &LabelledPhoto) -> &'static str {
    SUBSETS.into_iter().find(|subset| photo.subset.as_deref() == Some(subset)).unwrap_or("train")
}

/// The photo's path with `_` between its folders. Ultralytics would take a folder called `images`
/// in it for the dataset's own.
fn name_in_subset(output: &Output, photo: &LabelledPhoto) -> Result<String> {
    let path = output.path_among_photos(photo)?;
    let own_name = path.rsplit_once("images/").filter(|_| photo.subset.is_some());
    Ok(own_name.map_or(path.as_str(), |(_, name)| name).replace('/', "_"))
}

fn line(
    output: &mut Output,
    photo: &LabelledPhoto,
    [width, height]: [u32; 2],
    object: &Object,
    keypoint_count: usize,
) -> String {
    let bounds = Rect::of_size(width, height);
    let fractions = |point: Point| bounds.relative(point).map(|value| value.clamp(0.0, 1.0));
    let bbox = output.bbox(photo, object);
    let [left, top] = fractions(bbox.min);
    let [right, bottom] = fractions(bbox.max);
    let mut line = object.category.to_string();
    for value in [(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top] {
        line += &format!(" {value:.7}");
    }
    for slot in 0..keypoint_count {
        let Some(mut keypoint) = object.keypoints.get(slot).copied().flatten() else {
            line += " 0 0 0";
            continue;
        };
        // Ultralytics drops the whole photo if a point lies outside it.
        if keypoint.label().is_some_and(|position| !bounds.contains(position)) {
            output.note(
                "YOLO-pose cannot hold a point outside its photo, so such points are unlabelled",
            );
            keypoint.visibility = Visibility::Unlabelled;
        }
        let [x, y] = fractions(keypoint.position);
        line += &format!(" {x:.7} {y:.7} {}", keypoint.visibility as u8);
    }
    line + "\n"
}
