//! A user's own labels, in any format that [`crate::annotations`] reads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::reader::{Reader, folder_name};
use super::{Crop, Object, Split};
use crate::annotations::reading::stem;
use crate::annotations::{Annotations, Format, LabelledPhoto, resolve_folder};

pub fn add_objects(mut labels: Annotations, reader: &mut Reader) {
    reader.problems.append(&mut labels.problems);
    let mut objects = Vec::new();
    for photo in &labels.photos {
        if photo.path.as_os_str().is_empty() {
            let error = anyhow!("it names no photo, and no photo of its own name lies beside it");
            reader.add(&photo.label_file, Err(error));
            continue;
        }
        let path = photo.path.canonicalize().unwrap_or_else(|_| photo.path.clone());
        let split = split_of(photo, labels.format);
        objects.extend(photo.objects.iter().map(|object| (photo, path.clone(), split, object)));
    }
    // A run's random choices depend on the objects' order, which is the file's.
    objects.sort_by_key(|(.., object)| object.index_in_file);

    // Labels are numbered in the order in which they are first used.
    let mut label_numbers = HashMap::new();
    for (photo, path, split, object) in objects {
        let mut keypoints = BTreeMap::new();
        for (slot, point) in object.labels().into_iter().enumerate() {
            if let Some(point) = point {
                let next = label_numbers.len() as u32;
                let label = *label_numbers.entry((object.category, slot)).or_insert(next);
                let name = &labels.categories[object.category].keypoints[slot];
                reader.label_names.entry(label).or_insert_with(|| name.clone());
                keypoints.insert(label, point);
            }
        }
        if !keypoints.is_empty() {
            reader.objects.push(Object {
                photo: path,
                labelled_size: photo.size,
                annotation: photo.label_file.clone(),
                category: labels.categories[object.category].name.clone(),
                keypoints,
                crop: object.crop().map_or(Crop::AroundKeypoints, Crop::Box),
                split,
            });
        }
    }
    leave_out_held_out_photos(reader);
}

/// Exports often hold a file of all photos beside the splits. Training on it would train on test photos.
fn leave_out_held_out_photos(reader: &mut Reader) {
    let held_out = reader.objects.iter().filter(|object| object.split != Split::Train);
    let held_out: HashSet<PathBuf> = held_out.map(|object| object.photo.clone()).collect();
    let is_leak =
        |object: &mut Object| object.split == Split::Train && held_out.contains(&object.photo);
    for object in Vec::from_iter(reader.objects.extract_if(.., is_leak)) {
        let photo = object.photo.display();
        let error =
            anyhow!("{photo} is also in a validation or test file, so it is not trained on");
        reader.add(&object.annotation, Err(error));
    }
}

/// The split that a YOLO dataset states, or else the label file's name, or else its folder's. Any
/// other photo is training data.
fn split_of(photo: &LabelledPhoto, format: Option<Format>) -> Split {
    // DeepLabCut names its files after a person, and its folders after videos.
    if format == Some(Format::DeepLabCut) {
        return Split::Train;
    }
    let file: &Path = &resolve_folder(&photo.label_file);
    // A file for one photo has that photo's name.
    let file_name = Some(stem(file)).filter(|name| *name != stem(&photo.path));
    let folder = Some(folder_name(file)).filter(|name| name.chars().all(char::is_alphabetic));
    let names = [photo.subset.clone(), file_name, folder];
    names.iter().flatten().find_map(|name| named_split(name)).unwrap_or(Split::Train)
}

fn named_split(name: &str) -> Option<Split> {
    name.to_lowercase().split(|c: char| !c.is_alphabetic()).find_map(|word| match word {
        "train" | "training" | "trainval" => Some(Split::Train),
        "val" | "valid" | "validation" => Some(Split::Validation),
        "test" | "testing" => Some(Split::Test),
        _ => None,
    })
}
