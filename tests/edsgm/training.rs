//! `edsgm-train`, on a toy dataset.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use candle_core::{Device, Tensor};
use image::{DynamicImage, ImageFormat};
use serde_json::Value;
use tempfile::TempDir;

use crate::cli::match_examples;
use crate::fixtures::{encode, toy_coco, write};
use crate::harness::{Run, repository, signal, trainer, wait_until};

const SMALL: &str = "model.image_size = 56\nmodel.head.width = 16\nviews.count = 3\nviews.extra_points = 8\ntraining.batch_size = 4\n";

pub fn fit(config: &Path, data: &Path, out: &Path) -> Command {
    let mut command = trainer("fit");
    command.flag("--config", config).flag("--data", data).flag("--out", out);
    command
}

struct Toy(TempDir);

impl Toy {
    fn new(config: &str) -> Self {
        let toy = Self(tempfile::tempdir().unwrap());
        toy_coco(&toy.path("data"), "train", 0..20);
        toy_coco(&toy.path("data"), "test", 20..30);
        write(&toy.path("train.toml"), config);
        toy
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn fit(&self, out: &str) -> Command {
        fit(&self.path("train.toml"), &self.path("data"), &self.path(out))
    }

    fn eval(&self, model: &str) -> Command {
        let mut command = trainer("eval");
        command.flag("--model", self.path(model)).flag("--data", self.path("data")).arg("--json");
        command
    }

    fn weights(&self, out: &str) -> Vec<u8> {
        std::fs::read(self.path(out).join("model.safetensors")).unwrap()
    }

    /// Empty until the run has written it.
    fn history(&self, out: &str) -> Vec<Value> {
        let bytes = std::fs::read(self.path(out).join("history.json"));
        bytes.map_or(Vec::new(), |bytes| serde_json::from_slice(&bytes).unwrap())
    }

    fn edit_weights(&self, out: &str, edit: impl FnOnce(&mut HashMap<String, Tensor>)) {
        let file = self.path(out).join("model.safetensors");
        let mut tensors = candle_core::safetensors::load(&file, &Device::Cpu).unwrap();
        edit(&mut tensors);
        candle_core::safetensors::save(&tensors, file).unwrap();
    }
}

#[test]
fn training_learns_and_what_it_writes_is_served_and_reported() {
    let toy = Toy::new(&format!(
        "{SMALL}model.name = '<toy>'\ntraining.steps = 150\ntraining.checkpoint_every = 50"
    ));
    toy.fit("run").succeeds();
    let losses: Vec<f64> =
        toy.history("run").iter().map(|entry| entry["loss"].as_f64().unwrap()).collect();
    assert!(losses.len() == 3 && losses[2] < 0.8 * losses[0], "{losses:?}");
    assert_eq!(match_examples().flag("--model", toy.path("run")).json()["model"], "<toy>");

    let result = toy.eval("run").flag("--report", toy.path("report.html")).json();
    assert_eq!(result["categories"][0]["pairs"], 45);
    let page = std::fs::read_to_string(toy.path("report.html")).unwrap();
    assert_eq!((page.matches("<svg").count(), page.matches("data:image/jpeg").count()), (2, 2));
    assert!(page.contains("&lt;discs&gt;") && !page.contains("<discs>") && !page.contains("<toy>"));
}

#[test]
fn a_resumed_run_ends_with_the_weights_of_an_unbroken_one() {
    let toy = Toy::new(&format!(
        "{SMALL}data.validation_share = 0\ntraining.steps = 200\ntraining.checkpoint_every = 20"
    ));
    toy.fit("whole").env("RAYON_NUM_THREADS", "1").succeeds();
    for (name, entries) in [("KILL", 1), ("INT", 4)] {
        let mut run = toy.fit("broken").arg("--resume").stderr(Stdio::null()).spawn().unwrap();
        wait_until(|| toy.history("broken").len() >= entries);
        signal(&run, name);
        assert!(!run.wait().unwrap().success(), "the run ended before {name}");
    }
    assert!(toy.weights("whole") != toy.weights("broken"));
    toy.fit("broken").arg("--resume").succeeds();
    assert!(toy.weights("whole") == toy.weights("broken"));
    assert_eq!(toy.history("whole"), toy.history("broken"));

    toy.fit("other").flag("--seed", "1").succeeds();
    assert!(toy.weights("whole") != toy.weights("other"));
}

#[test]
fn nothing_is_overwritten_or_resumed_by_accident() {
    let toy = Toy::new(&format!("{SMALL}training.steps = 2"));
    toy.fit("run").succeeds();
    let before = toy.weights("run");
    toy.fit("run").fails_with("already holds a run");
    toy.fit("run").args(["--resume", "--seed", "5"]).fails_with("another config");
    toy.fit("data").arg("--resume").fails_with("is not empty");
    toy_coco(&toy.path("data"), "train", 0..19);
    toy.fit("run").arg("--resume").fails_with("other annotations");
    assert!(toy.weights("run") == before);
}

#[test]
fn eval_scores_the_validation_photos_of_that_run() {
    let toy = Toy::new(&format!("{SMALL}training.steps = 1\ndata.validation_share = 0.15"));
    toy.fit("run").succeeds();
    assert_eq!(toy.eval("run").flag("--split", "validation").json()["categories"][0]["pairs"], 3);
}

/// Whichever half of the photos is excluded, `eval` must score the very pairs that `fit` validated on.
#[test]
fn eval_sets_aside_what_a_run_with_exclusions_did() {
    for excluded in [0..10, 10..20] {
        let names = Vec::from_iter(excluded.map(|id| format!("{id}.png")));
        let toy = Toy::new(&format!(
            "{SMALL}training.steps = 1\ndata.validation_share = 0.4\ndata.exclude = {names:?}"
        ));
        toy.fit("run").succeeds();
        let result = toy.eval("run").flag("--split", "validation").json();
        // Four of the ten photos that remain, and not eight of all twenty.
        assert_eq!(result["categories"][0]["pairs"], 6);
        assert_eq!(result["mean"], toy.history("run")[0]["validation"]);
    }
}

/// With a frozen backbone the photos are read again for calibration, and with a tuned one at every step.
#[test]
fn photos_that_fail_during_a_run_cost_only_their_own_pairs() {
    for tune_layers in [0, 1] {
        let toy = Toy::new(&format!(
            "{SMALL}data.validation_share = 0.4\ntraining.tune_layers = {tune_layers}\ntraining.steps = 30\ntraining.checkpoint_every = 10"
        ));
        let run = toy.fit("run").stderr(Stdio::piped()).spawn().unwrap();
        // The first checkpoint is written once the photos have been checked.
        wait_until(|| toy.path("run/checkpoint.safetensors").exists());
        signal(&run, "STOP");
        for id in 0..4 {
            std::fs::remove_file(toy.path(&format!("data/images/{id}.png"))).unwrap();
            write(&toy.path(&format!("data/images/{}.png", id + 4)), "no longer a photo");
        }
        signal(&run, "CONT");
        let output = run.wait_with_output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        let warnings = log.matches("leaving out a photo").count();
        assert!((1..=8).contains(&warnings), "{log}");
        assert!(toy.history("run")[2]["validation"].is_number());
    }
}

#[test]
fn a_run_resumes_after_the_model_it_started_from_is_gone() {
    let toy = Toy::new(&format!("{SMALL}training.steps = 1"));
    toy.fit("first").succeeds();
    write(
        &toy.path("train.toml"),
        format!("start_from = {:?}\nviews.count = 1\ntraining.steps = 1", toy.path("first")),
    );
    toy.fit("second").succeeds();
    std::fs::remove_dir_all(toy.path("first")).unwrap();
    toy.fit("second").arg("--resume").succeeds();
}

#[test]
fn bad_settings_stop_with_their_cause() {
    for (setting, cause) in [
        ("training.learning_rate = 1e25", "diverged at step"),
        ("training.step = 5", "unknown field `step`"),
        ("pairs.dense = 2", "`pairs.dense` is 2"),
        ("data.exclude = ['cat']", "not a category"),
    ] {
        Toy::new(&format!("{SMALL}{setting}")).fit("run").fails_with(cause);
    }
}

#[test]
fn tuned_backbone_layers_travel_in_the_model_folder() {
    for (model, tuned, frozen) in [
        (
            "model.image_size = 28",
            "encoder.layer.11.mlp.fc1.weight",
            "encoder.layer.10.mlp.fc1.weight",
        ),
        (
            "model.image_size = 32\nmodel.backbone = 'vgg16'",
            "features.24.weight",
            "features.21.weight",
        ),
    ] {
        let toy = Toy::new(&format!(
            "{model}\n[training]\nsteps = 3\nbatch_size = 2\ntune_layers = 1\nbackbone_learning_rate = 0.01"
        ));
        toy.fit("run").succeeds();
        let answer = || match_examples().flag("--model", toy.path("run")).json();
        let with_tuning = answer();
        toy.edit_weights("run", |tensors| {
            let is_saved = |name| tensors.contains_key(&format!("backbone.{name}"));
            assert_eq!([tuned, frozen].map(is_saved), [true, false]);
            tensors.retain(|name, _| name.starts_with("head."));
        });
        assert_ne!(with_tuning, answer());
    }
}

#[test]
fn a_run_can_start_from_a_built_in_model() {
    let toy = Toy::new(
        "start_from = 'edsgm-dinov2'\nviews.count = 1\ntraining.steps = 1\ntraining.learning_rate = 0",
    );
    toy.fit("run").succeeds();
    assert!(
        toy.weights("run")
            == std::fs::read(repository("models/edsgm-dinov2/model.safetensors")).unwrap()
    );
}

/// With nothing to tell points apart by, any score above chance is a leak in the evaluation.
#[test]
fn a_constant_model_scores_at_chance() {
    let toy = Toy::new("");
    toy_coco(&toy.path("data"), "test", 20..60);
    for id in 20..60 {
        write(
            &toy.path(&format!("data/images/{id}.png")),
            encode(&DynamicImage::new_rgb8(96, 96), ImageFormat::Png),
        );
    }
    let built_in = |file| std::fs::read(repository("models/edsgm-vgg16").join(file)).unwrap();
    let mut config: Value = serde_json::from_slice(&built_in("config.json")).unwrap();
    config["image_size"] = 16.into();
    write(&toy.path("constant/config.json"), config.to_string());
    write(&toy.path("constant/model.safetensors"), built_in("model.safetensors"));
    toy.edit_weights("constant", |tensors| {
        tensors.values_mut().for_each(|tensor| *tensor = tensor.zeros_like().unwrap());
    });
    let result = toy.eval("constant").json();
    for figure in ["mean", "raw_mean"] {
        assert!((result[figure].as_f64().unwrap() - 20.0).abs() < 4.0, "{result}");
    }
}
