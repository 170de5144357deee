//! Writing a DeepLabCut CSV file, or the `labeled-data` of a project.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{COLLECTED_DATA, LABELED_DATA, UNIQUE_PARTS, config_of};
use crate::Result;
use crate::annotations::merge::add_keypoints;
use crate::annotations::output::Output;
use crate::annotations::table::{number_cell, text_cell, to_text};
use crate::annotations::values::{
    extension, folder_of, grouped, json_text, quoted, stem, yaml_text,
};
use crate::annotations::{Annotations, LabelledPhoto, Object};

const DEFAULT_SCORER: &str = "edsgm";

/// Whether `path` names one CSV file, and not a project's folder.
pub fn is_one_file(path: &Path) -> bool {
    extension(path) == "csv" || path.metadata().is_ok_and(|found| !found.is_dir())
}

pub fn add_files(output: &mut Output, path: &Path) -> Result<()> {
    let columns = Columns::new(output.annotations);
    if is_one_file(path) {
        add_one_file(output, path, &columns)
    } else {
        add_project(output, &columns)
    }
}

fn add_one_file(output: &mut Output, path: &Path, columns: &Columns) -> Result<()> {
    let annotations = output.annotations;
    // DeepLabCut looks for a file that is named after the scorer in its header.
    let by_name = stem(path).strip_prefix(&format!("{COLLECTED_DATA}_")).map(str::to_owned);
    if by_name.is_none() && !annotations.is_video() {
        output.note("DeepLabCut opens a label file only if it is named CollectedData_SCORER.csv");
    }
    let scorer = by_name.or(annotations.scorer.clone()).unwrap_or(DEFAULT_SCORER.to_owned());
    let mut rows = Vec::new();
    if annotations.is_video() {
        let number = |photo: &LabelledPhoto| photo.frame.unwrap_or_default().to_string();
        rows.extend(annotations.photos.iter().map(|photo| (vec![number(photo)], photo)));
    } else {
        // Three columns say that a photo is in `labeled-data`, where DeepLabCut needs it to be.
        let is_in_place = |photo| {
            let folder = output.real_path(photo).map(folder_of);
            folder.is_ok_and(|it| it == output.folder || folder_of(it).ends_with(LABELED_DATA))
        };
        let all_in_place = annotations.photos.iter().all(is_in_place);
        for photo in &annotations.photos {
            let cells = if all_in_place {
                let [video, name] = video_and_name(output, photo)?;
                vec![LABELED_DATA.to_owned(), video, name]
            } else {
                vec![output.path_from_labels(photo)?]
            };
            rows.push((cells, photo));
        }
    }
    output.add_file(path, columns.encode(&scorer, &rows, annotations.is_video())?);
    Ok(())
}

/// The names of the photo's folder, which DeepLabCut takes for a video's, and of the photo.
fn video_and_name(output: &Output, photo: &LabelledPhoto) -> Result<[String; 2]> {
    let path = output.path_from(Path::new("/"), photo)?;
    let mut parts = path.rsplit('/').map(str::to_owned);
    let name = parts.next().unwrap_or_default();
    Ok([parts.next().unwrap_or("photos".to_owned()), name])
}

/// Copies each folder of photos into `labeled-data`, with a label file. A project that exists keeps
/// its `config.yaml`, and its scorer.
fn add_project(output: &mut Output, columns: &Columns) -> Result<()> {
    let annotations = output.annotations;
    let config = config_of(&output.folder)?;
    let scorer = json_text(&config["scorer"]).or(annotations.scorer.clone());
    let scorer = scorer.unwrap_or(DEFAULT_SCORER.to_owned());
    if scorer.contains(['/', '\\']) {
        return Err(invalid!("the scorer {} cannot be part of a file's name", quoted(&scorer)));
    }
    let mut rows = Vec::new();
    for (photo, _) in output.photos_to_copy()? {
        let [video, name] = video_and_name(output, photo)?;
        output.add_copy(&output.folder.join(LABELED_DATA).join(&video).join(&name), photo)?;
        rows.push((vec![LABELED_DATA.to_owned(), video, name], photo));
    }
    let mut videos = serde_json::Map::new();
    for (video, rows) in grouped(&rows, |(cells, _)| cells[1].clone()) {
        let folder = output.folder.join(LABELED_DATA).join(&video);
        let [width, height] = output.size(rows[0].1)?;
        videos.insert(
            format!("videos/{video}.mp4"),
            json!({"crop": format!("0, {width}, 0, {height}")}),
        );
        let text = columns.encode(&scorer, &Vec::from_iter(rows.into_iter().cloned()), false)?;
        output.add_file(&folder.join(format!("{COLLECTED_DATA}_{scorer}.csv")), text);
    }
    if config.is_null() {
        let text = columns.config(annotations, &scorer, videos.into(), &output.folder);
        output.add_file(&output.folder.join("config.yaml"), text);
    } else {
        output.note("config.yaml is left as it is; its `video_sets` and body parts must name those of the new labels");
    }
    Ok(())
}

/// Which columns the objects go into.
struct Columns {
    /// The animals' names. `None` for the layout with one animal, which has no `individuals` row.
    individuals: Option<Vec<String>>,
    /// Whether the animals are named by their tracks, and not by their order on each photo.
    uses_tracks: bool,
    body_parts: Vec<String>,
    unique_parts: Vec<String>,
    /// For each category, whether it holds the unique parts, and each keypoint's index among them
    /// or among the body parts.
    categories: Vec<(bool, Vec<usize>)>,
}

impl Columns {
    fn new(annotations: &Annotations) -> Self {
        let mut body_parts = Vec::new();
        let mut unique_parts = Vec::new();
        let mut categories = Vec::new();
        for (index, category) in annotations.categories.iter().enumerate() {
            let is_once = |photo: &LabelledPhoto| {
                photo.objects.iter().filter(|object| object.category == index).count() <= 1
            };
            let is_unique = category.name == UNIQUE_PARTS && annotations.photos.iter().all(is_once);
            let parts = if is_unique { &mut unique_parts } else { &mut body_parts };
            categories.push((is_unique, add_keypoints(parts, &category.names_or_indices())));
        }
        let mut columns =
            Self { individuals: None, uses_tracks: true, body_parts, unique_parts, categories };
        let animals = Vec::from_iter(annotations.photos.iter().map(|photo| columns.animals(photo)));
        columns.uses_tracks = animals.iter().all(|animals| {
            let mut seen = HashSet::new();
            animals.iter().all(|animal| animal.track.as_ref().is_some_and(|it| seen.insert(it)))
        });
        let most = animals.iter().map(Vec::len).max().unwrap_or_default();
        columns.individuals = if columns.uses_tracks && most > 0 {
            let by_track = grouped(animals.into_iter().flatten(), |animal| animal.track.clone());
            Some(by_track.into_iter().filter_map(|(track, _)| track).collect())
        } else if most > 1 || !columns.unique_parts.is_empty() {
            Some((1..=most.max(1)).map(|number| format!("individual{number}")).collect())
        } else {
            None
        };
        columns
    }

    fn animals<'a>(&self, photo: &'a LabelledPhoto) -> Vec<&'a Object> {
        photo.objects.iter().filter(|object| !self.categories[object.category].0).collect()
    }

    /// Each individual's name and parts, in the order of the columns.
    fn owners(&self) -> Vec<(&str, &[String])> {
        let Some(individuals) = &self.individuals else { return vec![("", &self.body_parts)] };
        let animals = individuals.iter().map(|name| (name.as_str(), &self.body_parts[..]));
        animals.chain([(UNIQUE_PARTS, &self.unique_parts[..])]).collect()
    }

    /// The object on `photo` that fills the columns of the owner at `index`.
    fn object<'a>(&self, photo: &'a LabelledPhoto, index: usize) -> Option<&'a Object> {
        let animals = self.animals(photo);
        match self.individuals.as_ref().map(|names| names.get(index)) {
            Some(None) => photo.objects.iter().find(|object| self.categories[object.category].0),
            Some(name) if self.uses_tracks => {
                animals.into_iter().find(|it| it.track.as_ref() == name)
            }
            _ => animals.get(index).copied(),
        }
    }

    /// `rows` has each photo after the cells that name it. An analysis has likelihoods.
    fn encode(
        &self,
        scorer: &str,
        rows: &[(Vec<String>, &LabelledPhoto)],
        is_analysis: bool,
    ) -> Result<String> {
        let coords = &["x", "y", "likelihood"][..if is_analysis { 3 } else { 2 }];
        let owners = self.owners();
        let path_columns = rows.first().map_or(1, |(cells, _)| cells.len());
        let mut header = ["scorer", "individuals", "bodyparts", "coords"].map(|title| {
            let mut row = vec![title.to_owned()];
            row.resize(path_columns, String::new());
            row
        });
        for (owner, parts) in &owners {
            for (part, coord) in
                parts.iter().flat_map(|part| coords.iter().map(move |it| (part, it)))
            {
                for (row, cell) in header.iter_mut().zip([scorer, owner, part, coord]) {
                    row.push(text_cell(cell));
                }
            }
        }
        let mut table = Vec::from(header);
        if self.individuals.is_none() {
            table.remove(1);
        }
        for (path, photo) in rows {
            let mut row = Vec::from_iter(path.iter().map(|cell| text_cell(cell)));
            for (index, (_, parts)) in owners.iter().enumerate() {
                let mut keypoints = vec![None; parts.len()];
                if let Some(object) = self.object(photo, index) {
                    for (keypoint, &slot) in
                        object.keypoints.iter().zip(&self.categories[object.category].1)
                    {
                        keypoints[slot] = keypoint.filter(|it| is_analysis || it.label().is_some());
                    }
                }
                for keypoint in keypoints {
                    let values = keypoint
                        .map(|it| [it.position[0], it.position[1], it.confidence.unwrap_or(1.0)]);
                    row.extend(
                        (0..coords.len()).map(|coord| number_cell(values.map(|it| it[coord]))),
                    );
                }
            }
            table.push(row);
        }
        to_text(&table, b',')
    }

    /// The settings that describe the labels. DeepLabCut has its own defaults for training.
    fn config(
        &self,
        annotations: &Annotations,
        scorer: &str,
        videos: Value,
        folder: &Path,
    ) -> String {
        let mut skeleton = Vec::new();
        for category in &annotations.categories {
            let names = category.names_or_indices();
            skeleton
                .extend(category.skeleton.iter().map(|edge| edge.map(|end| names[end].clone())));
        }
        let mut fields = vec![
            ("Task", json!(stem(folder))),
            ("scorer", json!(scorer)),
            ("date", json!("Jan1")),
            ("multianimalproject", json!(self.individuals.is_some())),
            ("project_path", json!(folder.to_string_lossy())),
            ("video_sets", videos),
            ("skeleton", json!(skeleton)),
        ];
        match &self.individuals {
            Some(individuals) => fields.extend([
                ("individuals", json!(individuals)),
                ("uniquebodyparts", json!(self.unique_parts)),
                ("multianimalbodyparts", json!(self.body_parts)),
                ("bodyparts", json!("MULTI!")),
            ]),
            None => fields.push(("bodyparts", json!(self.body_parts))),
        }
        yaml_text(&fields)
    }
}
