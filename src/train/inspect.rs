//! A look at a dataset before training on it.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use image::RgbImage;
use rayon::prelude::*;

use crate::annotations::reading::grouped;
use crate::draw::{self, Panel};
use crate::scene::{Photo, Rect};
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
    // Up to four categories share four rows. More categories get a row each.
    let per_category = SHEET_COLUMNS * (4 / categories.len().max(1)).max(1);
    let samples = categories.values().flat_map(|members| {
        members.iter().step_by((members.len() / per_category).max(1)).take(per_category)
    });
    let samples: Vec<&Object> =
        samples.take(SHEET_COLUMNS * SHEET_ROWS).map(|&index| &dataset.objects[index]).collect();

    let numbered = Vec::from_iter(samples.iter().copied().enumerate());
    let by_photo = grouped(&numbered, |(_, object)| &object.photo);
    let tiles = by_photo.par_iter().flat_map_iter(|(_, objects)| {
        let (_, first) = objects[0];
        let tiles = first.with_photo(|photo| {
            let photo = if objects.len() > 1 { photo.decoded()? } else { photo.clone() };
            objects.iter().map(|&&(index, object)| Ok((index, tile(&photo, object)?))).collect()
        });
        tiles.unwrap_or_else(|error| {
            tracing::warn!("left off the sheet: {error:#}");
            Vec::new()
        })
    });
    let tiles: BTreeMap<usize, Panel> = tiles.collect();
    let labels = tiles.keys().map(|&index| samples[index].keypoints.keys().copied().collect());
    let labels: Vec<Vec<u32>> = labels.collect();
    Ok(draw::sheet(&Vec::from_iter(tiles.into_values()), &labels, SHEET_COLUMNS)?)
}

fn tile(photo: &Photo, object: &Object) -> Result<Panel> {
    let area = Rect::around(&object.points(), photo.bounds());
    Ok(Panel::on(photo.crop(area, [TILE; 2])?, area, &object.points()))
}
