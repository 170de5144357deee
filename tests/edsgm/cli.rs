//! `edsgm match`, and where models come from.

use std::process::Command;

use edsgm::store::SavedModel;
use serde_json::{Value, json};

use crate::fixtures::{TRUTH, example_request, examples, targets, write};
use crate::harness::{Run, Server, edsgm, repository, send};

pub fn match_examples() -> Command {
    let mut command = edsgm("match");
    command.current_dir(repository("examples")).args(["astronaut.jpg", "hopper.jpg"]);
    command.flag("--source-keypoints", "astronaut.json").flag("--target-keypoints", "hopper.json");
    command
}

#[test]
fn match_prints_what_the_server_answers_and_draws_it() {
    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("out.png");
    let printed = match_examples().flag("--draw", &picture).json();
    assert_eq!(printed, send(Server::start(&[]).post().json(&example_request())).1);
    assert_eq!(targets(&printed), TRUTH);
    // Neither photo has any bright green.
    let green = image::open(picture)
        .unwrap()
        .into_rgb8()
        .pixels()
        .filter(|pixel| pixel[1] > 190 && pixel[0] < 120 && pixel[2] < 90)
        .count();
    assert!(green > 2000, "{green} green pixels");
}

#[test]
fn names_reach_the_output_and_the_drawing() {
    let (folder, [astronaut, _]) = (tempfile::tempdir().unwrap(), examples());
    let shapes = astronaut.points.iter().enumerate().map(|(index, point)| json!({"label": format!("Part {index}"), "points": [point], "shape_type": "point"}));
    let mut file = json!({"shapes": Vec::from_iter(shapes), "imageWidth": 512, "imageHeight": 512});
    let [labels, plain, named] =
        ["labels.json", "plain.png", "named.png"].map(|name| folder.path().join(name));
    let run = |file: &Value| {
        write(&labels, file.to_string());
        let mut command = edsgm("match");
        command.current_dir(repository("examples")).args([
            "astronaut.jpg",
            "hopper.jpg",
            "--target-keypoints",
            "hopper.json",
        ]);
        command.flag("--source-keypoints", &labels).flag("--draw", &named);
        command
    };
    let answer = run(&file).json();
    assert_eq!(
        (targets(&answer), &answer["source_names"][3], answer.get("target_names")),
        (TRUTH.to_vec(), &json!("Part 3"), None)
    );
    match_examples().flag("--draw", &plain).succeeds();
    assert_ne!(image::open(&named).unwrap(), image::open(plain).unwrap());
    file["imageWidth"] = json!(1024);
    run(&file).fails_with("labelled as 1024 × 512");
}

#[test]
fn a_list_gives_a_line_for_each_pair_and_goes_on_after_a_bad_one() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["astronaut.jpg", "astronaut.json", "hopper.jpg", "hopper.json"] {
        std::fs::copy(repository("examples").join(name), folder.path().join(name)).unwrap();
    }
    let row = |id, source, target| {
        format!("{id},{source}.jpg,{source}.json,{target}.jpg,{target}.json\n")
    };
    let rows = [
        row("a", "astronaut", "hopper"),
        row("b", "astronaut", "nobody"),
        row("c", "hopper", "hopper"),
    ];
    write(
        &folder.path().join("pairs.csv"),
        "id,source_image,source_keypoints,target_image,target_keypoints\n".to_owned()
            + &rows.concat(),
    );
    let output = edsgm("match").flag("--pairs", folder.path().join("pairs.csv")).output().unwrap();
    let lines = Vec::from_iter(
        str::from_utf8(&output.stdout)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        (output.status.code(), lines.len(), targets(&lines[0]), targets(&lines[2])),
        (Some(1), 3, TRUTH.to_vec(), Vec::from_iter(0..11))
    );
    assert!(
        lines[1]["id"] == "b"
            && lines[1]["error"]["message"].as_str().unwrap().contains("nobody.jpg"),
        "{}",
        lines[1]
    );
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_avx2_path_gives_the_same_matches() {
    let output = match_examples().env("EDSGM_CPU", "avx2").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("kernel=Avx2"));
    assert_eq!(targets(&serde_json::from_slice(&output.stdout).unwrap()), TRUTH);
}

#[test]
fn a_missing_or_wrong_backbone_is_named() {
    let folder = tempfile::tempdir().unwrap();
    match_examples()
        .env("HF_HOME", folder.path())
        .env_remove("HF_HUB_CACHE")
        .env("HF_HUB_OFFLINE", "1")
        .fails_with("HF_HUB_OFFLINE is set");
    match_examples()
        .flag("--backbone-file", repository("models/edsgm-dinov2/model.safetensors"))
        .fails_with("SHA-256");
    match_examples().flag("--backbone-file", "hopper.jpg").fails_with("SHA-256");
}

#[test]
fn a_damaged_or_newer_model_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (saved, config) =
        (SavedModel::open("edsgm-dinov2").unwrap(), folder.path().join("config.json"));
    let load_after = |damage: &dyn Fn(), cause| {
        saved.save(folder.path()).unwrap();
        damage();
        match_examples().flag("--model", folder.path()).fails_with(cause);
    };
    let edit =
        |from, to| write(&config, std::fs::read_to_string(&config).unwrap().replace(from, to));
    load_after(&|| edit("\"format_version\": 1", "\"format_version\": 99"), "upgrade edsgm");
    load_after(&|| edit("\"width\": 128", "\"width\": 64"), "do not fit config.json");
    load_after(&|| edit("\"cross\": true", "\"cross\": false"), "do not fit config.json");
    load_after(&|| write(&folder.path().join("model.safetensors"), "cut off"), "model.safetensors");
}

/// These files were written by the first release, and are never written again.
#[test]
fn a_format_1_folder_and_checkpoint_still_open() {
    let folder = tempfile::tempdir().unwrap();
    let (data, run) = (folder.path().join("data"), folder.path().join("run"));
    let answer = match_examples().flag("--model", repository("tests/format-1")).json();
    assert_eq!((answer["model"].as_str(), targets(&answer)), (Some("format-1"), TRUTH.to_vec()));

    crate::fixtures::toy_coco(&data, "train", 0..12);
    write(
        &run.join("checkpoint.safetensors"),
        std::fs::read(repository("tests/format-1/checkpoint.safetensors")).unwrap(),
    );
    crate::training::fit(&repository("tests/format-1/train.toml"), &data, &run)
        .arg("--resume")
        .succeeds();
    assert_eq!(match_examples().flag("--model", &run).json()["model"], "format-1");
}
