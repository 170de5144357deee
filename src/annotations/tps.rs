//! tpsDig's landmark file. A specimen is `LM=n`, then n lines of x and y, then lines such as
//! `IMAGE=name`. y counts up from the bottom edge, and a negative number marks a missing landmark.
//! The numbers are pixels whether or not there is a `SCALE`.

use std::collections::HashSet;

use super::output::Output;
use super::parsed::{Coordinates, Parsed, unnamed};
use super::values::{number, number_pair, numbered_lines, quoted, rounded};
use super::{Format, Keypoint, Object};
use crate::Result;

/// A line after its number.
type Line<'a> = (usize, &'a str);

/// The value of a line such as `IMAGE=wing.jpg`, if it has this key in any letter case.
fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let (found, value) = line.split_once('=')?;
    found.trim().eq_ignore_ascii_case(key).then_some(value.trim())
}

fn starts_specimen(line: &str) -> bool {
    value_of(line, "LM").or(value_of(line, "LM3")).is_some()
}

pub fn recognises(text: &str) -> bool {
    numbered_lines(text).any(|(_, line)| starts_specimen(line))
}

pub fn parse(text: &str, parsed: &mut Parsed) -> Result<()> {
    parsed.set_format(Format::Tps);
    let lines = Vec::from_iter(numbered_lines(text).skip_while(|(_, line)| !starts_specimen(line)));
    for specimen in lines.chunk_by(|_, (_, line)| !starts_specimen(line)) {
        let field = |key| {
            let value = specimen.iter().find_map(|(_, line)| value_of(line, key));
            value.filter(|value| !value.is_empty())
        };
        let entry = parsed.entry(field("IMAGE").or(field("ID")), None);
        parsed.entries[entry].coordinates = Coordinates::FromBottom;
        parsed.entries[entry].photo.scale = field("SCALE").and_then(number);
        let object = Object { id: field("ID").map(str::to_owned), ..Object::default() };
        match landmarks(specimen) {
            Ok(keypoints) => parsed.add_named(entry, None, unnamed(keypoints), object),
            Err(error) => {
                let place = format!("the specimen at line {}", specimen[0].0);
                parsed.add_bad_object(entry, &place, &error);
            }
        }
    }
    let has_curves = |line| value_of(line, "CURVES").or(value_of(line, "OUTLINES"));
    if lines.iter().any(|(_, line)| has_curves(line).is_some_and(|count| count != "0")) {
        parsed.add_problem(
            "its curves and outlines are left out; to use them, append them to the landmarks with tpsUtil",
        );
    }
    Ok(())
}

fn landmarks(specimen: &[Line]) -> Result<Vec<Option<Keypoint>>> {
    let stated = value_of(specimen[0].1, "LM")
        .ok_or_else(|| invalid!("its landmarks are in three dimensions, and not on a photo"))?;
    let mut keypoints = Vec::new();
    for (_, line) in specimen[1..].iter().take_while(|(_, line)| !line.contains('=')) {
        keypoints.push(match number_pair(line)? {
            [Some(x), Some(y)] if x >= 0.0 && y >= 0.0 => {
                Some(Keypoint::visible([x as f32, y as f32]))
            }
            _ => None,
        });
    }
    if number(stated) != Some(keypoints.len() as f64) {
        return Err(invalid!(
            "its LM is {}, but it has {} points",
            quoted(stated),
            keypoints.len()
        ));
    }
    Ok(keypoints)
}

pub fn encode(output: &mut Output) -> Result<String> {
    let photos = output.photos_with_sizes()?;
    let mut seen = HashSet::new();
    let mut objects = photos.iter().flat_map(|(photo, _)| &photo.objects);
    let has_own_ids = objects.all(|object| object.id.as_ref().is_some_and(|id| seen.insert(id)));

    let mut lines = Vec::new();
    let mut specimen_count = 0;
    for (photo, [_, height]) in photos {
        for object in &photo.objects {
            lines.push(format!("LM={}", object.keypoints.len()));
            for label in object.labels() {
                let from_bottom = label.map(|[x, y]| [x, height as f32 - y]);
                if from_bottom.is_some_and(|[x, y]| x < 0.0 || y < 0.0) {
                    output.note("TPS reads a point left of the photo or below it as missing");
                }
                let [x, y] = from_bottom.unwrap_or([-1.0; 2]).map(rounded);
                lines.push(format!("{x:.5} {y:.5}"));
            }
            lines.push(format!("IMAGE={}", output.path_from_labels(photo)?));
            let own_id = object.id.clone().filter(|_| has_own_ids);
            lines.push(format!("ID={}", own_id.unwrap_or(specimen_count.to_string())));
            lines.extend(photo.scale.map(|scale| format!("SCALE={scale}")));
            specimen_count += 1;
        }
    }
    if let Some(line) = lines.iter().find(|line| line.contains(char::is_control)) {
        return Err(invalid!("TPS cannot hold the line break in {}; rename it", quoted(line)));
    }
    // tpsDig is a Windows program.
    Ok(lines.join("\r\n") + "\r\n")
}

/// Whether the file has a specimen whose landmarks are these numbers, as they are written.
pub fn has_specimen(text: &str, numbers: &[f64]) -> bool {
    let lines = Vec::from_iter(numbered_lines(text).map(|(_, line)| line));
    lines.split(|line| line.contains('=')).any(|landmarks| {
        let written = landmarks.iter().flat_map(|line| line.split_whitespace()).map(number);
        !landmarks.is_empty() && written.eq(numbers.iter().copied().map(Some))
    })
}
