//! Writing tasks for Label Studio to import, and the labelling setup that they need.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::LOCAL_FILES;
use crate::Result;
use crate::annotations::merge::add_keypoints;
use crate::annotations::output::Output;
use crate::annotations::shapes::{BoxShape, PointShape, Shapes};
use crate::annotations::values::rounded;
use crate::annotations::{Annotations, LabelledPhoto};

const ESCAPED_IN_ADDRESS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// The size of a point's marker, in percent of the photo's width.
const MARKER_WIDTH: f64 = 0.5;

pub fn add_files(output: &mut Output, path: &Path) -> Result<()> {
    let mut tasks = Vec::new();
    for (photo, size) in output.photos_with_sizes()? {
        let from_root = output.path_from(Path::new("/"), photo)?;
        let address =
            format!("{LOCAL_FILES}{}", utf8_percent_encode(&from_root, ESCAPED_IN_ADDRESS));
        let mut task = json!({"data": {"image": address}});
        let result = regions(output, photo, size);
        match photo.score() {
            _ if result.is_empty() => task["annotations"] = json!([]),
            // A model's labels are offered for review, and do not count as done.
            Some(score) => {
                task["predictions"] =
                    json!([{"model_version": "edsgm", "score": rounded(score), "result": result}]);
            }
            None => task["annotations"] = json!([{"result": result}]),
        }
        tasks.push(task);
    }
    output.add_file(path, Value::from(tasks).to_string());
    if path.extension().is_some() {
        output.add_file(
            &path.with_extension("label_config.xml"),
            labelling_setup(output.annotations),
        );
    }
    Ok(())
}

fn regions(output: &Output, photo: &LabelledPhoto, size: [u32; 2]) -> Vec<Value> {
    let percent =
        |pixels: [f32; 2]| [0, 1].map(|axis| 100.0 * rounded(pixels[axis]) / f64::from(size[axis]));
    let region = |id: String, tool: &str, kind: &str, value: Value| {
        json!({
            "id": id, "from_name": tool, "to_name": "image", "type": kind, "value": value,
            "original_width": size[0], "original_height": size[1], "image_rotation": 0,
        })
    };
    // Only a parent rectangle can keep one object's points apart from another's.
    let Shapes { points, boxes } = Shapes::of(output, photo, photo.objects.len() > 1);
    let box_id = |group: Option<String>| format!("object{}", group.unwrap_or_default());
    let has_boxes = !boxes.is_empty();
    let mut regions = Vec::new();
    for BoxShape { label, rect, group } in boxes {
        let [x, y] = percent(rect.min);
        let [width, height] = percent(rect.size());
        let value = json!({"x": x, "y": y, "width": width, "height": height, "rotation": 0, "rectanglelabels": [label]});
        regions.push(region(box_id(group), "box", "rectanglelabels", value));
    }
    for (index, PointShape { name, keypoint, group }) in points.into_iter().enumerate() {
        let [x, y] = percent(keypoint.position);
        let value = json!({"x": x, "y": y, "width": MARKER_WIDTH, "keypointlabels": [name]});

        let mut point = region(format!("point{index}"), "keypoints", "keypointlabels", value);
        if let Some(confidence) = keypoint.confidence {
            point["score"] = rounded(confidence).into();
        }
        if has_boxes {
            point["parentID"] = box_id(group).into();
        }
        regions.push(point);
    }
    regions
}

/// The XML to paste under Settings > Labeling Interface. Label Studio's own COCO and YOLO exports
/// need each keypoint's `model_index`.
fn labelling_setup(annotations: &Annotations) -> String {
    let mut names = Vec::new();
    let mut boxes = String::new();
    for category in &annotations.categories {
        add_keypoints(&mut names, &category.names_or_indices());
        boxes += &format!("    <Label value=\"{}\"/>\n", attribute(&category.name));
    }
    let label = |(index, name): (usize, &String)| {
        format!("    <Label value=\"{}\" model_index=\"{index}\"/>\n", attribute(name))
    };
    let keypoints: String = names.iter().enumerate().map(label).collect();
    format!(
        "<View>
  <Image name=\"image\" value=\"$image\" zoom=\"true\"/>
  <KeyPointLabels name=\"keypoints\" toName=\"image\">\n{keypoints}  </KeyPointLabels>
  <RectangleLabels name=\"box\" toName=\"image\">\n{boxes}  </RectangleLabels>
</View>\n"
    )
}

fn attribute(text: &str) -> String {
    html_escape::encode_double_quoted_attribute(text).into_owned()
}
