//! Reading a YOLO-pose dataset, or one photo's labels.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{SUBSETS, is_yaml};
use crate::annotations::folder::visible_files;
use crate::annotations::locate::{is_photo_name, replace_folder, resolve_folder};
use crate::annotations::parsed::{Coordinates, Parsed};
use crate::annotations::values::{
    flagged, folder_of, has_visibility_flags, items, json_text, lenient_number, number,
    numbered_lines, optional_number, parse_yaml, whole,
};
use crate::annotations::{Category, Format, Keypoint, Object};
use crate::scene::Rect;
use crate::{Result, files};

/// The class and the box come before the keypoints.
const LEADING_VALUES: usize = 5;
/// How many folders above a label file its dataset's YAML file may be.
const MOST_LEVELS: usize = 4;

pub fn recognises_dataset(settings: &Value) -> bool {
    settings.get("kpt_shape").is_some()
}

/// The first YAML file in `folder` that describes a YOLO-pose dataset, and its contents.
pub fn dataset_file(folder: &Path) -> Option<(PathBuf, Value)> {
    visible_files(folder, 1, 1).into_iter().filter(|file| is_yaml(file)).find_map(|file| {
        let settings = parse_yaml(&files::read_text(&file).ok()?).ok()?;
        recognises_dataset(&settings).then_some((file, settings))
    })
}

/// Whether the first line is a class, a box in fractions, and numbers.
pub fn recognises_labels(text: &str) -> bool {
    let Some((_, line)) = numbered_lines(text).next() else { return false };
    let numbers: Option<Vec<f64>> = line.split_whitespace().map(number).collect();
    numbers.is_some_and(|numbers| {
        numbers.len() >= LEADING_VALUES
            && whole(numbers[0]).is_some()
            && numbers[1..LEADING_VALUES].iter().all(|value| (0.0..=1.5).contains(value))
    })
}

/// Reads one photo's labels. The dataset's YAML file is used if it is in a folder above.
pub fn parse_labels(text: &str, parsed: &mut Parsed) -> Result<()> {
    let file = resolve_folder(&parsed.file);
    let dataset = file.ancestors().skip(1).take(MOST_LEVELS).find_map(dataset_file);
    let settings = dataset.map(|(_, settings)| settings).unwrap_or_default();
    parsed.set_format(Format::Yolo);
    let entry = parsed.entry(None, None);
    add_objects(text, &settings, entry, parsed);
    Ok(())
}

pub fn parse_dataset(settings: &Value, parsed: &mut Parsed) -> Result<()> {
    if stated_shape(settings).is_none() {
        return Err(invalid!("its `kpt_shape` is not [keypoints, 2] or [keypoints, 3]"));
    }
    parsed.set_format(Format::Yolo);
    let yaml_file = parsed.file.clone();
    let mut seen = HashSet::new();
    for subset in SUBSETS {
        let listed = &settings[subset];
        for source in items(listed).iter().chain([listed]).filter_map(Value::as_str) {
            let Some(photos) = photos_in(source, settings, folder_of(&yaml_file)) else {
                parsed.start_file(&yaml_file);
                parsed.add_problem(format!("its `{subset}` photos are not at {source}"));
                continue;
            };
            // A dataset with no validation photos names its training photos twice.
            for photo in photos.iter().filter(|&photo| seen.insert(photo.clone())) {
                add_photo(photo, subset, settings, parsed);
            }
        }
    }
    Ok(())
}

/// The photos in a folder, or those that a text file lists. `source` starts from the dataset's
/// `path` or, as that is often another machine's, from the YAML file's folder.
fn photos_in(source: &str, settings: &Value, folder: &Path) -> Option<Vec<PathBuf>> {
    let source = source.replace('\\', "/");
    let stated_root = folder.join(settings["path"].as_str().unwrap_or_default());
    // Roboflow writes `../train/images` for `train/images`.
    let candidates = [
        folder.join(source.trim_start_matches("../")),
        stated_root.join(&source),
        folder.join(&source),
    ];
    let found = candidates.iter().find_map(|path| path.exists().then(|| resolve_folder(path)))?;
    if found.is_dir() {
        let files = visible_files(&found, 1, usize::MAX).into_iter();
        return Some(files.filter(|file| is_photo_name(file)).collect());
    }
    let list = files::read_text(&found).ok()?;
    Some(numbered_lines(&list).map(|(_, line)| folder_of(&found).join(line)).collect())
}

fn add_photo(photo: &Path, subset: &str, settings: &Value, parsed: &mut Parsed) {
    let label_file = replace_folder(photo, "images", "labels").with_extension("txt");
    parsed.start_file(&label_file);
    let entry = parsed.entry(Some(&photo.to_string_lossy()), None);
    parsed.entries[entry].photo.subset = Some(subset.to_owned());
    // A photo with no label file shows no object.
    if label_file.is_file() {
        match files::read_text(&label_file) {
            Ok(text) => add_objects(&text, settings, entry, parsed),
            Err(error) => parsed.entries[entry].problems.push(error.to_string()),
        }
    }
}

fn add_objects(text: &str, settings: &Value, entry: usize, parsed: &mut Parsed) {
    for (line_number, line) in numbered_lines(text) {
        parsed.entries[entry].coordinates = Coordinates::Fractions;
        match object(line, settings, parsed) {
            Ok(object) => parsed.add(entry, object),
            Err(error) => parsed.add_bad_object(entry, &format!("line {line_number}"), &error),
        }
    }
}

fn object(line: &str, settings: &Value, parsed: &mut Parsed) -> Result<Object> {
    let numbers = line.split_whitespace().map(optional_number).collect::<Result<Vec<_>>>()?;
    let [Some(class), Some(x), Some(y), Some(width), Some(height), ref values @ ..] = numbers[..]
    else {
        return Err(invalid!("it does not start with a class and a box"));
    };
    if values.is_empty() {
        return Err(invalid!("it has a box but no keypoints; export as YOLO-pose"));
    }
    let class = whole(class).ok_or_else(|| invalid!("its class is not a whole number"))?;
    let [count, dimensions] = stated_shape(settings).or_else(|| evident_shape(values)).ok_or_else(|| {
        invalid!("it may have 2 or 3 values for each keypoint; keep the dataset's YAML file, with its `kpt_shape`, in a folder above")
    })?;
    // A model's predictions end with the object's confidence.
    let (values, score) = match values.split_at_checked(count * dimensions) {
        Some((values, &[])) => (values, None),
        Some((values, &[score])) => (values, score),
        _ => {
            return Err(invalid!(
                "it has {} values after the box, and not {dimensions} for each of {count} keypoints",
                values.len()
            ));
        }
    };
    let mut keypoints = Vec::from_iter(values.chunks(dimensions).map(keypoint));
    if keypoints.iter().flatten().any(|it| it.label().is_some_and(|[x, y]| x.max(y) > 2.0)) {
        return Err(invalid!("its keypoints are not fractions of the photo's width and height"));
    }
    let category = category(settings, class, &keypoints);
    keypoints.truncate(category.keypoints.len());
    let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
    Ok(Object {
        category: parsed.category(category),
        keypoints,
        bbox: Some(Rect::from(corners.map(|value| value as f32))),
        score: score.map(|score| score as f32),
        ..Object::default()
    })
}

/// With two values, a keypoint that is missing is negative or at the origin.
fn keypoint(values: &[Option<f64>]) -> Option<Keypoint> {
    let position = [values[0]? as f32, values[1]? as f32];
    let is_missing = position == [0.0; 2] || position.iter().any(|value| *value < 0.0);
    match values.get(2) {
        Some(&flag) => flagged(Some(position), flag),
        None => (!is_missing).then_some(Keypoint::visible(position)),
    }
}

/// The number of keypoints, and of values for each.
fn stated_shape(settings: &Value) -> Option<[usize; 2]> {
    let side = |index: usize| lenient_number(&settings["kpt_shape"][index]).and_then(whole);
    let shape = [side(0)?, side(1)?].map(|side| side.min(u64::from(u32::MAX)) as usize);
    (shape[0] > 0 && matches!(shape[1], 2 | 3)).then_some(shape)
}

/// With no YAML file, every third value being 0, 1 or 2 shows that it is a visibility. Pairs alone
/// could also be a polygon's corners.
fn evident_shape(values: &[Option<f64>]) -> Option<[usize; 2]> {
    has_visibility_flags(values).then_some([values.len() / 3, 3])
}

/// `names` and `kpt_names` are lists, or maps from a class's number or name.
fn category(settings: &Value, class: u64, keypoints: &[Option<Keypoint>]) -> Category {
    let of_class = |field: &str| {
        let by_number = settings[field].get(class.to_string());
        by_number.or(settings[field].get(class as usize))
    };
    let name = of_class("names").and_then(json_text).unwrap_or_else(|| match class {
        0 => Category::DEFAULT_NAME.to_owned(),
        _ => format!("class {class}"),
    });
    let lists = [
        of_class("kpt_names"),
        settings["kpt_names"].get(&name),
        settings.get("kpt_names"),
        settings.get("node_names"),
    ];
    let is_names = |list: &&Value| items(list).first().is_some_and(|first| !first.is_array());
    let listed = lists.into_iter().flatten().find(is_names).map_or(&[][..], items);
    let mut names = Vec::from_iter(listed.iter().map(|name| json_text(name).unwrap_or_default()));
    // A class with fewer keypoints than `kpt_shape` leaves the rest of its line empty.
    let is_padded = !names.is_empty() && keypoints.iter().skip(names.len()).all(Option::is_none);
    if !is_padded || names.len() > keypoints.len() {
        names.resize(keypoints.len(), String::new());
    }
    Category::new(name, names)
}
