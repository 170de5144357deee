//! A look at a dataset before training on it.

use std::fmt::Write;

use anyhow::Result;
use image::RgbImage;
use rayon::prelude::*;

use crate::draw::{self, Panel};
use crate::scene::Rect;
use crate::train::dataset::{Dataset, Object, Split};

const SHEET_COLUMNS: usize = 8;
const SHEET_ROWS: usize = 24;
const TILE: u32 = 180;

/// Counts for each category, then every problem with its file.
pub fn summary(dataset: &Dataset) -> Result<String> {
    let mut text = format!("{}: {} objects\n\n", dataset.format, dataset.objects.len());
    writeln!(
        text,
        "{:<20} {:>7} {:>10} {:>7} {:>14}",
        "category", "train", "validation", "test", "mean keypoints"
    )?;
    for (name, members) in dataset.categories() {
        let objects = || members.iter().map(|&index| &dataset.objects[index]);
        let [train, validation, test] = [Split::Train, Split::Validation, Split::Test]
            .map(|split| objects().filter(|object| object.split == split).count());
        let keypoints = objects().map(|object| object.keypoints.len()).sum::<usize>() as f64
            / members.len() as f64;
        writeln!(
            text,
            "{:<20} {train:>7} {validation:>10} {test:>7} {keypoints:>14.1}",
            name.escape_debug().to_string()
        )?;
    }
    writeln!(text, "\nproblems (these objects are left out): {}", dataset.problems.len())?;
    for problem in &dataset.problems {
        writeln!(text, "  {problem}")?;
    }
    Ok(text)
}

/// Samples of each category, with one colour for each label, so that swapped labels stand out.
pub fn sheet(dataset: &Dataset) -> Result<RgbImage> {
    let categories = dataset.categories();
    let each = SHEET_COLUMNS * (4 / categories.len().max(1)).max(1);
    let samples = categories
        .values()
        .flat_map(|members| members.iter().step_by((members.len() / each).max(1)).take(each));
    let samples: Vec<&Object> =
        samples.take(SHEET_COLUMNS * SHEET_ROWS).map(|&index| &dataset.objects[index]).collect();
    let panels = samples.par_iter().map(|object| {
        object.with_photo(|photo| {
            let area = Rect::around(&object.points(), photo.bounds());
            Ok(Panel::on(photo.crop(area, [TILE; 2])?, area, &object.points()))
        })
    });
    let labels: Vec<Vec<u32>> =
        samples.iter().map(|object| object.keypoints.keys().copied().collect()).collect();
    Ok(draw::sheet(&panels.collect::<Result<Vec<_>>>()?, &labels, SHEET_COLUMNS)?)
}
