//! ibug's `.pts` file: one face's landmarks between braces, in pixels that count from 1.

use super::parsed::{Parsed, unnamed};
use super::values::{number, number_pair, numbered_lines, position};
use super::{Format, Keypoint, Object};
use crate::Result;

/// What follows `n_points:` in the file's first lines.
fn stated_count(text: &str) -> Option<f64> {
    numbered_lines(text).take(8).find_map(|(_, line)| {
        let (key, count) = line.split_once(':')?;
        number(count).filter(|_| key.trim().eq_ignore_ascii_case("n_points"))
    })
}

pub fn recognises(text: &str) -> bool {
    stated_count(text).is_some()
}

pub fn parse(text: &str, parsed: &mut Parsed) -> Result<()> {
    let after_brace = numbered_lines(text).skip_while(|(_, line)| !line.ends_with('{')).skip(1);
    let mut keypoints = Vec::new();
    for (line_number, line) in after_brace.take_while(|(_, line)| *line != "}") {
        let position = number_pair(line).and_then(|[x, y]| position(x, y));
        let position = position.map_err(|error| invalid!("line {line_number}: {error}"))?;
        keypoints.push(position.map(|from_one| Keypoint::visible(from_one.map(|it| it - 1.0))));
    }
    let stated = stated_count(text).unwrap_or_default();
    if stated != keypoints.len() as f64 {
        return Err(invalid!("its `n_points` is {stated}, but it has {} points", keypoints.len()));
    }
    parsed.set_format(Format::Pts);
    let entry = parsed.entry(None, None);
    parsed.add_named(entry, None, unnamed(keypoints), Object::default());
    Ok(())
}
