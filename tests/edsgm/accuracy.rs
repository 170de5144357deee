//! The built-in models on real test photos. These need `EDSGM_TEST_DATA`.

use std::path::Path;

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::fixtures::{base64, targets, write};
use crate::harness::{Run, Server, send, test_data, trainer};

const WILLOW: &str = "WILLOW-ObjectClass";
const PF_PASCAL: &str = "PF-dataset-PASCAL";
const CUB: &str = "cub-coco";

fn evaluate(data: &Path, flags: &[&str]) -> Value {
    trainer("eval").flag("--data", data).arg("--json").args(flags).json()
}

/// A result that is a point too high fails too, because the docs are then out of date.
fn assert_within_a_point(result: &Value, key: &str, documented: f64, what: &str) {
    let found = result[key].as_f64().unwrap();
    assert!((found - documented).abs() <= 1.0, "{what}: {key} is {found}, not {documented}");
}

/// The figures are those of the models' READMEs, and each has the same number of pairs as there.
#[test]
fn the_built_in_models_keep_their_documented_accuracy() {
    // The last number is the least accuracy of the project's goals, where that is nearer than a point.
    let figures = [
        (WILLOW, &[][..], 98.94, Some(98.8)),
        (WILLOW, &["--protocol", "no-boxes"], 99.18, Some(98.8)),
        (WILLOW, &["--protocol", "outliers"], 88.63, None),
        (WILLOW, &["--model", "edsgm-vgg16"], 92.89, Some(92.7)),
        (PF_PASCAL, &[], 94.58, Some(94.0)),
        (PF_PASCAL, &["--protocol", "all-labelled"], 88.06, None),
        (CUB, &[], 97.24, None),
    ];
    for (name, flags, documented, least) in figures {
        let Some(data) = test_data(name) else { return };
        let what = format!("{name} {flags:?}");
        let result = evaluate(&data, flags);
        assert_within_a_point(&result, "mean", documented, &what);
        assert!(result["mean"].as_f64() >= least, "{what}: {}", result["mean"]);
        if !flags.contains(&"edsgm-vgg16") {
            assert_calibrated(&result, &what);
        }
    }
}

fn assert_calibrated(result: &Value, what: &str) {
    let error = result["calibration_error"].as_f64().unwrap();
    assert!(error <= 0.05, "{what}: the calibration error is {error}");
}

/// The README's figure is for all photos. This holds that of a sample.
#[test]
fn dense_points_keep_their_accuracy_under_a_warp() {
    let Some(data) = test_data(CUB) else { return };
    let result = evaluate(&data, &["--protocol", "warped", "--pairs", "30"]);
    assert_within_a_point(&result, "mean", 100.0, "warped");
    assert_calibrated(&result, "warped");
}

/// The README's figures are for 1,000 pairs a category. This holds those of a sample.
#[test]
fn sets_keep_their_accuracy_and_their_lead_over_pairs() {
    let Some(data) = test_data(PF_PASCAL) else { return };
    let result = evaluate(&data, &["--task", "sets", "--pairs", "90"]);
    assert_within_a_point(&result, "mean", 90.56, "sets");
    assert_within_a_point(&result, "baseline_mean", 87.46, "sets");
    assert!(result["mean"].as_f64() >= result["baseline_mean"].as_f64());
}

/// The README's figures are for more pairs. This holds those of a sample, which differ by up to
/// 0.7 between AVX2 and VNNI, so each is the mean of the two.
#[test]
fn transfer_keeps_its_accuracy_and_its_lead_over_the_baseline() {
    for (name, pairs, documented) in
        [(WILLOW, "20", 79.2), (PF_PASCAL, "8", 60.0), (CUB, "100", 82.1)]
    {
        let Some(data) = test_data(name) else { return };
        let result = evaluate(&data, &["--task", "transfer", "--pairs", pairs]);
        assert_within_a_point(&result, "mean", documented, name);
        let [ours, baseline] = ["mean", "baseline_mean"].map(|key| result[key].as_f64().unwrap());
        assert!(ours >= baseline + 10.0, "{name}: {ours} against {baseline}");
    }
}

/// The figures are the means in docs/labelling.md.
#[test]
fn labelling_keeps_its_documented_accuracy_on_the_field_sets() {
    let Some(field) = test_data("field") else { return };
    let sets = ["fly_wings", "mouse_openfield", "mouse_mirror", "bees", "lips", "horses", "faces"];
    for (photos, draws, documented, calibration_error) in
        [("1", "3", [81.6, 63.7, 35.1], 0.082), ("10", "2", [93.4, 82.6, 55.6], 0.025)]
    {
        let flags = ["--task", "label", "--photos", photos, "--draws", draws];
        let results = sets.map(|set| evaluate(&field.join(set), &flags));
        let mean = |key: &str| {
            results.iter().map(|result| result[key].as_f64().unwrap()).sum::<f64>()
                / sets.len() as f64
        };
        for (key, documented) in ["mean", "pck05_mean", "pck02_mean"].into_iter().zip(documented) {
            assert_within_a_point(&json!({key: mean(key)}), key, documented, photos);
        }
        assert!(mean("calibration_error") <= calibration_error + 0.015, "from {photos}");
        assert!(mean("right_but_dropped") <= 5.0, "from {photos}");
    }
}

/// One annotation of a COCO file, read without any of the product's code.
struct Bird {
    image: String,
    keypoints: Vec<Option<[f64; 2]>>,
    bbox: [f64; 4],
}

impl Bird {
    fn new(coco: &Value, annotation: &Value) -> Self {
        let mut images = coco["images"].as_array().unwrap().iter();
        let image = images.find(|image| image["id"] == annotation["image_id"]).unwrap();
        let values: Vec<f64> = serde_json::from_value(annotation["keypoints"].clone()).unwrap();
        let triples = values.as_chunks().0.iter();
        let [x, y, width, height]: [f64; 4] =
            serde_json::from_value(annotation["bbox"].clone()).unwrap();
        Self {
            image: base64(&std::fs::read(image["file_name"].as_str().unwrap()).unwrap()),
            keypoints: triples.map(|&[x, y, shown]| (shown > 0.0).then_some([x, y])).collect(),
            bbox: [x, y, x + width, y + height],
        }
    }

    /// A request's source or target, with the keypoints that `other` has too.
    fn shared_with(&self, other: &Self, with_box: bool) -> Value {
        let both = self.keypoints.iter().zip(&other.keypoints);
        let keypoints = Vec::from_iter(both.filter_map(|(own, others)| others.and(*own)));
        json!({"image": self.image, "keypoints": keypoints, "bbox": with_box.then_some(self.bbox)})
    }
}

/// The mean accuracy of POST /match over all pairs of `birds`.
fn served_accuracy(server: &Server, birds: &[Bird], with_boxes: bool) -> f64 {
    let pairs = Vec::from_iter((0..birds.len()).flat_map(|b| (0..b).map(move |a| [a, b])));
    let shares = pairs.par_iter().map(|&[a, b]| {
        let source = birds[a].shared_with(&birds[b], with_boxes);
        let target = birds[b].shared_with(&birds[a], with_boxes);
        let found =
            targets(&send(server.post().json(&json!({"source": source, "target": target}))).1);
        let right = found.iter().enumerate().filter(|&(source, &target)| source == target);
        right.count() as f64 / found.len() as f64
    });
    100.0 * shares.sum::<f64>() / pairs.len() as f64
}

#[test]
fn the_server_scores_what_eval_scores() -> anyhow::Result<()> {
    let Some(data) = test_data(CUB) else { return Ok(()) };
    let mut coco: Value = serde_json::from_slice(&std::fs::read(data.join("test.json"))?)?;
    for image in coco["images"].as_array_mut().unwrap() {
        image["file_name"] = json!(data.join(image["file_name"].as_str().unwrap()).canonicalize()?);
    }
    let sample =
        Vec::from_iter(coco["annotations"].as_array().unwrap().iter().step_by(24).cloned());
    let birds = Vec::from_iter(sample.iter().map(|annotation| Bird::new(&coco, annotation)));
    coco["annotations"] = sample.into();
    let folder = tempfile::tempdir()?;
    let labels = folder.path().join("test.json");
    write(&labels, coco.to_string());

    for (model, protocol) in
        [("edsgm-dinov2", "no-boxes"), ("edsgm-dinov2", "standard"), ("edsgm-vgg16", "standard")]
    {
        let server = Server::start(&["--model", model]);
        let served = served_accuracy(&server, &birds, protocol == "standard");
        let result = evaluate(&labels, &["--model", model, "--protocol", protocol]);
        let evaluated = result["mean"].as_f64().unwrap();
        assert!((served - evaluated).abs() < 0.05, "{model}, {protocol}: {served} and {evaluated}");
    }
    Ok(())
}
