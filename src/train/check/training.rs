//! A short training run on the device, against the same on the CPU.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Report;
use crate::ops::Precision;
use crate::scene::{EXAMPLES, Point};
use crate::store::{Runtime, SavedModel};
use crate::train::fit::{FitConfig, FitOptions, fit};
use crate::train::history;

const STEPS: usize = 6;

/// Trains a new head and the backbone's last layers, on small crops of the example photos.
pub fn check(name: &str, runtime: &Runtime, report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_examples(folder.path())?;
    let run = |runtime: Runtime, out: &str| -> Result<Vec<f64>> {
        let mut config =
            FitConfig { model: SavedModel::open(name)?.config, ..FitConfig::default() };
        config.model.image_size = 4 * config.model.backbone.stride();
        config.training.steps = STEPS;
        config.training.checkpoint_every = 1;
        config.training.batch_size = 2;
        config.training.tune_layers = 2;
        config.views.extra_points = 20;
        let options = FitOptions {
            data: vec![folder.path().join("labels.json")],
            out: folder.path().join(out),
            resume: false,
            cache: None,
            runtime,
        };
        fit(config, &options, &AtomicBool::new(false))?;
        Ok(history::read(&options.out)?.iter().filter_map(|entry| entry.loss).collect())
    };
    let compare = || {
        let found = run(Runtime { precision: Precision::F32, ..runtime.clone() }, "device")?;
        let expected = run(runtime.reference(), "cpu")?;
        ensure!(
            found.len() == STEPS && expected.len() == STEPS,
            "a run did not give a loss for each step"
        );
        Ok((found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).sum::<f64>()
            / expected.iter().sum::<f64>()) as f32)
    };
    report.record(format!("{name}: the losses of {STEPS} training steps"), compare(), 0.02);
    Ok(())
}

/// Each photo is a category of its own, and so is paired with its own views.
fn write_examples(folder: &Path) -> Result<()> {
    let mut images = Vec::new();
    let mut annotations = Vec::new();
    let mut categories = Vec::new();
    for example in &EXAMPLES {
        let id = example.name;
        let points: Vec<Point> = serde_json::from_str(example.keypoints)?;
        let keypoints = Vec::from_iter(points.into_iter().flat_map(|[x, y]| [x, y, 2.0]));
        std::fs::write(folder.join(id), example.photo)?;
        images.push(json!({"id": id, "file_name": id}));
        categories.push(json!({"id": id, "name": id}));
        annotations.push(json!({"image_id": id, "category_id": id, "keypoints": keypoints}));
    }
    Ok(std::fs::write(
        folder.join("labels.json"),
        json!({"images": images, "annotations": annotations, "categories": categories}).to_string(),
    )?)
}
