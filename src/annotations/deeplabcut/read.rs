//! Reading a DeepLabCut CSV file or project.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{COLLECTED_DATA, LABELED_DATA, UNIQUE_PARTS};
use crate::annotations::folder::{parse_each, visible_files};
use crate::annotations::parsed::Parsed;
use crate::annotations::table::{Row, check_decimal_commas};
use crate::annotations::values::{
    extension, grouped, items, json_text, number, optional_number, parse_yaml, position, stem,
    whole,
};
use crate::annotations::{Category, Format, Keypoint, Object};
use crate::{Result, files};

/// A header may follow this many rows of other text.
const MOST_HEADER_ROWS: usize = 20;

/// The columns of one body part.
struct BodyPart<'a> {
    individual: Option<&'a str>,
    name: &'a str,
    x: usize,
    y: usize,
    likelihood: Option<usize>,
}

fn header_row<'a>(rows: &'a [Row], title: &str) -> Option<(usize, &'a Row)> {
    let mut first_rows = rows.iter().enumerate().take(MOST_HEADER_ROWS);
    first_rows.find(|(_, row)| row.cell(0).eq_ignore_ascii_case(title))
}

pub fn recognises(rows: &[Row]) -> bool {
    header_row(rows, "bodyparts").is_some() && header_row(rows, "coords").is_some()
}

pub fn parse(rows: &[Row], parsed: &mut Parsed) -> Result<()> {
    let parts = body_parts(rows)?;
    let path_columns = parts.iter().map(|part| part.x.min(part.y)).min().unwrap_or(1);
    let (last_header, coords) = header_row(rows, "coords").ok_or_else(no_coordinates)?;
    let is_repeated_header =
        |row: &Row| rows[..=last_header].iter().any(|it| it.cells == row.cells);
    let data =
        Vec::from_iter(rows[last_header + 1..].iter().filter(|row| !is_repeated_header(row)));
    check_decimal_commas(&data, &Vec::from_iter(parts.iter().flat_map(|part| [part.x, part.y])))?;

    parsed.set_format(Format::DeepLabCut);
    let scorer = header_row(rows, "scorer").map(|(_, row)| row.cell(path_columns).to_owned());
    parsed.annotations.scorer = parsed.annotations.scorer.take().or(scorer);
    let mut individuals = Vec::new();
    for (individual, parts) in grouped(&parts, |part| part.individual) {
        let name =
            individual.filter(|name| *name == UNIQUE_PARTS).unwrap_or(Category::DEFAULT_NAME);
        let names = parts.iter().map(|part| part.name.to_owned()).collect();
        individuals.push((individual, parsed.category(Category::new(name, names)), parts));
    }

    for row in data {
        let path = Vec::from_iter((0..path_columns).map(|column| row.cell(column)));
        let entry = match number(path[0]).and_then(whole).filter(|_| path.len() == 1) {
            Some(frame) => parsed.entry(None, Some(frame)),
            None if path.concat().is_empty() => {
                parsed.add_problem(format!("{} names no photo", row.place()));
                continue;
            }
            None => parsed.entry(Some(&path.join("/")), None),
        };
        for (individual, category, parts) in &individuals {
            let keypoints = parts.iter().map(|part| keypoint(row, part));
            match row.check_width(coords.cells.len()).and_then(|()| keypoints.collect()) {
                Ok(keypoints) => {
                    let track = individual.map(str::to_owned);
                    let object =
                        Object { category: *category, keypoints, track, ..Object::default() };
                    parsed.add(entry, object);
                }
                Err(error) => parsed.add_bad_object(entry, &row.place(), &error),
            }
        }
    }
    Ok(())
}

fn no_coordinates() -> crate::Error {
    invalid!("its `coords` row does not give an x and a y for each of DeepLabCut's body parts")
}

fn body_parts(rows: &[Row]) -> Result<Vec<BodyPart<'_>>> {
    let row = |title| header_row(rows, title).map(|(_, row)| row);
    let (names, coords) = row("bodyparts").zip(row("coords")).ok_or_else(no_coordinates)?;
    let individuals = row("individuals");
    if coords.has("z") {
        return Err(invalid!(
            "its points are triangulated in three dimensions, and not on a photo"
        ));
    }
    let is_used =
        |column: &usize| ["x", "y", "likelihood"].contains(&&*coords.cell(*column).to_lowercase());
    let columns = Vec::from_iter((1..coords.cells.len()).filter(is_used));
    let owner = |&column: &usize| (individuals.map(|row| row.cell(column)), names.cell(column));
    let mut parts = Vec::new();
    for ((individual, name), columns) in grouped(&columns, owner) {
        let titled = |title: &'static str| {
            let columns = columns.iter().map(|&&column| column);
            Vec::from_iter(
                columns.filter(|&column| coords.cell(column).eq_ignore_ascii_case(title)),
            )
        };
        let [xs, ys, likelihoods] = ["x", "y", "likelihood"].map(titled);
        if xs.len() != ys.len() {
            return Err(no_coordinates());
        }
        for (index, (x, y)) in xs.into_iter().zip(ys).enumerate() {
            parts.push(BodyPart {
                individual,
                name,
                x,
                y,
                likelihood: likelihoods.get(index).copied(),
            });
        }
    }
    if parts.is_empty() { Err(no_coordinates()) } else { Ok(parts) }
}

fn keypoint(row: &Row, part: &BodyPart) -> Result<Option<Keypoint>> {
    let position =
        position(optional_number(row.cell(part.x))?, optional_number(row.cell(part.y))?)?;
    let confidence =
        part.likelihood.and_then(|column| number(row.cell(column))).map(|it| it as f32);
    Ok(position.map(|position| Keypoint { confidence, ..Keypoint::visible(position) }))
}

pub fn is_project(folder: &Path) -> bool {
    !label_files(folder).is_empty()
}

/// The project's `config.yaml`, or nothing if it has none.
pub fn config_of(folder: &Path) -> Result<Value> {
    let file = folder.join("config.yaml");
    if !file.is_file() {
        return Ok(Value::Null);
    }
    parse_yaml(&files::read_text(&file)?).map_err(|error| invalid!("{}: {error}", file.display()))
}

/// The `CollectedData` files in `labeled-data`, or else those of the folder itself, which is where
/// Lightning Pose keeps its one.
fn label_files(folder: &Path) -> Vec<PathBuf> {
    let collected = |files: Vec<PathBuf>| {
        let is_labels = |file: &PathBuf| {
            stem(file).starts_with(COLLECTED_DATA) && ["csv", "h5"].contains(&&*extension(file))
        };
        Some(Vec::from_iter(files.into_iter().filter(is_labels))).filter(|files| !files.is_empty())
    };
    collected(visible_files(&folder.join(LABELED_DATA), 2, 2))
        .or_else(|| collected(visible_files(folder, 1, 1)))
        .unwrap_or_default()
}

/// Reads one label file from each video's folder: that of the project's scorer if it is there.
pub fn parse_project(folder: &Path, config: &Value, parsed: &mut Parsed) -> Result<()> {
    let files = label_files(folder);
    if files.is_empty() {
        return Err(invalid!("the project has no {LABELED_DATA}/*/{COLLECTED_DATA}_*.csv"));
    }
    let own_name = format!("{COLLECTED_DATA}_{}", json_text(&config["scorer"]).unwrap_or_default());
    for (_, mut candidates) in grouped(&files, |file| file.parent()) {
        candidates.sort_by_key(|file| (stem(file) != own_name, extension(file) != "csv"));
        parse_each([candidates[0]], parsed);
        for other in candidates.iter().filter(|file| stem(file) != stem(candidates[0])) {
            parsed.start_file(other);
            parsed.add_problem(format!("it is left out for {}", candidates[0].display()));
        }
    }
    for category in &mut parsed.annotations.categories {
        let index = |name: &Value| {
            let name = json_text(name)?;
            category.keypoints.iter().position(|known| *known == name)
        };
        let edges = items(&config["skeleton"]).iter();
        category.skeleton =
            edges.filter_map(|edge| Some([index(&edge[0])?, index(&edge[1])?])).collect();
    }
    Ok(())
}
