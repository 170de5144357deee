//! Joining what several files, or several objects of one file, say of the same category or photo.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use super::{Annotations, Category, Format, LabelledPhoto};

/// Categories are not joined past this many keypoints. Every object has an entry for each of its
/// category's, so a table whose names never repeat would otherwise take quadratic memory.
const MOST_KEYPOINTS: usize = 2048;

/// Joins the categories that have one name. Keypoints are paired by name, because files may list them
/// in different orders or leave some out. Keypoints without names pair only if their counts agree.
pub fn categories(annotations: &mut Annotations) {
    if matches!(annotations.format, Some(Format::LabelMe | Format::LabelStudio)) {
        name_after_rectangles(&mut annotations.categories);
    }
    // The fullest list of keypoints shows their order best.
    let mut fullest = HashMap::<String, Category>::new();
    for category in &annotations.categories {
        let known = fullest.entry(category.name.clone()).or_default();
        if category.keypoints.len() > known.keypoints.len() {
            *known = category.clone();
        }
    }
    let mut joined = Vec::<Category>::new();
    let mut by_name = HashMap::<String, Vec<usize>>::new();
    // For each old category, its new index and the new index of each of its keypoints.
    let mut moves = Vec::new();
    for category in std::mem::take(&mut annotations.categories) {
        let namesakes = by_name.entry(category.name.clone()).or_default();
        let found = namesakes.iter().rev().find(|&&index| can_join(&joined[index], &category));
        let index = found.copied().unwrap_or_else(|| {
            let name = match namesakes.len() {
                0 => category.name.clone(),
                count => format!("{} {}", category.name, count + 1),
            };
            let start = fullest.remove(&category.name).filter(|it| can_join(it, &category));
            let keypoints = start.unwrap_or_default().keypoints;
            joined.push(Category { id: category.id, ..Category::new(name, keypoints) });
            namesakes.push(joined.len() - 1);
            joined.len() - 1
        });
        let slots = add_keypoints(&mut joined[index].keypoints, &category.keypoints);
        if joined[index].skeleton.is_empty() {
            let edges = category.skeleton.iter().map(|edge| edge.map(|end| slots[end]));
            joined[index].skeleton = edges.collect();
        }
        moves.push((index, slots));
    }
    for object in annotations.photos.iter_mut().flat_map(|photo| &mut photo.objects) {
        let (category, slots) = &moves[object.category];
        let mut keypoints = vec![None; joined[*category].keypoints.len()];
        for (keypoint, &slot) in object.keypoints.iter().zip(slots) {
            keypoints[slot] = *keypoint;
        }
        object.category = *category;
        object.keypoints = keypoints;
    }
    annotations.categories = joined;
}

/// In LabelMe and Label Studio, a rectangle's label names the category. If all rectangles have one
/// label, objects that were given no rectangle are of that category too, provided that they share a
/// keypoint with it.
fn name_after_rectangles(categories: &mut [Category]) {
    let (unnamed, named): (Vec<_>, Vec<_>) =
        categories.iter_mut().partition(|category| category.name == Category::DEFAULT_NAME);
    let Some(first) = named.first() else { return };
    if named.iter().all(|category| category.name == first.name) {
        let known: HashSet<_> = named.iter().flat_map(|category| &category.keypoints).collect();
        for category in unnamed {
            if category.keypoints.iter().any(|name| known.contains(name)) {
                category.name.clone_from(&first.name);
            }
        }
    }
}

fn can_join(known: &Category, new: &Category) -> bool {
    match (known.has_names(), new.has_names()) {
        (true, true) => {
            known.keypoints.len() + new.keypoints.len() <= 2 * MOST_KEYPOINTS
                || known.keypoints == new.keypoints
        }
        _ => known.keypoints == new.keypoints,
    }
}

/// Appends the `names` that `known` lacks, and gives each name's index in it. The second keypoint
/// of a name pairs with the second of that name.
pub fn add_keypoints(known: &mut Vec<String>, names: &[String]) -> Vec<usize> {
    let mut unused = HashMap::<String, Vec<usize>>::new();
    for (slot, name) in known.iter().enumerate().rev() {
        unused.entry(name.clone()).or_default().push(slot);
    }
    let slot = |name: &String| {
        unused.get_mut(name).and_then(Vec::pop).unwrap_or_else(|| {
            known.push(name.clone());
            known.len() - 1
        })
    };
    names.iter().map(slot).collect()
}

/// Lists each photo once. Exports often hold a file of all photos beside the files of the splits.
pub fn repeated_photos(annotations: &mut Annotations) {
    let mut photos = Vec::<LabelledPhoto>::new();
    let mut indices = HashMap::new();
    for photo in std::mem::take(&mut annotations.photos) {
        match indices.entry((photo.path.clone(), photo.frame)) {
            Entry::Occupied(index) if !photo.path.as_os_str().is_empty() => {
                let first: &mut LabelledPhoto = &mut photos[*index.get()];
                for object in photo.objects {
                    if first.objects.iter().all(|known| known.keypoints != object.keypoints) {
                        first.objects.push(object);
                    }
                }
            }
            other => {
                other.or_insert(photos.len());
                photos.push(photo);
            }
        }
    }
    annotations.photos = photos;
}
