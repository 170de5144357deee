//! PF-PASCAL: `Annotations/<category>/<stem>.mat` and `JPEGImages/<stem>.jpg`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::mat::Mat;
use super::reader::{Reader, folder_name};
use super::{Crop, Object, Split};
use crate::annotations::reading::{files_at_depth, stem};

/// The published pair lists share photos between training and test, so the split is by photo: test
/// when the SHA-256 of its stem, as one big-endian integer, is 6 or more modulo 10.
fn split_of(stem: &str) -> Split {
    let digit =
        Sha256::digest(stem).iter().fold(0, |rest, &byte| (rest * 256 + u32::from(byte)) % 10);
    if digit >= 6 { Split::Test } else { Split::Train }
}

pub fn recognises(path: &Path) -> bool {
    !files_at_depth(&path.join("Annotations"), 2, "mat").is_empty()
}

pub fn read(path: &Path, reader: &mut Reader) -> Result<()> {
    for file in files_at_depth(&path.join("Annotations"), 2, "mat") {
        reader.add(&file, object(path, &file).map(Some));
    }
    Ok(())
}

fn object(root: &Path, file: &Path) -> Result<Object> {
    let mat = Mat::open(file)?;
    let (rows, values) = mat.array("kps")?;
    ensure!(values.len() == 2 * rows, "`kps` does not have two columns");
    let bbox: [f32; 4] =
        mat.array("bbox")?.1.try_into().ok().context("`bbox` does not have four numbers")?;
    let points = (0..rows).map(|row| [values[row], values[rows + row]]);
    Ok(Object {
        photo: root.join("JPEGImages").join(format!("{}.jpg", stem(file))),
        labelled_size: None,
        annotation: file.to_owned(),
        category: folder_name(file),
        keypoints: (0..).zip(points).filter(|(_, [x, y])| !x.is_nan() && !y.is_nan()).collect(),
        crop: Crop::Box(bbox.into()),
        split: split_of(&stem(file)),
    })
}
