//! Transferred keypoints as a COCO file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cli::keypoint_file::Keypoints;
use crate::matching::TransferredPoint;
use crate::scene::Rect;
use crate::train::dataset::coco::Category;

pub struct Labelled {
    pub path: PathBuf,
    pub bounds: Rect,
    pub points: Vec<TransferredPoint>,
}

impl Labelled {
    pub fn confidence(&self) -> f32 {
        self.points.iter().map(|point| point.confidence).sum::<f32>() / self.points.len() as f32
    }
}

pub struct Labels {
    pub photos: Vec<Labelled>,
    skipped: Vec<Value>,
    category: Category,
    /// Each point's place in the category's list of keypoints.
    slots: Vec<usize>,
    min_confidence: f32,
    /// Where the file goes, which its photos' names start from.
    folder: PathBuf,
}

impl Labels {
    pub fn new(
        source: &Keypoints,
        name: Option<&str>,
        min_confidence: f32,
        folder: PathBuf,
    ) -> Self {
        let (mut category, slots) = source.category.clone().unwrap_or_else(|| {
            let slots = Vec::from_iter(0..source.points.len());
            let name = |slot: &usize| {
                source
                    .names
                    .get(*slot)
                    .filter(|name| !name.is_empty())
                    .cloned()
                    .unwrap_or_else(|| slot.to_string())
            };
            (
                Category {
                    id: 1.into(),
                    name: "object".to_owned(),
                    keypoints: slots.iter().map(name).collect(),
                    skeleton: None,
                },
                slots,
            )
        });
        category.name = name.map_or(category.name, str::to_owned);
        Self { photos: Vec::new(), skipped: Vec::new(), category, slots, min_confidence, folder }
    }

    pub fn skip(&mut self, path: &Path, error: &anyhow::Error) {
        self.skipped.push(json!({"file": path.to_string_lossy(), "error": format!("{error:#}")}));
    }

    pub fn least_sure_first(&self) -> Vec<&Labelled> {
        let mut photos =
            Vec::from_iter(self.photos.iter().map(|photo| (photo.confidence(), photo)));
        photos.sort_by(|a, b| a.0.total_cmp(&b.0));
        photos.into_iter().map(|(_, photo)| photo).collect()
    }

    pub fn to_coco(&self, model: &str) -> Result<Value> {
        let image = |(id, photo): (usize, &Labelled)| {
            let [width, height] = photo.bounds.size().map(|side| side as u32);
            Ok(
                json!({"id": id, "file_name": self.file_name(photo)?, "width": width, "height": height}),
            )
        };
        let Category { id, name, keypoints, skeleton } = &self.category;
        Ok(json!({
            "info": {"description": format!("Model-labelled by `edsgm transfer`, with {model}")},
            "licenses": [],
            "images": (1..).zip(&self.photos).map(image).collect::<Result<Value>>()?,
            "annotations": (1..).zip(&self.photos).map(|(id, photo)| self.annotation(id, photo)).collect::<Value>(),
            "categories": [{"id": id, "name": name, "supercategory": name, "keypoints": keypoints, "skeleton": skeleton.clone().unwrap_or(json!([]))}],
            "review": self.least_sure_first().into_iter().map(|photo| self.file_name(photo)).collect::<Result<Value>>()?,
            "skipped": self.skipped,
        }))
    }

    /// The photo's folder is resolved and not the photo, which keeps its name if it is a link.
    fn file_name(&self, photo: &Labelled) -> Result<String> {
        let path = std::path::absolute(&photo.path)?
            .with_file_name("")
            .canonicalize()?
            .join(photo.path.file_name().unwrap_or_default());
        Ok(pathdiff::diff_paths(path, &self.folder)
            .context("no path leads from the labels to the photo")?
            .to_string_lossy()
            .into_owned())
    }

    fn annotation(&self, id: usize, photo: &Labelled) -> Value {
        let count = self.category.keypoints.len();
        let (mut keypoints, mut scores, mut sure) =
            (vec![json!(0); 3 * count], vec![0.0; count], Vec::new());
        for (&TransferredPoint { position: position @ [x, y], confidence }, &slot) in
            photo.points.iter().zip(&self.slots)
        {
            let is_sure = confidence >= self.min_confidence;
            keypoints[3 * slot..][..3].clone_from_slice(&[
                json!(rounded(x)),
                json!(rounded(y)),
                json!(if is_sure { 2 } else { 0 }),
            ]);
            scores[slot] = rounded(confidence);
            sure.extend(is_sure.then_some(position));
        }
        let bbox = if sure.is_empty() { photo.bounds } else { Rect::around(&sure, photo.bounds) };
        let [width, height] = bbox.size();
        json!({
            "id": id, "image_id": id, "category_id": self.category.id, "iscrowd": 0,
            "keypoints": keypoints, "num_keypoints": sure.len(), "keypoint_scores": scores, "score": rounded(photo.confidence()),
            "bbox": ([bbox.min[0], bbox.min[1], width, height].map(rounded)), "area": rounded(width * height),
        })
    }
}

fn rounded(value: f32) -> f64 {
    (f64::from(value) * 1e3).round() / 1e3
}
