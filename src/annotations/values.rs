//! Numbers, names and keypoints in the forms that people and their scripts write them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use serde_json::Value;

use super::{Keypoint, Visibility};
use crate::Result;
use crate::scene::{Point, Rect};

/// An error quotes at most this many characters of its input.
const QUOTE_LENGTH: usize = 80;
/// What Python, R and spreadsheets write for a missing number.
const MISSING: [&str; 8] = ["", "nan", "na", "n/a", "#n/a", "null", "none", "<na>"];

pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTE_LENGTH) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A finite number. A decimal comma counts as a point, and a typeset minus as a hyphen.
pub fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    let value = text.parse().or_else(|_| text.replace(',', ".").replace('−', "-").parse());
    value.ok().filter(|value: &f64| (*value as f32).is_finite())
}

/// A number, or `None` for a word that stands for a missing one.
pub fn optional_number(text: &str) -> Result<Option<f64>> {
    if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
        return Ok(None);
    }
    number(text).map(Some).ok_or_else(|| invalid!("{} is not a number", quoted(text)))
}

/// A count or an index, which may be written as `3.0`.
pub fn whole(value: f64) -> Option<u64> {
    (value >= 0.0 && value.fract() == 0.0).then_some(value as u64)
}

/// A photo's width and height. Tools write 0 for a size that they do not know.
pub fn size(width: Option<f64>, height: Option<f64>) -> Option<[u32; 2]> {
    let size = [width?, height?].map(|side| side.round() as u32);
    (!size.contains(&0)).then_some(size)
}

/// The position, unless it is missing or is a stand-in for that, such as (-1, -1) or (-999, -999).
pub fn position(x: Option<f64>, y: Option<f64>) -> Result<Option<Point>> {
    match (x, y) {
        (Some(x), Some(y)) if x == y && x < 0.0 && x.fract() == 0.0 => Ok(None),
        (Some(x), Some(y)) => Ok(Some([x as f32, y as f32])),
        (None, None) => Ok(None),
        _ => Err(invalid!("it lacks a number for x or y")),
    }
}

/// A keypoint with COCO's visibility flag. Models write a confidence in the flag's place.
pub fn flagged(position: Option<Point>, flag: Option<f64>) -> Option<Keypoint> {
    let position = position?;
    let flag = flag.unwrap_or(2.0);
    if flag > 0.0 && flag < 1.0 {
        return Some(Keypoint { confidence: Some(flag as f32), ..Keypoint::visible(position) });
    }
    let visibility = match flag {
        ..=0.0 if position == [0.0; 2] => return None,
        ..=0.0 => Visibility::Unlabelled,
        1.0 => Visibility::Occluded,
        _ => Visibility::Visible,
    };
    Some(Keypoint { position, visibility, confidence: None })
}

/// Whether every third number is 0, 1 or 2, as in a list of x, y and visibility.
pub fn has_visibility_flags(numbers: &[Option<f64>]) -> bool {
    let is_flag = |value: &Option<f64>| value.is_some_and(|flag| [0.0, 1.0, 2.0].contains(&flag));
    numbers.len().is_multiple_of(3) && numbers.iter().skip(2).step_by(3).all(is_flag)
}

/// The box with this top left corner and size, unless it is flat.
pub fn sized_box([x, y, width, height]: [f64; 4]) -> Option<Rect> {
    let corners = [x, y, x + width, y + height].map(|value| value as f32);
    Some(Rect::from(corners)).filter(|bbox| !bbox.is_empty())
}

/// A number as it is written: to three decimals, with none of the noise of single precision.
pub fn rounded(value: f32) -> f64 {
    (f64::from(value) * 1e3).round() / 1e3
}

/// Parses JSON as Python writes it, with `NaN` for a missing number.
pub fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(&nan_as_null(text))
        .map_err(|error| invalid!("it is not valid JSON: {error}"))
}

fn nan_as_null(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") {
        return text.into();
    }
    let mut result = String::with_capacity(text.len());
    let mut in_string = false;
    for piece in text.split_inclusive('"') {
        if in_string {
            let before_quote = piece.strip_suffix('"').unwrap_or(piece);
            let backslashes = before_quote.bytes().rev().take_while(|&byte| byte == b'\\').count();
            in_string = backslashes % 2 == 1;
            result += piece;
        } else {
            in_string = true;
            result += &piece.replace("NaN", "null");
        }
    }
    result.into()
}

/// A JSON number, or a string that holds one. `null` gives `None`.
pub fn json_number(value: &Value) -> Result<Option<f64>> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => optional_number(text),
        _ => match value.as_f64().filter(|value| (*value as f32).is_finite()) {
            Some(number) => Ok(Some(number)),
            None => Err(invalid!("{} is not a number", quoted(&value.to_string()))),
        },
    }
}

/// For an optional field, where anything but a number is as good as nothing.
pub fn lenient_number(value: &Value) -> Option<f64> {
    json_number(value).ok().flatten()
}

/// A name or an id as text. Tools write the same id as `7`, `7.0` or `"7"`.
pub fn json_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|id| id.to_string()),
        other => Some(other.to_string()),
    }
}

/// The items of a JSON list. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The folder that holds `path`, which is "." for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Only `true` and `false` are truth values, so that a keypoint may be called "y" or "no".
pub fn parse_yaml(text: &str) -> Result<Value> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| invalid!("it is not valid YAML: {:.200}", error.to_string()))
}

/// One `key: value` line for each field. The values are JSON, which is also valid YAML.
pub fn yaml_text(fields: &[(&str, Value)]) -> String {
    fields.iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
}

/// The non-empty lines without surrounding spaces, each after its number.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// A line of x and y, with spaces or tabs between them.
pub fn number_pair(line: &str) -> Result<[Option<f64>; 2]> {
    match Vec::from_iter(line.split_whitespace())[..] {
        [x, y] => Ok([optional_number(x)?, optional_number(y)?]),
        _ => Err(invalid!("{} is not two numbers, x and y", quoted(line))),
    }
}

/// The items under their keys, with the keys in the order in which they first come.
pub fn grouped<'a, T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = &'a T>,
    key_of: impl Fn(&'a T) -> K,
) -> Vec<(K, Vec<&'a T>)> {
    let mut indices = HashMap::new();
    let mut groups = Vec::<(K, Vec<&T>)>::new();
    for item in items {
        let key = key_of(item);
        let index = *indices.entry(key.clone()).or_insert(groups.len());
        if index == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[index].1.push(item);
    }
    groups
}
