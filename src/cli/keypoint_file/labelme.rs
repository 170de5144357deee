//! LabelMe's file for one photo. Its point shapes are the keypoints, and its groups the objects.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::Keypoints;
use crate::scene::Point;
use crate::train::dataset::coco::key;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    shapes: Vec<Shape>,
    image_width: Option<f32>,
    image_height: Option<f32>,
}

#[derive(Deserialize)]
struct Shape {
    label: String,
    points: Vec<Point>,
    shape_type: Option<String>,
    #[serde(default)]
    group_id: Value,
}

impl File {
    pub fn objects(&self) -> Result<Vec<(String, Keypoints)>> {
        let mut groups = BTreeMap::<String, Keypoints>::new();
        for Shape { label, points, shape_type, group_id } in &self.shapes {
            if shape_type
                .as_ref()
                .map_or(points.len() == 1, |kind| kind.eq_ignore_ascii_case("point"))
            {
                let [point] = points[..] else {
                    bail!("the point {label:?} has {} places, not one", points.len())
                };
                let group = groups.entry(key(group_id)).or_default();
                group.labelled_size = self.image_width.zip(self.image_height).map(Into::into);
                group.points.push(point);
                group.names.push(label.clone());
            }
        }
        ensure!(
            !groups.is_empty(),
            "it has no point shapes; mark keypoints with LabelMe's Create Point"
        );
        Ok(groups.into_iter().collect())
    }
}
