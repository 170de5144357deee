//! Telling a file's format by its own marks.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::parsed::Parsed;
use super::values::{extension, parse_json, parse_yaml};
use super::{coco, deeplabcut, dlib, label_studio, labelme, list, pts, table, tps, yolo};
use crate::{Error, Result, files};

/// The longest label file that is read.
const MOST_BYTES: u64 = 1 << 30;

const FROM_VIA: &str = "VIA's files are not read; export a table with the columns image, name, x and y from its points' `cx` and `cy`";
const FROM_SLEAP: &str = "SLEAP's .slp files are not read; write COCO with `sio convert labels.slp -o labels.json --to coco` from sleap-io";

/// The bytes that mark a binary format, where in the file they stand, and what to do instead.
const BINARY_FORMATS: [(&[u8], usize, &str); 9] = [
    (
        b"\x89HDF",
        0,
        "HDF5 (.h5) files are not read; DeepLabCut keeps a .csv of the same name beside each, and SLEAP exports one with File > Export Analysis CSV",
    ),
    (
        b"DICM",
        128,
        "DICOM files are not read; export the picture as 16-bit PNG or TIFF, and its points as a table with the columns x and y",
    ),
    (
        b"PK\x03\x04",
        0,
        "zip archives and Excel workbooks are not read; unpack the archive, or save the sheet as CSV",
    ),
    (b"\xd0\xcf\x11\xe0", 0, "Excel workbooks are not read; save the sheet as CSV"),
    (
        b"Iout",
        0,
        "ImageJ's .roi files are not read; choose Analyze > Measure, and save the results as CSV",
    ),
    (
        b"MATLAB ",
        0,
        "MATLAB's .mat files are not read; save the points with writetable, in the columns x and y",
    ),
    (b"\x93NUMPY", 0, "NumPy's .npy files are not read; save the points with numpy.savetxt"),
    (b"\xff\xd8\xff", 0, "this is a JPEG photo, and not a label file"),
    (b"\x89PNG", 0, "this is a PNG photo, and not a label file"),
];

pub fn parse_file(path: &Path, parsed: &mut Parsed) -> Result<()> {
    let mut file = File::open(path).map_err(Error::io("open", path))?;
    let mut bytes = Vec::new();
    let mut read_up_to = |length: u64, bytes: &mut Vec<u8>| {
        (&mut file).take(length).read_to_end(bytes).map_err(Error::io("read", path))
    };
    // A large file of another kind is refused by its first bytes.
    read_up_to(256, &mut bytes)?;
    refuse_binary(&bytes, path)?;
    let is_too_long = path.metadata().is_ok_and(|file| file.len() > MOST_BYTES);
    if is_too_long || read_up_to(MOST_BYTES, &mut bytes)? as u64 == MOST_BYTES {
        return Err(invalid!("it is past the limit of 1 GiB; split it"));
    }
    parse_bytes(&bytes, path, parsed)
}

pub fn parse_bytes(bytes: &[u8], path: &Path, parsed: &mut Parsed) -> Result<()> {
    refuse_binary(bytes, path)?;
    let text = files::decode_text(bytes).map_err(|error| invalid!("{error}"))?;
    // Old Macs, and Excel's "CSV (Macintosh)", end their lines with a carriage return alone.
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n").into() };
    parsed.start_file(path);
    if matches!(extension(path).as_str(), "yaml" | "yml") {
        parse_project_file(&parse_yaml(&text)?, parsed)
    } else if text.trim_start().starts_with('<') && text.trim_end().ends_with('>') {
        dlib::parse(&text, parsed)
    } else if pts::recognises(&text) {
        pts::parse(&text, parsed)
    } else if text.lines().any(opens_json) {
        parse_by_json_marks(&parse_json(&text)?, parsed)
    } else if tps::recognises(&text) {
        tps::parse(&text, parsed)
    } else if yolo::recognises_labels(&text) {
        yolo::parse_labels(&text, parsed)
    } else {
        let rows = table::split(&text)?;
        if deeplabcut::recognises(&rows) {
            deeplabcut::parse(&rows, parsed)
        } else if rows.iter().take(20).any(|row| row.has("region_shape_attributes")) {
            Err(invalid!("{FROM_VIA}"))
        } else {
            table::parse(&rows, parsed)
        }
    }
}

fn refuse_binary(bytes: &[u8], path: &Path) -> Result<()> {
    if extension(path) == "slp" {
        return Err(invalid!("{FROM_SLEAP}"));
    }
    for (mark, offset, advice) in BINARY_FORMATS {
        if bytes.get(offset..).is_some_and(|rest| rest.starts_with(mark)) {
            return Err(invalid!("{advice}"));
        }
    }
    Ok(())
}

fn parse_project_file(settings: &Value, parsed: &mut Parsed) -> Result<()> {
    if yolo::recognises_dataset(settings) {
        yolo::parse_dataset(settings, parsed)
    } else if settings.get("scorer").is_some() {
        let folder = super::values::folder_of(&parsed.file).to_owned();
        deeplabcut::parse_project(&folder, settings, parsed)
    } else {
        Err(invalid!(
            "it is neither a YOLO-pose dataset, which has `kpt_shape`, nor a DeepLabCut project, which has `scorer`"
        ))
    }
}

fn parse_by_json_marks(value: &Value, parsed: &mut Parsed) -> Result<()> {
    let first_field = value.as_object().and_then(|fields| fields.values().next());
    let is_via = value.get("_via_img_metadata").is_some()
        || first_field.is_some_and(|image| image.get("regions").is_some());
    if label_studio::recognises(value) {
        label_studio::parse(value, parsed)
    } else if value.get("annotations").is_some() {
        coco::parse(value, parsed)
    } else if value.get("shapes").is_some() {
        labelme::parse(value, parsed)
    } else if is_via {
        Err(invalid!("{FROM_VIA}"))
    } else if value[0].get("image_id").is_some() && value[0].get("keypoints").is_some() {
        Err(invalid!(
            "a list of COCO results names no photos; put it into its dataset's file, as the `annotations`"
        ))
    } else {
        list::parse(value, parsed)
    }
}

/// Whether a line starts a JSON object or list. A table's title, such as `[draft]`, does not.
fn opens_json(line: &str) -> bool {
    let line = line.trim();
    let Some(inside) = line.strip_prefix('[') else { return line.starts_with('{') };
    let inside = inside.trim_start_matches(['[', ' ']);
    let starts_with_number = inside.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    matches!(inside, "" | "]")
        || ["{", "\"", "null", "NaN"].iter().any(|start| inside.starts_with(start))
        || (starts_with_number && inside.contains(','))
}
