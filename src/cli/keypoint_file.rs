//! Keypoint files: a JSON list, or a table with or without a header.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::scene::Point;
use crate::text;

pub fn read(path: &Path) -> Result<Vec<Point>> {
    parse(&text::read(path)?)
        .with_context(|| format!("cannot read keypoints from {}", path.display()))
}

fn parse(text: &str) -> Result<Vec<Point>> {
    if text.lines().any(|line| line.trim_start().starts_with(['[', '{'])) {
        from_json(text)
    } else {
        from_table(text)
    }
}

/// `[[x, y], ...]` or `[{"x": x, "y": y}, ...]`, alone or as the `keypoints` of an object.
fn from_json(text: &str) -> Result<Vec<Point>> {
    let value: Value = serde_json::from_str(text).context("it is not valid JSON")?;
    ensure!(
        value.get("bbox").is_none_or(Value::is_null),
        "it has a `bbox`, which would be ignored; give that with --source-bbox or --target-bbox"
    );
    let list = value
        .get("keypoints")
        .unwrap_or(&value)
        .as_array()
        .context("expected a list such as [[x, y], ...]")?;
    let point = |item: &Value| {
        let [x, y] = match item {
            Value::Array(pair) => <&[Value; 2]>::try_from(&pair[..]).ok()?.each_ref(),
            Value::Object(fields) => {
                [fields.get("x").or(fields.get("X"))?, fields.get("y").or(fields.get("Y"))?]
            }
            _ => return None,
        };
        let value = |value: &Value| {
            value.as_f64().map(|value| value as f32).or_else(|| value.as_str()?.trim().parse().ok())
        };
        Some([value(x)?, value(y)?])
    };
    list.iter()
        .enumerate()
        .map(|(index, item)| {
            point(item).with_context(|| format!("item {index} is not two numbers, [x, y]"))
        })
        .collect()
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

fn from_table(text: &str) -> Result<Vec<Point>> {
    // A title may hold any character, so the separator is the first under which the table reads.
    let mut errors = Vec::new();
    for separator in [b'\t', b';', b'|', b',', b' '] {
        let rows = rows(text, separator)?;
        match points(&rows) {
            Ok(points) => return Ok(points),
            Err(error) => errors.push((
                rows.iter().filter(|row| row.cells.len() > 1).count(),
                separator != b' ',
                error,
            )),
        }
    }
    Err(errors
        .into_iter()
        .rev()
        .max_by_key(|(split, plain, _)| (*split, *plain))
        .context("it is empty")?
        .2)
}

/// The rows that hold anything and are not `#` comments. NumPy writes its header as a comment.
fn rows(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        let cells = record.iter().map(|cell| cell.trim_start_matches('#').trim().to_lowercase());
        let row = Row {
            line: record.position().map_or(0, csv::Position::line),
            cells: cells.filter(|cell| separator != b' ' || !cell.is_empty()).collect(),
        };
        let is_comment = record[0].starts_with('#') && header(&row).is_none();
        if !is_comment && row.cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(row);
        }
    }
    Ok(rows)
}

/// The x and y columns, if this row names them, perhaps with a unit: `x`, `X (px)`.
fn header(row: &Row) -> Option<[usize; 2]> {
    let column = |name| {
        row.cells.iter().position(|cell| cell.split(['(', '[']).next().map(str::trim) == Some(name))
    };
    Some([column("x")?, column("y")?])
}

/// A decimal comma counts as a point.
fn number(cell: &str) -> Option<f32> {
    cell.replace(',', ".").parse().ok().filter(|value: &f32| value.is_finite())
}

/// `1,234` may be a decimal or a thousand. Another number such as `12,5` settles it for the file.
fn check_commas(data: &[Row], columns: [usize; 2]) -> Result<()> {
    let cells = data.iter().flat_map(|row| {
        columns.iter().filter_map(|&column| Some((row.line, row.cells.get(column)?)))
    });
    let with_comma: Vec<_> =
        cells.filter_map(|(line, cell)| Some((line, cell, cell.split_once(',')?))).collect();
    match with_comma.first() {
        Some((line, cell, _))
            if with_comma.iter().all(|(.., (whole, rest))| whole.len() <= 2 && rest.len() == 3) =>
        {
            bail!(
                "line {line}: {cell:?} may have a decimal comma or a separator of thousands; write decimals with a point, and no separator"
            )
        }
        _ => Ok(()),
    }
}

fn points(rows: &[Row]) -> Result<Vec<Point>> {
    let numeric = |row: &Row| {
        Vec::from_iter((0..row.cells.len()).filter(|&column| number(&row.cells[column]).is_some()))
    };
    let (columns, data) = if let Some((index, columns)) =
        rows.iter().enumerate().find_map(|(index, row)| Some((index, header(row)?)))
    {
        ensure!(
            rows[..index].iter().all(|row| numeric(row).len() < 2),
            "line {}: the header comes after some numbers",
            rows[index].line
        );
        (columns, &rows[index + 1..])
    } else {
        // Only rows with no number at all can be a title: any other may be a keypoint with a slip in it.
        let data = &rows[rows
            .iter()
            .position(|row| !numeric(row).is_empty())
            .context("it holds no rows of numbers")?..];
        let Ok(columns) = <[usize; 2]>::try_from(numeric(&data[0])) else {
            bail!(
                "line {} does not hold exactly two numbers; add a header row that names the x and y columns",
                data[0].line
            );
        };
        if let Some(row) = data.iter().find(|row| numeric(row).len() > 2) {
            bail!(
                "line {} holds more than two numbers; add a header row that names the x and y columns",
                row.line
            );
        }
        // In `200,5 150,2` the commas are decimal ones, and this is not the table's separator.
        let is_several = |cell: &String| {
            cell.contains(' ') && cell.split_whitespace().all(|part| number(part).is_some())
        };
        if let Some(row) = data.iter().find(|row| row.cells.iter().any(is_several)) {
            bail!("line {} mixes separators; use one", row.line);
        }
        (columns, data)
    };
    check_commas(data, columns)?;
    let width = rows
        .iter()
        .find(|row| header(row).is_some())
        .map_or(usize::MAX, |header| header.cells.len());
    let point = |row: &Row| {
        ensure!(
            row.cells.iter().skip(width).all(String::is_empty),
            "line {} has more cells than the header; write decimals with a point",
            row.line
        );
        ensure!(
            !row.cells.iter().any(|cell| cell == "total" || cell == "sum"),
            "line {} is a total, not a keypoint; remove it",
            row.line
        );
        let [x, y] = columns.map(|column| row.cells.get(column).and_then(|cell| number(cell)));
        x.zip(y)
            .map(Point::from)
            .with_context(|| format!("line {} lacks a number for x or y", row.line))
    };
    data.iter().filter(|row| header(row).is_none()).map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_the_same_points() {
        for text in [
            "[[112.5, 80], [140, 82]]",
            r#"[["112.5", "80"], ["140", "82"]]"#,
            r#"{"keypoints": [{"x": 112.5, "y": 80}, {"y": 82, "x": 140, "name": "eye"}]}"#,
            "112.5,80\n140,82",
            "112,5 80,0\n140,0 82,0",
            "112,5;80\r\n\r\n;\r\n140;82\r\n",
            "1.125e+02   8.0e+01\n 140 82\n",
            "# x y\n112.5 80\n# the other eye\n140 82\n",
            "Points of photo 7; left first\n\nid,Y,X (px)\n0,80,112.5\n1,82,140\n",
            "left eye\t112.5\t80\nright eye\t140\t82\n",
            "x,y\n\"112,5\",80\n140,82,\n",
        ] {
            assert_eq!(parse(text).unwrap(), [[112.5, 80.0], [140.0, 82.0]], "{text:?}");
        }
    }

    #[test]
    fn doubtful_files_are_refused_with_the_place() {
        for (text, cause) in [
            ("0,112,80\n1,140,82", "line 1 does not hold exactly two"),
            ("x,y\n112,80\n140,\n", "line 3 lacks a number"),
            ("1l2,80\n140,82\n", "line 1 does not hold exactly two"),
            ("x,y\n112,5,80\n", "line 2 has more cells"),
            ("x\ty\n1,234\t80\n", "separator of thousands"),
            ("name,x,y\neye,112,80\nTotal,112,80\n", "line 3 is a total"),
            ("// eyes\n[[1, 2]]", "not valid JSON"),
            ("[[1, 2], [3, 4, 2]]", "item 1"),
            ("", "no rows"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
