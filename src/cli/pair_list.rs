//! A list of pairs to match: JSON Lines, or a table with a header.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::annotations::reading::{SEPARATORS, split_at};
use crate::scene::Rect;

const REQUIRED_FIELDS: [&str; 4] =
    ["source_image", "source_keypoints", "target_image", "target_keypoints"];
const OPTIONAL_FIELDS: [&str; 4] = ["source_bbox", "source_object", "target_bbox", "target_object"];

#[derive(Debug, PartialEq, Deserialize)]
pub struct ListedPair {
    /// The user's own name for the pair, which is echoed.
    pub id: Option<Value>,
    pub source_image: PathBuf,
    pub source_keypoints: PathBuf,
    pub source_bbox: Option<Rect>,
    pub source_object: Option<Value>,
    pub target_image: PathBuf,
    pub target_keypoints: PathBuf,
    pub target_bbox: Option<Rect>,
    pub target_object: Option<Value>,
}

/// Each pair, or what is wrong with it, after its line's number.
pub fn parse(text: &str) -> Result<Vec<(u64, Result<ListedPair>)>> {
    let pairs = if text.trim_start().starts_with('{') {
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        lines
            .map(|(number, line)| {
                (number, serde_json::from_str(line).map_err(Into::into).and_then(pair))
            })
            .collect()
    } else {
        from_table(text)?
    };
    ensure!(!pairs.is_empty(), "it lists no pair");
    Ok(pairs)
}

/// The field that a title stands for: `Source image` gives `source_image`.
fn field_name(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

/// Whether a field is ours. Any other is the user's own, unless it is so like an optional one of ours
/// that passing it over would hide a slip.
fn is_ours(name: &str) -> Result<bool> {
    if name == "id" || REQUIRED_FIELDS.contains(&name) || OPTIONAL_FIELDS.contains(&name) {
        return Ok(true);
    }
    let is_slip = |ours: &&str| {
        strsim::damerau_levenshtein(ours, &format!("{name:.40}")) <= 1
            || name.starts_with(&format!("{ours}_x"))
            || name == ours.replace("bbox", "bounding_box")
            || name == format!("{ours}_id")
    };
    if let Some(ours) = OPTIONAL_FIELDS.into_iter().find(is_slip) {
        bail!("`{name:.40}` may be meant for `{ours}`; give it that name, or one less like it");
    }
    ensure!(
        !["allow_unmatched", "return_matrix"].contains(&name),
        "`{name}` cannot be set for each pair; pass --{}",
        name.replace('_', "-")
    );
    Ok(false)
}

fn pair(fields: Map<String, Value>) -> Result<ListedPair> {
    let mut ours = Map::new();
    for (title, value) in fields {
        let name = field_name(&title);
        if is_ours(&name)? {
            ours.insert(name, value);
        }
    }
    Ok(serde_path_to_error::deserialize(Value::Object(ours))?)
}

fn from_table(text: &str) -> Result<Vec<(u64, Result<ListedPair>)>> {
    let is_header = |cells: &[String]| {
        ["source_image", "target_image"]
            .iter()
            .all(|name| cells.iter().any(|cell| field_name(cell) == *name))
    };
    let table = SEPARATORS.into_iter().find_map(|separator| {
        let table = split_at(text, separator).map(|rows| {
            let mut rows = rows.into_iter().skip_while(|row| !is_header(&row.cells));
            Some((rows.next()?.cells, rows))
        });
        table.transpose()
    });
    let (header, rows) = table.context("expected JSON Lines, or a table whose header has source_image, source_keypoints, target_image and target_keypoints")??;
    let read = |cells: Vec<String>| {
        ensure!(
            cells.iter().skip(header.len()).all(String::is_empty),
            "it has more cells than the header"
        );
        let mut fields = Map::new();
        for (name, cell) in header.iter().zip(cells).filter(|(_, cell)| !cell.is_empty()) {
            let value = if matches!(field_name(name).as_str(), "source_bbox" | "target_bbox") {
                serde_json::json!(parse_box(&cell).map_err(anyhow::Error::msg)?.corners())
            } else {
                cell.into()
            };
            fields.insert(name.clone(), value);
        }
        pair(fields)
    };
    Ok(rows.filter(|row| !is_header(&row.cells)).map(|row| (row.number, read(row.cells))).collect())
}

pub fn parse_box(text: &str) -> Result<Rect, &'static str> {
    serde_json::from_str(&format!("[{}]", text.trim().trim_matches(['[', ']'])))
        .map_err(|_| "expected four numbers: x0,y0,x1,y1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_and_json_lines_give_the_same_pairs_and_a_bad_line_spares_the_rest() -> Result<()> {
        let json = r#"{"source_image": "A b.jpg", "source_keypoints": "a.csv", "target_image": "c.jpg", "target_keypoints": "c.csv", "target_bbox": [1, 2, 3, 4]}"#;
        let table = "My pairs\r\nTarget image;target_keypoints;SOURCE_IMAGE;source_keypoints;target_bbox\r\n;;\r\nc.jpg;c.csv;A b.jpg;a.csv;1,2,3,4\r\nc.jpg;c.csv\r\n";
        let [json, table] = [parse(&format!("{json}\n\n{{oops\n"))?, parse(table)?];
        assert_eq!(json[0].1.as_ref().unwrap(), table[0].1.as_ref().unwrap());
        assert_eq!(
            [&json[1], &table[1]].map(|(line, pair)| (*line, pair.is_err())),
            [(3, true), (5, true)]
        );
        Ok(())
    }

    #[test]
    fn notes_are_passed_over_but_no_row_or_slip_is() -> Result<()> {
        let header = "id,source_image,source_keypoints,target_image,target_keypoints";
        let (_, pair) =
            parse(&format!("#,{header},notes,source_url,target_species,face_bbox,inbox\n1,a,#a.jpg,a.csv,b.jpg,b.csv,blurred,here,cat,none,3"))?.remove(0);
        assert_eq!(pair?.source_image, PathBuf::from("#a.jpg"));
        assert!(parse(&format!("{header},source_box\n1,a.jpg,a.csv,b.jpg,b.csv,1"))?[0].1.is_err());
        let json = r#"{"source_image": "a", "source_keypoints": "b", "target_image": "c", "target_keypoints": "d", "source_url": 1}"#;
        assert_eq!(parse(json)?.remove(0).1?.target_image, PathBuf::from("c"));
        assert!(parse(&json.replace("source_url", "soruce_bbox"))?[0].1.is_err());
        let error = parse(&format!("{header}\n#1,a.jpg,a.csv,b.jpg,b.csv")).unwrap_err();
        assert!(error.to_string().contains("line 2 may be a comment"), "{error}");
        Ok(())
    }
}
