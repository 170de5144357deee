//! One photo's objects in a COCO keypoints file.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Keypoints;
use crate::cli::paths::is_same_file;
use crate::train::dataset::coco::{Annotation, Category, File, Image, find_photo, key};

pub struct Index {
    /// By the last part of their names, in lower case.
    images: HashMap<String, Vec<Image>>,
    /// By their images' ids.
    annotations: HashMap<String, Vec<Value>>,
    categories: Vec<Category>,
}

/// From the file's name back through its folders, in lower case.
fn parts(path: &str) -> Vec<String> {
    path.rsplit(['/', '\\']).map(str::to_lowercase).collect()
}

impl Index {
    pub fn new(value: Value) -> Result<Self> {
        let File { images, annotations, categories } = serde_path_to_error::deserialize(value)?;
        let mut index = Self { images: HashMap::new(), annotations: HashMap::new(), categories };
        for image in images {
            index.images.entry(parts(&image.file_name).swap_remove(0)).or_default().push(image);
        }
        for annotation in annotations {
            let image = annotation.get("image_id").context("an annotation has no `image_id`")?;
            index.annotations.entry(key(image)).or_default().push(annotation);
        }
        Ok(index)
    }

    pub fn objects(&self, file: &Path, photo: &Path) -> Result<Vec<(String, Keypoints)>> {
        let (image, mut objects) = (self.image(file, photo)?, Vec::new());
        for value in self.annotations.get(&key(&image.id)).into_iter().flatten() {
            let (id, annotation) = (key(&value["id"]), serde_path_to_error::deserialize(value)?);
            let keypoints =
                self.keypoints(image, &annotation).with_context(|| format!("annotation {id:?}"))?;
            objects.extend((!keypoints.points.is_empty()).then_some((id, keypoints)));
        }
        Ok(objects)
    }

    /// The image that leads from `file` to the photo. For a photo that has been moved, it is the one of
    /// that name that shares most folders with it.
    fn image(&self, file: &Path, photo: &Path) -> Result<&Image> {
        let wanted = parts(&std::path::absolute(photo)?.to_string_lossy());
        let shared = |image: &&Image| {
            parts(&image.file_name).iter().zip(&wanted).take_while(|(a, b)| a == b).count()
        };
        // The likeliest come first, as each look at one is a visit to the disk.
        let mut named = Vec::from_iter(self.images.get(&wanted[0]).into_iter().flatten());
        named.sort_by_cached_key(|image| Reverse(shared(image)));
        let place = |image: &Image| find_photo(file, &image.file_name);
        if let Some(image) = named.iter().find(|image| is_same_file(&place(image), photo)) {
            return Ok(image);
        }
        match named.chunk_by(|a, b| shared(a) == shared(b)).next().unwrap_or_default() {
            [image] => {
                let labelled = place(image);
                ensure!(
                    !labelled.exists() || std::fs::read(&labelled)? == std::fs::read(photo)?,
                    "it labels {}, which is another photo of that name",
                    labelled.display()
                );
                Ok(image)
            }
            [] => bail!("none of its images is named {:?}", photo.file_name().unwrap_or_default()),
            _ => bail!(
                "several of its images are named {:?}; keep the photo in the folder that its `file_name` gives",
                wanted[0]
            ),
        }
    }

    fn keypoints(&self, image: &Image, annotation: &Annotation) -> Result<Keypoints> {
        let category = self
            .categories
            .iter()
            .find(|category| key(&category.id) == key(&annotation.category_id));
        let mut category = category
            .with_context(|| format!("no category has the id {}", annotation.category_id))?
            .clone();
        let slots = annotation.slots(&category)?;
        if category.keypoints.is_empty() {
            category.keypoints = (0..slots.len()).map(|slot| slot.to_string()).collect();
        }
        let (slots, points): (Vec<usize>, _) =
            slots.into_iter().enumerate().filter_map(|(slot, point)| Some((slot, point?))).unzip();
        Ok(Keypoints {
            points,
            names: slots.iter().map(|&slot| category.keypoints[slot].clone()).collect(),
            bbox: annotation.bbox()?,
            labelled_size: image.size(),
            category: Some((category, slots)),
        })
    }
}
