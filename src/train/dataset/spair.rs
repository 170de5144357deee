//! SPair-71k: pair lists in `Layout/large`, `ImageAnnotation/<category>/<stem>.json` and
//! `JPEGImages/<category>/<stem>.jpg`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::reader::Reader;
use super::{Crop, Object, Split};
use crate::files;
use crate::scene::{Point, Rect};

const LISTS: [(&str, Split); 3] =
    [("trn.txt", Split::Train), ("val.txt", Split::Validation), ("test.txt", Split::Test)];

#[derive(Deserialize)]
struct Annotation {
    bndbox: Rect,
    kps: BTreeMap<u32, Option<Point>>,
}

pub fn recognises(path: &Path) -> bool {
    path.join("Layout/large").is_dir()
}

pub fn read(path: &Path, reader: &mut Reader) -> Result<()> {
    for (name, split) in LISTS {
        let list = path.join("Layout/large").join(name);
        let lines = files::read_text(&list)?;
        let mut known = HashMap::new();
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (stems, category) = parse_pair(line).with_context(|| {
                format!("{line:?} in {name} is not `<n>-<source>-<target>:<category>`")
            })?;
            let pair = stems.map(|stem| {
                *known.entry((category, stem)).or_insert_with(|| {
                    let file =
                        path.join("ImageAnnotation").join(category).join(format!("{stem}.json"));
                    reader.add(&file, object(path, &file, category, stem, split).map(Some))
                })
            });
            if let [Some(source), Some(target)] = pair {
                reader.listed_pairs.push([source, target]);
            }
        }
    }
    Ok(())
}

/// Copies made for Windows have `_` in place of `:`.
fn parse_pair(line: &str) -> Option<([&str; 2], &str)> {
    let (stems, category) = line.rsplit_once([':', '_'])?;
    let (source, target) = stems.split_once('-')?.1.split_once('-')?;
    Some(([source, target], category))
}

fn object(root: &Path, file: &Path, category: &str, stem: &str, split: Split) -> Result<Object> {
    let annotation: Annotation = serde_json::from_str(&files::read_text(file)?)?;
    Ok(Object {
        photo: root.join("JPEGImages").join(category).join(format!("{stem}.jpg")),
        labelled_size: None,
        annotation: file.to_owned(),
        category: category.to_owned(),
        keypoints: annotation
            .kps
            .into_iter()
            .filter_map(|(label, point)| Some((label, point?)))
            .collect(),
        crop: Crop::Box(annotation.bndbox),
        split,
    })
}
