//! Willow ObjectClass: `<category>/<stem>.png` beside `<stem>.mat`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::mat::Mat;
use super::reader::{Reader, folder_name};
use super::{Crop, Object, Split};
use crate::annotations::reading::files_at_depth;

const KEYPOINTS: usize = 10;
/// The first photos of each category, by name, are the training split.
const TRAINING_PHOTOS: usize = 20;

pub fn recognises(path: &Path) -> bool {
    files_at_depth(path, 2, "mat").iter().any(|file| file.with_extension("png").exists())
}

pub fn read(path: &Path, reader: &mut Reader) -> Result<()> {
    let mut seen = HashMap::<String, usize>::new();
    for file in files_at_depth(path, 2, "mat") {
        let count = seen.entry(folder_name(&file)).or_default();
        let split = if *count < TRAINING_PHOTOS { Split::Train } else { Split::Test };
        *count += 1;
        reader.add(&file, object(&file, split).map(Some));
    }
    Ok(())
}

fn object(file: &Path, split: Split) -> Result<Object> {
    let (rows, values) = Mat::open(file)?.array("pts_coord")?;
    // A point's column is its label, so with one missing the others cannot be told apart.
    ensure!(
        rows == 2 && values.len() == 2 * KEYPOINTS,
        "`pts_coord` has {} points, not {KEYPOINTS}",
        values.len() / 2
    );
    Ok(Object {
        photo: file.with_extension("png"),
        labelled_size: None,
        annotation: file.to_owned(),
        category: folder_name(file),
        keypoints: (0..).zip(values.as_chunks::<2>().0.iter().copied()).collect(),
        crop: Crop::WholePhoto,
        split,
    })
}
