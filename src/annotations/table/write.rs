//! Writing long and wide tables. A column that no row needs is left out.

use super::rows::needs_apostrophe;
use crate::Result;
use crate::annotations::merge::add_keypoints;
use crate::annotations::output::Output;
use crate::annotations::values::rounded;
use crate::annotations::{Annotations, Category, Keypoint, LabelledPhoto, Visibility};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// A row for each keypoint.
    Long,
    /// A row for each object.
    Wide,
}

/// A user's text, with an apostrophe before it if a spreadsheet would run it as a formula.
pub fn text_cell(text: &str) -> String {
    if needs_apostrophe(text) { format!("'{text}") } else { text.to_owned() }
}

pub fn number_cell(value: Option<f32>) -> String {
    value.map(|value| rounded(value).to_string()).unwrap_or_default()
}

pub fn to_text(rows: &[Vec<String>], separator: u8) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).map_err(|error| invalid!("{error}"))?;
    }
    let bytes = writer.into_inner().map_err(|error| invalid!("{error}"))?;
    String::from_utf8(bytes).map_err(|error| invalid!("{error}"))
}

pub fn encode(output: &Output, layout: Layout, separator: u8) -> Result<String> {
    let annotations = output.annotations;
    let needed = NeededColumns::new(annotations);
    let names = Vec::from_iter(annotations.categories.iter().map(Category::names_or_indices));
    let mut all_names = Vec::new();
    let slots = Vec::from_iter(names.iter().map(|names| add_keypoints(&mut all_names, names)));

    let mut header = needed.object_titles();
    match layout {
        Layout::Long => {
            header.extend(["name".to_owned()].into_iter().chain(needed.keypoint_titles()))
        }
        Layout::Wide => {
            for name in &all_names {
                header.extend(
                    needed.keypoint_titles().iter().map(|it| text_cell(&format!("{name}_{it}"))),
                );
            }
        }
    }
    let width = header.len();
    let mut rows = vec![header];
    for photo in &annotations.photos {
        let path = if needed.image { output.path_from_labels(photo)? } else { String::new() };
        if photo.objects.is_empty() {
            let mut row = needed.object_cells(annotations, photo, &path, None);
            row.resize(width, String::new());
            rows.push(row);
        }
        for (index, object) in photo.objects.iter().enumerate() {
            let start = needed.object_cells(annotations, photo, &path, Some(index));
            if layout == Layout::Long {
                for (name, keypoint) in names[object.category].iter().zip(&object.keypoints) {
                    rows.push(
                        [start.clone(), vec![text_cell(name)], needed.keypoint_cells(*keypoint)]
                            .concat(),
                    );
                }
            } else {
                let mut keypoints = vec![None; all_names.len()];
                for (keypoint, &slot) in object.keypoints.iter().zip(&slots[object.category]) {
                    keypoints[slot] = *keypoint;
                }
                let cells =
                    keypoints.into_iter().flat_map(|keypoint| needed.keypoint_cells(keypoint));
                rows.push(start.into_iter().chain(cells).collect());
            }
        }
    }
    to_text(&rows, separator)
}

/// Which of the optional columns these labels need.
struct NeededColumns {
    image: bool,
    frame: bool,
    object: bool,
    track: bool,
    category: bool,
    visibility: bool,
    confidence: bool,
}

impl NeededColumns {
    fn new(annotations: &Annotations) -> Self {
        let photos = || annotations.photos.iter();
        let objects = || photos().flat_map(|photo| &photo.objects);
        let keypoints = || objects().flat_map(|object| object.keypoints.iter().flatten());
        let frame = photos().any(|photo| photo.frame.is_some());
        let category = annotations.categories.iter().any(|it| it.name != Category::DEFAULT_NAME);
        Self {
            image: photos().any(|photo| photo.path.file_name().is_some())
                || (photos().len() > 1 && !frame),
            frame,
            object: category || photos().any(|photo| photo.objects.len() > 1),
            track: objects().any(|object| object.track.is_some()),
            category,
            visibility: keypoints().any(|keypoint| keypoint.visibility != Visibility::Visible),
            confidence: keypoints().any(|keypoint| keypoint.confidence.is_some()),
        }
    }

    fn of_object(&self, cells: [String; 5]) -> Vec<String> {
        only_needed(cells, [self.image, self.frame, self.object, self.track, self.category])
    }

    fn of_keypoint(&self, cells: [String; 4]) -> Vec<String> {
        only_needed(cells, [true, true, self.visibility, self.confidence])
    }

    fn object_titles(&self) -> Vec<String> {
        self.of_object(["image", "frame", "object", "track", "category"].map(String::from))
    }

    fn keypoint_titles(&self) -> Vec<String> {
        self.of_keypoint(["x", "y", "visibility", "confidence"].map(String::from))
    }

    /// `index` is that of the object on the photo, unless the photo has none.
    fn object_cells(
        &self,
        annotations: &Annotations,
        photo: &LabelledPhoto,
        path: &str,
        index: Option<usize>,
    ) -> Vec<String> {
        let object = index.map(|index| &photo.objects[index]);
        let cells = [
            Some(text_cell(path)),
            photo.frame.map(|frame| frame.to_string()),
            index.map(|index| (index + 1).to_string()),
            object.and_then(|object| object.track.as_deref()).map(text_cell),
            object.map(|object| text_cell(&annotations.categories[object.category].name)),
        ];
        self.of_object(cells.map(Option::unwrap_or_default))
    }

    fn keypoint_cells(&self, keypoint: Option<Keypoint>) -> Vec<String> {
        let values = [
            keypoint.map(|keypoint| keypoint.position[0]),
            keypoint.map(|keypoint| keypoint.position[1]),
            keypoint.map(|keypoint| f32::from(keypoint.visibility as u8)),
            keypoint.and_then(|keypoint| keypoint.confidence),
        ];
        self.of_keypoint(values.map(number_cell))
    }
}

fn only_needed<const N: usize>(cells: [String; N], needed: [bool; N]) -> Vec<String> {
    cells
        .into_iter()
        .zip(needed)
        .filter_map(|(cell, is_needed)| is_needed.then_some(cell))
        .collect()
}
