//! Reading a table's rows as objects.

use std::path::Path;

use super::axes::{self, Unit, key, names_axes};
use super::columns::{Columns, Flag, KeypointColumns, photo_name};
use super::rows::{Row, check_decimal_commas};
use crate::annotations::folder::files_at_depth;
use crate::annotations::locate::is_photo_name;
use crate::annotations::parsed::{Coordinates, NamedKeypoints, Parsed};
use crate::annotations::values::{
    extension, flagged, folder_of, grouped, number, optional_number, position, quoted, size,
};
use crate::annotations::{Format, Keypoint, Object, Visibility, tps};
use crate::{Result, files};

pub fn parse(rows: &[Row], parsed: &mut Parsed) -> Result<()> {
    // A title above the header may name the axes too, so the last such row before the numbers counts.
    let first_numbers = rows.iter().position(|row| row.numeric_columns().len() >= 2);
    let above = &rows[..first_numbers.unwrap_or(rows.len())];
    let Some(header) = above.iter().rposition(|row| names_axes(&row.cells)) else {
        return parse_without_header(rows, parsed);
    };
    let titles = &rows[header].cells;
    // Tables that were joined end to end repeat their header.
    let data = Vec::from_iter(rows[header + 1..].iter().filter(|row| row.cells != *titles));
    match data.first().and_then(|row| with_units(titles, row)) {
        Some(titles) => parse_titled(&titles, &data[1..], parsed),
        None => parse_titled(titles, &data, parsed),
    }
}

/// The titles as in `x (mm)`, if `row` holds the positions' units and not their values.
fn with_units(titles: &[String], row: &Row) -> Option<Vec<String>> {
    let mut joined = titles.to_vec();
    for column in axes::find(titles).iter().flat_map(|axes| [axes.x, axes.y]) {
        let unit = row.cell(column).trim_matches(['(', ')', '[', ']']);
        Unit::of(unit)?;
        joined[column] += &format!(" ({unit})");
    }
    Some(joined)
}

/// With no header, each row holds exactly two numbers, x and y, or is in Make Sense's layout.
fn parse_without_header(rows: &[Row], parsed: &mut Parsed) -> Result<()> {
    // Only a row with no number at all can be a title. Any other may be a keypoint with a slip in it.
    let is_data = |row: &Row| !row.numeric_columns().is_empty() || row.has("nan");
    let data = Vec::from_iter(rows.iter().skip_while(|row| !is_data(row)));
    let first = data.iter().find(|row| !row.numeric_columns().is_empty());
    let first = first.ok_or_else(|| invalid!("it holds no rows of numbers"))?;
    if first.check_width(6).is_ok()
        && is_photo_name(first.cell(3))
        && first.numeric_columns().ends_with(&[1, 2, 4, 5])
    {
        let titles = ["name", "x", "y", "image", "image width", "image height"].map(String::from);
        return parse_titled(&titles, &data, parsed);
    }
    let above = rows[..rows.len() - data.len()].last();
    let names_one_axis = |row: &&Row| {
        row.cells.len() == first.cells.len() && ["x", "y", "axis-0"].iter().any(|it| row.has(it))
    };
    if let Some(header) = above.filter(names_one_axis) {
        return Err(invalid!("{} names only one of the x and y columns", header.place()));
    }
    let advice = "add a header row that names the x and y columns";
    let [x, y] = first.numeric_columns()[..] else {
        return Err(invalid!("{} does not hold exactly two numbers; {advice}", first.place()));
    };
    if first.cells == ["0", "1"] {
        let place = first.place();
        return Err(invalid!(
            "{place} may be a keypoint or pandas' column numbers; start with the header x,y"
        ));
    }
    if let Some(row) = data.iter().find(|row| row.numeric_columns().len() > 2) {
        return Err(invalid!("{} holds more than two numbers; {advice}", row.place()));
    }
    let width = data.iter().map(|row| row.cells.len()).max().unwrap_or_default();
    let mut titles = vec![String::new(); width];
    titles[x] = "x".to_owned();
    titles[y] = "y".to_owned();
    parse_titled(&titles, &data, parsed)
}

/// Reads the rows of data under a header that names the axes.
pub fn parse_titled(titles: &[String], rows: &[&Row], parsed: &mut Parsed) -> Result<()> {
    if rows.is_empty() {
        return Err(invalid!("it holds no rows under its header"));
    }
    let columns = Columns::new(titles, rows)?;
    let positions = Vec::from_iter(columns.keypoints.iter().flat_map(|it| [it.axes.x, it.axes.y]));
    check_decimal_commas(rows, &positions)?;
    check_first_slice(titles, rows, &columns)?;
    let unit = match stated_unit(titles, rows, &columns)? {
        None if is_ml_morph(titles) => Some(ml_morph_unit(rows[0], &parsed.file)?),
        unit => unit,
    };
    parsed.set_format(if columns.is_wide { Format::WideCsv } else { Format::LongCsv });

    let values =
        rows.iter().flat_map(|row| positions.iter().filter_map(|&it| number(row.cell(it))));
    let coordinates = coordinates(unit, titles, &Vec::from_iter(values));
    let entries = entries(rows, &columns, parsed);
    // Each row of a wide table is an object. In a long table, an object's rows may lie anywhere.
    let object_of = |&(entry, row): &(usize, &'_ Row)| {
        let cells = [columns.object, columns.track, columns.category].map(|it| text(row, it));
        (entry, cells, columns.is_wide.then_some(row.number))
    };
    for ((entry, [id, track, category], _), rows) in grouped(&entries, object_of) {
        parsed.entries[entry].coordinates = coordinates;
        let mut keypoints = NamedKeypoints::new();
        let mut is_whole = true;
        for (_, row) in rows {
            if let Err(error) = add_keypoints(row, titles.len(), &columns, &mut keypoints) {
                parsed.add_bad_object(entry, &row.place(), &error);
                is_whole = false;
            }
        }
        if unit == Some(Unit::Percent) {
            for keypoint in keypoints.iter_mut().filter_map(|(_, keypoint)| keypoint.as_mut()) {
                keypoint.position = keypoint.position.map(|percent| percent / 100.0);
            }
        }
        if is_whole {
            let object = Object { id, track, ..Object::default() };
            parsed.add_named(entry, category.as_deref(), keypoints, object);
        }
    }
    Ok(())
}

fn text(row: &Row, column: Option<usize>) -> Option<String> {
    Some(row.cell(column?).to_owned()).filter(|cell| !cell.is_empty())
}

/// Each row after the index of its photo's entry. In a long table, a row that names no photo is of
/// the same one as the row above, as under a spreadsheet's merged cells.
fn entries<'a>(rows: &[&'a Row], columns: &Columns, parsed: &mut Parsed) -> Vec<(usize, &'a Row)> {
    let mut name = None;
    let mut entries = Vec::new();
    for &row in rows {
        let own_name = text(row, columns.photo).map(|cell| {
            let parts = text(row, columns.folder).into_iter().chain([photo_name(&cell).to_owned()]);
            Vec::from_iter(parts).join("/")
        });
        name = own_name.or(name.filter(|_| !columns.is_wide));
        let frame = text(row, columns.frame).and_then(|cell| number(&cell));
        let entry = parsed.entry(name.as_deref(), frame.map(|frame| frame.round() as u64));
        if let Some((width, height)) = columns.size {
            parsed.entries[entry].photo.size =
                size(number(row.cell(width)), number(row.cell(height)));
        }
        entries.push((entry, row));
    }
    entries
}

fn add_keypoints(
    row: &Row,
    width: usize,
    columns: &Columns,
    keypoints: &mut NamedKeypoints,
) -> Result<()> {
    row.check_width(width)?;
    let heading = text(row, columns.name.or(columns.photo).or(Some(0))).unwrap_or_default();
    if row.has("total") || row.has("sum") || ["mean", "average"].contains(&&*key(&heading)) {
        return Err(invalid!("it is a total or a mean, and not a keypoint; remove it"));
    }
    for own in &columns.keypoints {
        let name =
            if columns.is_wide { Some(own.axes.name.clone()) } else { text(row, columns.name) };
        keypoints.push((name.unwrap_or_default(), keypoint(row, own)?));
    }
    Ok(())
}

fn keypoint(row: &Row, columns: &KeypointColumns) -> Result<Option<Keypoint>> {
    let x = optional_number(row.cell(columns.axes.x))?;
    let y = optional_number(row.cell(columns.axes.y))?;
    let Some(position) = position(x, y)? else { return Ok(None) };
    let mut keypoint = Keypoint::visible(position);
    for &(column, flag) in &columns.flags {
        let value = match (flag, key(row.cell(column)).as_str()) {
            (_, "false" | "no" | "n" | "f") => 0.0,
            (_, "true" | "yes" | "y" | "t") | (Flag::Coco | Flag::Visible, "visible") => 2.0,
            (Flag::Coco, "occluded" | "hidden") => 1.0,
            (Flag::Coco, "unlabelled" | "unlabeled" | "absent" | "missing") => 0.0,
            _ => match optional_number(row.cell(column))? {
                Some(value) => value,
                None => continue,
            },
        };
        match (flag, value != 0.0) {
            (Flag::Coco, _) => match flagged(Some(position), Some(value)) {
                Some(flagged) => keypoint = flagged,
                None => return Ok(None),
            },
            (Flag::Present, false) | (Flag::Missing, true) => return Ok(None),
            (Flag::Visible, false) | (Flag::Occluded, true) if position == [0.0; 2] => {
                return Ok(None);
            }
            (Flag::Visible, false) | (Flag::Occluded, true) if keypoint.label().is_some() => {
                keypoint.visibility = Visibility::Occluded;
            }
            _ => {}
        }
    }
    let confidence = columns.confidence.and_then(|column| number(row.cell(column)));
    keypoint.confidence = confidence.map(|it| it as f32).or(keypoint.confidence);
    Ok(Some(keypoint))
}

/// The unit that the titles or a column of units state. All that are stated must agree.
fn stated_unit(titles: &[String], rows: &[&Row], columns: &Columns) -> Result<Option<Unit>> {
    let mut units = Vec::new();
    for KeypointColumns { axes, .. } in &columns.keypoints {
        // As in `mm_x`. In a wide table that word is the keypoint's name.
        let before_axis = Unit::of(&axes.name).filter(|_| !columns.is_wide);
        for (unit, column) in axes.units.into_iter().zip([axes.x, axes.y]) {
            units.extend(unit.or(before_axis).map(|unit| unit.check(&titles[column])).transpose()?);
        }
    }
    for cell in rows.iter().filter_map(|row| text(row, columns.unit)) {
        let unit = Unit::of(&cell)
            .ok_or_else(|| invalid!("the unit {} is not known; give pixels", quoted(&cell)))?;
        units.push(unit.check(&cell)?);
    }
    if units.contains(&Unit::PixelsFromBottom) {
        units.retain(|unit| *unit != Unit::Pixels);
    }
    units.dedup();
    match units[..] {
        [] | [_] => Ok(units.pop()),
        _ => Err(invalid!("its positions are in several units; give all of them in pixels")),
    }
}

fn coordinates(unit: Option<Unit>, titles: &[String], values: &[f64]) -> Coordinates {
    match unit {
        Some(Unit::Percent | Unit::Fraction) => Coordinates::Fractions,
        Some(Unit::PixelsFromBottom) => Coordinates::FromBottom,
        // Lengths are never all whole numbers, and one point says too little.
        None if values.len() > 2 && values.iter().any(|value| value.fract() != 0.0) => {
            let largest = values.iter().copied().fold(0.0, f64::max) as f32;
            // ImageJ's first column, of row numbers, has no title.
            let is_imagej = titles[0].is_empty() && titles.iter().any(|it| it == "X" || it == "XM");
            Coordinates::Unstated { largest, is_imagej }
        }
        _ => Coordinates::Pixels,
    }
}

/// Only the first picture of a TIFF stack is decoded, so points on another would be misplaced.
fn check_first_slice(titles: &[String], rows: &[&Row], columns: &Columns) -> Result<()> {
    let Some((photo, slice)) = columns.photo.zip(columns.frame) else { return Ok(()) };
    let name = photo_name(rows[0].cell(photo));
    let is_one_stack = key(&titles[slice]) == "slice"
        && extension(Path::new(name)).starts_with("tif")
        && rows.iter().all(|row| photo_name(row.cell(photo)) == name);
    match rows.iter().find(|row| number(row.cell(slice)).is_some_and(|slice| slice > 1.0)) {
        Some(row) if is_one_stack => Err(invalid!(
            "{} is on a later slice of {}; save that slice as a photo, and measure on it",
            row.place(),
            quoted(name)
        )),
        _ => Ok(()),
    }
}

/// ml-morph's table has these titles, and counts y up from the bottom as TPS does.
fn is_ml_morph(titles: &[String]) -> bool {
    matches!(titles, [id, x, y, _, _, ..] if id == "id" && matches!([&**x, &**y], ["X0", "Y0"] | ["X1", "Y1"]))
}

/// Anyone's table could have ml-morph's titles. A TPS file beside it with the same numbers shows
/// that it is ml-morph's. Otherwise the user has to say.
fn ml_morph_unit(row: &Row, file: &Path) -> Result<Unit> {
    let numbers = Vec::from_iter(row.cells[1..].iter().filter_map(|cell| number(cell)));
    let mut texts =
        files_at_depth(folder_of(file), 1, "tps").into_iter().flat_map(|it| files::read_text(&it));
    if texts.any(|text| tps::has_specimen(&text, &numbers)) {
        return Ok(Unit::PixelsFromBottom);
    }
    Err(invalid!(
        "its titles are those of ml-morph, whose y counts up from the bottom edge; if yours does too, add \" (up)\" to the title of a y column, and otherwise add \" (px)\""
    ))
}
