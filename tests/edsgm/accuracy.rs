//! The built-in models on real test photos. These need `EDSGM_TEST_DATA`.

use std::path::Path;

use edsgm::train::dataset::{Dataset, Split};
use edsgm::train::eval::{Protocol, Settings, Trials};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::fixtures::{base64, targets};
use crate::harness::{Run, Server, send, test_data, trainer};

const WILLOW: &str = "WILLOW-ObjectClass";
const PF_PASCAL: &str = "PF-dataset-PASCAL";

fn evaluate(data: &Path, flags: &[&str]) -> Value {
    trainer("eval").flag("--data", data).arg("--json").args(flags).json()
}

#[test]
fn the_built_in_models_keep_their_accuracy() {
    let floors = [
        (WILLOW, &[][..], 98.8),
        (WILLOW, &["--protocol", "no-boxes"], 98.8),
        (PF_PASCAL, &["--protocol", "all-labelled"], 87.0),
        (PF_PASCAL, &[], 94.0),
        ("cub-coco", &[], 93.0),
        (WILLOW, &["--protocol", "outliers"], 86.0),
        ("cub-coco", &["--protocol", "warped", "--pairs", "30"], 95.0),
        (WILLOW, &["--model", "edsgm-vgg16"], 92.7),
    ];
    for (name, flags, floor) in floors {
        let Some(data) = test_data(name) else { return };
        let result = evaluate(&data, flags);
        assert!(result["mean"].as_f64().unwrap() >= floor, "{name} {flags:?}: {}", result["mean"]);
        assert!(
            flags.contains(&"edsgm-vgg16") || result["calibration_error"].as_f64().unwrap() <= 0.05,
            "{name} {flags:?}: {}",
            result["calibration_error"]
        );
    }
}

#[test]
fn transfer_and_sets_keep_ahead_of_their_baselines() {
    for (name, task, pairs, floor, lead) in [
        (WILLOW, "transfer", "20", 75.0, 10.0),
        (PF_PASCAL, "transfer", "8", 0.0, 10.0),
        ("cub-coco", "transfer", "100", 0.0, 10.0),
        (PF_PASCAL, "sets", "90", 85.0, 0.0),
    ] {
        let Some(data) = test_data(name) else { return };
        let result = evaluate(&data, &["--task", task, "--pairs", pairs]);
        let [ours, baseline] = ["mean", "baseline_mean"].map(|key| result[key].as_f64().unwrap());
        assert!(
            ours >= floor && ours >= baseline + lead,
            "{name} {task}: {ours} against {baseline}"
        );
    }
}

/// The accuracy of POST /match on the very pairs that `eval` scores.
fn served_accuracy(server: &Server, data: &Path, settings: Settings) -> f64 {
    let mut dataset = Dataset::read(data).unwrap();
    dataset.retain(|object| object.split == Split::Test);
    let scores = dataset.categories().into_values().map(|members| Trials::new(&dataset, &members, settings).unwrap()).filter(|trials| !trials.pairs.is_empty()).map(|trials| {
        let scores = trials.pairs.par_iter().map(|trial| {
            let [source, target] = trial.sides.each_ref().map(|side| {
                let object = &trials.samples[side.sample].object;
                let bbox = object.with_photo(|photo| Ok(object.crop.bbox(photo.bounds()))).unwrap().filter(|_| settings.protocol != Protocol::NoBoxes);
                json!({"image": base64(&std::fs::read(&object.photo).unwrap()), "keypoints": trials.points(side), "bbox": bbox.map(|bbox| [bbox.min, bbox.max].concat())})
            });
            let found = targets(&send(server.post().json(&json!({"source": source, "target": target}))).1);
            found.iter().zip(&trial.truth).filter(|(found, truth)| Some(**found) == **truth).count() as f64 / found.len() as f64
        });
        scores.sum::<f64>() / trials.pairs.len() as f64
    });
    let scores: Vec<f64> = scores.collect();
    100.0 * scores.iter().sum::<f64>() / scores.len() as f64
}

/// `EDSGM_TEST_PAIRS` raises the pairs a category, and with `--nocapture` this prints the figures.
#[test]
fn the_server_scores_what_eval_scores() {
    let pairs = std::env::var("EDSGM_TEST_PAIRS").map_or(8, |pairs| pairs.parse().unwrap());
    let runs = [
        ("edsgm-dinov2", WILLOW, Protocol::NoBoxes, "no-boxes"),
        ("edsgm-dinov2", PF_PASCAL, Protocol::Standard, "standard"),
        ("edsgm-vgg16", WILLOW, Protocol::Standard, "standard"),
    ];
    for (model, name, protocol, flag) in runs {
        let Some(data) = test_data(name) else { return };
        let served = served_accuracy(
            &Server::start(&["--model", model]),
            &data,
            Settings { protocol, pairs, seed: 0 },
        );
        let evaluated =
            evaluate(&data, &["--model", model, "--protocol", flag, "--pairs", &pairs.to_string()])
                ["mean"]
                .as_f64()
                .unwrap();
        println!("{model} on {name}, {flag}: served {served:.2}, evaluated {evaluated:.2}");
        assert!((served - evaluated).abs() < 0.05);
    }
}
