//! Pascal VOC 2011 with Berkeley keypoints: `annotations/<category>/<stem>_<k>.xml`, the `VOC2011`
//! folder, and the split in `voc2011_pairs.npz`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result};
use roxmltree::{Document, Node};

use super::reader::{Reader, folder_name};
use super::{Crop, Object, Split};
use crate::annotations::reading::{children, stem};
use crate::files;

const SPLIT_FILE: &str = "voc2011_pairs.npz";
const VOC_FOLDERS: [&str; 3] = ["VOC2011", "TrainVal/VOCdevkit/VOC2011", "VOCdevkit/VOC2011"];

pub fn recognises(path: &Path) -> bool {
    path.join(SPLIT_FILE).is_file() || VOC_FOLDERS.iter().any(|folder| path.join(folder).is_dir())
}

pub fn read(path: &Path, reader: &mut Reader) -> Result<()> {
    let voc = VOC_FOLDERS.iter().map(|folder| path.join(folder)).find(|folder| folder.is_dir());
    let voc = voc.with_context(|| format!("it has none of the folders {VOC_FOLDERS:?}"))?;
    let archive = std::fs::read(path.join(SPLIT_FILE))
        .with_context(|| format!("cannot open {SPLIT_FILE}"))?;
    let mut labels = HashMap::new();
    for (name, split) in listed_files(&archive) {
        let file = path.join("annotations").join(name);
        reader.add(&file, object(&voc, &file, split, &mut labels));
    }
    anyhow::ensure!(
        reader.objects.len() + reader.problems.len() > 0,
        "{SPLIT_FILE} lists no usable object; use the published, uncompressed file"
    );
    Ok(())
}

/// The annotation files that the archive lists, each with its split. The archive holds pickles, which
/// are not safe to run, so it is searched instead. It is not compressed: each member's name stands in
/// it as plain bytes, and so does each path, after pickle's opcode `U` and a length byte.
fn listed_files(archive: &[u8]) -> Vec<(&str, Split)> {
    let mut files = Vec::new();
    let mut split = None;
    for rest in (0..archive.len()).map(|start| &archive[start..]) {
        if rest.starts_with(b"train.npy") {
            split = Some(Split::Train);
        } else if rest.starts_with(b"test.npy") {
            split = Some(Split::Test);
        } else if let [b'U', length, rest @ ..] = rest
            && let Some(Ok(name)) = rest.get(..usize::from(*length)).map(str::from_utf8)
            && name.ends_with(".xml")
            && name.bytes().all(|byte| byte.is_ascii_graphic())
        {
            files.extend(split.map(|split| (name, split)));
        }
    }
    files
}

/// `None` for what the protocol leaves out: hard objects, and persons from after 2008.
fn object(
    voc: &Path,
    file: &Path,
    split: Split,
    labels: &mut HashMap<String, u32>,
) -> Result<Option<Object>> {
    let name = stem(file);
    let category = folder_name(file);
    let (photo, number) = name.rsplit_once('_').context("its name is not <stem>_<k>.xml")?;
    if category == "person" && photo > "2009" {
        return Ok(None);
    }
    let described = files::read_text(&voc.join("Annotations").join(format!("{photo}.xml")))?;
    let described = Document::parse(&described)?;
    let found =
        children(described.root_element(), "object").nth(number.parse::<usize>()?.wrapping_sub(1));
    let found = found.with_context(|| format!("{photo}.xml has no object {number}"))?;
    let is =
        |flag| children(found, flag).any(|node| node.text().is_some_and(|text| text.trim() != "0"));
    if is("difficult") || is("occluded") || is("truncated") {
        return Ok(None);
    }

    let annotation = files::read_text(file)?;
    let annotation = Document::parse(&annotation)?;
    let bounds = children(annotation.root_element(), "visible_bounds")
        .next()
        .context("it has no <visible_bounds>")?;
    let x = attribute(bounds, "xmin")?;
    let y = attribute(bounds, "ymin")?;
    let mut keypoints = BTreeMap::new();
    for node in annotation.descendants().filter(|node| node.has_tag_name("keypoint")) {
        let next = labels.len() as u32;
        let name = node.attribute("name").context("a <keypoint> has no name")?;
        keypoints.insert(
            *labels.entry(name.to_owned()).or_insert(next),
            [attribute(node, "x")?, attribute(node, "y")?],
        );
    }
    Ok(Some(Object {
        photo: voc.join("JPEGImages").join(format!("{photo}.jpg")),
        labelled_size: None,
        annotation: file.to_owned(),
        category,
        keypoints,
        crop: Crop::Box(
            [x, y, x + attribute(bounds, "width")?, y + attribute(bounds, "height")?].into(),
        ),
        split,
    }))
}

fn attribute(node: Node, name: &str) -> Result<f32> {
    let value = node.attribute(name).and_then(|value| value.trim().parse().ok());
    value.with_context(|| format!("a <{}> has no number `{name}`", node.tag_name().name()))
}
