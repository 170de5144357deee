//! COCO keypoints JSON, as CVAT and most labelling tools export it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::reader::{Reader, files, folder_name, has_extension, stem};
use super::{Crop, Object, Split};
use crate::files;
use crate::scene::{Point, Rect};

#[derive(Deserialize)]
pub struct File {
    pub images: Vec<Image>,
    /// Read one by one, so that a bad one does not lose the rest.
    pub annotations: Vec<Value>,
    pub categories: Vec<Category>,
}

#[derive(Deserialize)]
pub struct Image {
    pub id: Value,
    pub file_name: String,
    width: Option<f32>,
    height: Option<f32>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Category {
    pub id: Value,
    pub name: String,
    #[serde(default)]
    pub keypoints: Vec<String>,
    pub skeleton: Option<Value>,
}

#[derive(Deserialize)]
pub struct Annotation {
    image_id: Value,
    pub category_id: Value,
    /// `x, y, visibility` for each label; visibility 0 means not labelled.
    keypoints: Option<Vec<f32>>,
    /// `x, y, width, height`.
    bbox: Option<Vec<f32>>,
}

impl Image {
    pub fn size(&self) -> Option<[f32; 2]> {
        self.width.zip(self.height).map(<[f32; 2]>::from).filter(|size| *size != [0.0; 2])
    }
}

impl Annotation {
    /// Each of the category's keypoints, where it is labelled.
    pub fn slots(&self, category: &Category) -> Result<Vec<Option<Point>>> {
        let values =
            self.keypoints.as_ref().context("it has no `keypoints`; export as COCO Keypoints")?;
        let ((triples, rest), count) = (values.as_chunks::<3>(), category.keypoints.len());
        ensure!(
            rest.is_empty() && (count == 0 || count == triples.len()),
            "`keypoints` has {} numbers, not x, y and visibility for each of the category's {count} keypoints",
            values.len()
        );
        Ok(triples.iter().map(|&[x, y, visibility]| (visibility > 0.0).then_some([x, y])).collect())
    }

    pub fn bbox(&self) -> Result<Option<Rect>> {
        match self.bbox.as_deref() {
            None | Some([] | [_, _, 0.0, 0.0]) => Ok(None),
            Some(&[x, y, width, height]) => Ok(Some(Rect::from([x, y, x + width, y + height]))),
            Some(_) => bail!("`bbox` is not [x, y, width, height]"),
        }
    }
}

/// The file itself, or those of a folder, of its `annotations` (COCO, CVAT) or of its split folders
/// (Roboflow).
fn annotation_files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return Vec::from_iter(has_extension(path, "json").then(|| path.to_owned()));
    }
    let places = [
        files(&path.join("annotations"), 1, "json"),
        files(path, 1, "json"),
        files(path, 2, "json"),
    ];
    places.into_iter().find(|files| !files.is_empty()).unwrap_or_default()
}

pub fn recognises(path: &Path) -> bool {
    !annotation_files(path).is_empty()
}

pub fn read(path: &Path, reader: &mut Reader) -> Result<()> {
    let mut labels = HashMap::new();
    for file in annotation_files(path) {
        match read_file(&file, reader, &mut labels) {
            Err(error) if path.is_dir() => drop(reader.add(&file, Err(error))),
            result => result?,
        }
    }
    // Exports often hold an "all" file beside the splits; training on it would train on test photos.
    let held_out = reader.objects.iter().filter(|object| object.split != Split::Train);
    let held_out: HashSet<PathBuf> = held_out.map(|object| object.photo.clone()).collect();
    let (leaked, kept) = std::mem::take(&mut reader.objects)
        .into_iter()
        .partition(|object| object.split == Split::Train && held_out.contains(&object.photo));
    reader.objects = kept;
    for Object { annotation, photo, .. } in leaked as Vec<Object> {
        reader.add(
            &annotation,
            Err(anyhow::anyhow!(
                "{} is also in a validation or test file, so it is not trained on",
                photo.display()
            )),
        );
    }
    Ok(())
}

/// The split that a file's name states, or else its folder's. Anything else is training data.
fn split_of(file: &Path) -> Split {
    let by_word = |name: String| {
        name.to_lowercase().split(|c: char| !c.is_alphabetic()).find_map(|word| match word {
            "train" | "training" | "trainval" => Some(Split::Train),
            "val" | "valid" | "validation" => Some(Split::Validation),
            "test" | "testing" => Some(Split::Test),
            _ => None,
        })
    };
    let folder = Some(folder_name(file)).filter(|name| name.chars().all(char::is_alphabetic));
    by_word(stem(file)).or_else(|| by_word(folder?)).unwrap_or(Split::Train)
}

/// Tools write ids as numbers or as strings.
pub fn key(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), str::to_owned)
}

/// Labels are shared by name across files, whose lists may be in different orders.
type Labels = HashMap<(String, String), u32>;

fn read_file(path: &Path, reader: &mut Reader, labels: &mut Labels) -> Result<()> {
    let file: File = serde_json::from_str(&files::read_text(path)?)
        .context("this is not a COCO keypoints file")?;
    let images: HashMap<_, _> = file.images.iter().map(|image| (key(&image.id), image)).collect();
    let categories: HashMap<_, _> =
        file.categories.iter().map(|category| (key(&category.id), category)).collect();
    for (index, annotation) in file.annotations.iter().enumerate() {
        let mut object = || {
            let annotation: Annotation = serde_path_to_error::deserialize(annotation)?;
            let image = images
                .get(&key(&annotation.image_id))
                .with_context(|| format!("no image has the id {}", annotation.image_id))?;
            let category = categories
                .get(&key(&annotation.category_id))
                .with_context(|| format!("no category has the id {}", annotation.category_id))?;
            object(path, annotation, image, category, labels)
        };
        reader.add(path, object().with_context(|| format!("annotations[{index}]")));
    }
    Ok(())
}

fn object(
    path: &Path,
    annotation: Annotation,
    image: &Image,
    category: &Category,
    labels: &mut Labels,
) -> Result<Option<Object>> {
    let (slots, names) = (annotation.slots(category)?, &category.keypoints);
    let named = !names.is_empty() && names.iter().collect::<HashSet<_>>().len() == names.len();
    let mut label = |index: usize| {
        let (name, next) = (
            if named { names[index].trim().to_owned() } else { index.to_string() },
            labels.len() as u32,
        );
        *labels.entry((category.name.trim().to_owned(), name)).or_insert(next)
    };
    let labelled = slots
        .into_iter()
        .enumerate()
        .filter_map(|(index, point)| point.map(|point| (label(index), point)));
    let keypoints = std::collections::BTreeMap::from_iter(labelled);
    if keypoints.is_empty() {
        return Ok(None);
    }
    let crop = annotation.bbox()?.map_or(Crop::AroundKeypoints, Crop::Box);
    Ok(Some(Object {
        photo: find_photo(path, &image.file_name),
        labelled_size: image.size(),
        annotation: path.to_owned(),
        category: category.name.trim().to_owned(),
        keypoints,
        crop,
        split: split_of(path),
    }))
}

/// COCO does not say what `file_name` is relative to; these are the places that tools use.
pub fn find_photo(annotations: &Path, file_name: &str) -> PathBuf {
    let (folder, name) =
        (annotations.parent().unwrap_or(annotations), file_name.replace('\\', "/"));
    let stem = stem(annotations);
    let subset = stem.strip_prefix("person_keypoints_").unwrap_or(&stem);
    let places = [
        ".",
        "images",
        &format!("images/{subset}"),
        &format!("../images/{subset}"),
        "../images",
        &format!("../{subset}"),
        "..",
    ];
    let mut paths = places
        .iter()
        .flat_map(|place| [file_name, &name].map(|name| folder.join(place).join(name)));
    let found = paths.find_map(|path| path.canonicalize().ok());
    found.unwrap_or_else(|| folder.join(&name))
}
