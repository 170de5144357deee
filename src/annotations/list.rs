//! A JSON list of one object's keypoints: `[[x, y], ...]`, `[[x, y, visibility], ...]` or
//! `[{"x": x, "y": y}, ...]`, alone or as the `keypoints` of an object that may have a `bbox`.

use serde_json::{Value, json};

use super::parsed::{Parsed, unnamed};
use super::table::{self, Row};
use super::values::{flagged, json_number, json_text, position};
use super::{Format, Keypoint, Object};
use crate::Result;
use crate::scene::Rect;

/// The items of a list may have this many different fields among them.
const MOST_FIELDS: usize = 64;

pub fn parse(value: &Value, parsed: &mut Parsed) -> Result<()> {
    let list = field(value, "keypoints").unwrap_or(value).as_array().ok_or_else(|| {
        invalid!("expected a list such as [[x, y], ...], or a COCO, LabelMe or Label Studio file")
    })?;
    let bbox = field(value, "bbox").map(|bbox| serde_json::from_value::<Rect>(bbox.clone()));
    let bbox = bbox.transpose().map_err(|_| invalid!("`bbox` is not [x0, y0, x1, y1]"))?;
    let known_entries = parsed.entries.len();
    if list.iter().any(Value::is_object) {
        parse_fields(list, parsed)?;
    } else {
        let keypoints = keypoints(list)?;
        parsed.set_format(Format::JsonList);
        let entry = parsed.entry(None, None);
        parsed.add_named(entry, None, unnamed(keypoints), Object::default());
    }
    for entry in &mut parsed.entries[known_entries..] {
        entry.photo.objects.iter_mut().for_each(|object| object.bbox = bbox);
    }
    Ok(())
}

/// In any letter case.
fn field<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    let mut fields = value.as_object()?.iter();
    let found = fields.find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
    found.map(|(_, value)| value)
}

fn keypoints(list: &[Value]) -> Result<Vec<Option<Keypoint>>> {
    let width = list.iter().find_map(Value::as_array).map_or(2, Vec::len);
    let keypoint = |item: &Value| {
        if item.is_null() {
            return Some(None);
        }
        let values = item.as_array().filter(|values| values.len() == width)?;
        let numbers = values.iter().map(json_number).collect::<Result<Vec<_>>>().ok()?;
        let is_flag = |flag: f64| (0.0..=1.0).contains(&flag) || flag == 2.0;
        match numbers[..] {
            [x, y] => Some(flagged(position(x, y).ok()?, None)),
            [x, y, flag] if flag.is_none_or(is_flag) => Some(flagged(position(x, y).ok()?, flag)),
            _ => None,
        }
    };
    let keypoints = list.iter().enumerate().map(|(index, item)| {
        keypoint(item).ok_or_else(|| {
            invalid!("item {index} does not fit; give every item as [x, y], or every item as [x, y, visibility]")
        })
    });
    keypoints.collect()
}

/// Items with named fields are the rows of a table, and follow its rules.
fn parse_fields(list: &[Value], parsed: &mut Parsed) -> Result<()> {
    let mut titles = Vec::<String>::new();
    for key in list.iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()) {
        if !titles.iter().any(|title| title.eq_ignore_ascii_case(key)) {
            titles.push(key.clone());
        }
        if titles.len() > MOST_FIELDS {
            return Err(invalid!("its items have more than {MOST_FIELDS} different fields"));
        }
    }
    // `label` stands in for `name` item by item.
    if titles.iter().any(|title| title.eq_ignore_ascii_case("label")) {
        titles.retain(|title| !["name", "label"].iter().any(|it| title.eq_ignore_ascii_case(it)));
        titles.push("name".to_owned());
    }
    let mut rows = Vec::new();
    for (index, item) in list.iter().enumerate() {
        let item = &match item {
            Value::Array(pair) if pair.len() == 2 => json!({"x": pair[0], "y": pair[1]}),
            Value::Object(_) | Value::Null => item.clone(),
            _ => return Err(invalid!("item {index} is neither [x, y] nor {{\"x\": x, \"y\": y}}")),
        };
        let cell = |title: &String| {
            let value = field(item, title).or(field(item, "label").filter(|_| title == "name"));
            value.and_then(json_text).unwrap_or_default()
        };
        rows.push(Row::item(index, titles.iter().map(cell).collect()));
    }
    if !table::names_axes(&titles) {
        return Err(invalid!("its items have no `x` and `y`"));
    }
    parsed.set_format(Format::JsonList);
    table::parse_titled(&titles, &Vec::from_iter(&rows), parsed)
}
