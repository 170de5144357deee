//! `edsgm convert`, and label formats in the other commands.

use std::path::Path;

use edsgm::annotations::{self, Format};
use serde_json::json;

use crate::fixtures::{TRUTH, examples, targets, toy_coco, write};
use crate::harness::{Run, edsgm, repository, test_data, trainer};

/// Writes the two example photos and one long table of their keypoints.
fn example_project(folder: &Path) {
    let mut table = "image,name,x,y\n".to_owned();
    for (name, example) in ["astronaut.jpg", "hopper.jpg"].into_iter().zip(examples()) {
        write(&folder.join("photos").join(name), &example.bytes);
        for (index, [x, y]) in example.points.iter().enumerate() {
            table += &format!("photos/{name},part {index},{x},{y}\n");
        }
    }
    write(&folder.join("labels.csv"), table);
}

#[test]
fn every_written_format_serves_match_and_the_trainer() {
    let folder = tempfile::tempdir().unwrap();
    example_project(folder.path());
    let mut pairs =
        "source_image,source_keypoints,target_image,target_keypoints,source_url\n".to_owned();
    for format in Format::WRITABLE.map(Format::name) {
        edsgm("convert")
            .current_dir(&folder)
            .args(["labels.csv", format, "--format", format])
            .succeeds();
        let summary = trainer("inspect").flag("--data", folder.path().join(format)).succeeds();
        assert!(summary.contains(": 2 objects") && summary.contains("left out): 0"), "{summary}");
        pairs += &format!("photos/astronaut.jpg,{format},photos/hopper.jpg,{format},here\n");
    }
    write(&folder.path().join("pairs.csv"), pairs);
    let lines = edsgm("match").flag("--pairs", folder.path().join("pairs.csv")).succeeds();
    let matches = lines.lines().map(|line| targets(&serde_json::from_str(line).unwrap()));
    assert_eq!(Vec::from_iter(matches), [TRUTH; Format::WRITABLE.len()]);
}

#[test]
fn convert_says_what_is_lost_and_replaces_nothing_unasked() {
    let folder = tempfile::tempdir().unwrap();
    example_project(folder.path());
    let convert = |out: &str| {
        let mut command = edsgm("convert");
        command.current_dir(&folder).args(["labels.csv", out]);
        command
    };
    let log = String::from_utf8(convert("out.tps").output().unwrap().stderr).unwrap();
    assert!(log.contains("TPS cannot hold keypoint names") && log.contains("2 objects"), "{log}");
    convert("out.tps").fails_with("--force");
    convert("out.tps").arg("--force").succeeds();
    convert("./labels.csv").arg("--force").fails_with("would be overwritten");
    convert("out.bin").fails_with("--format");

    let corrected = folder.path().join("train/labels/hopper.txt");
    write(&corrected, "corrected");
    convert("data.yaml").fails_with("hopper.txt exists");
    assert_eq!(std::fs::read_to_string(corrected).unwrap(), "corrected");
    assert!(!folder.path().join("data.yaml").exists());
}

#[test]
fn match_set_names_every_photo_at_fault_and_goes_on_without_them() {
    let folder = tempfile::tempdir().unwrap();
    example_project(folder.path());
    let run = || {
        let mut command = edsgm("match-set");
        command.current_dir(&folder).args(["photos", "--keypoints", "labels.csv"]);
        command
    };
    assert_eq!(run().json()["names"][1][3], "part 3");
    let table = std::fs::read_to_string(folder.path().join("labels.csv")).unwrap();
    let tracks = run().json()["tracks"].clone();
    write(&folder.path().join("photos/cut.jpg"), "not a photo");
    run().fails_with("1 of the 3 photos cannot be used");
    let answer: serde_json::Value =
        serde_json::from_slice(&run().output().unwrap().stdout).unwrap();
    assert_eq!(answer["tracks"], tracks);
    assert_eq!(answer["images"], json!(["photos/astronaut.jpg", "photos/hopper.jpg"]));
    assert_eq!(answer["skipped"][0]["file"], "photos/cut.jpg");

    write(&folder.path().join("labels.csv"), table + "photos/hopper.jpg,far,9000,1\n");
    run().fails_with("2 of the 3 photos cannot be used:\n  photos/cut.jpg");
    run().fails_with("\n  photos/hopper.jpg: labels.csv (keypoints[11])");
}

#[test]
fn a_missing_photo_is_named_where_it_should_be_and_a_refusal_names_the_label_file() {
    let folder = tempfile::tempdir().unwrap();
    example_project(folder.path());
    write(
        &folder.path().join("labeled-data/v/CollectedData_me.csv"),
        "scorer,,,me,me\nbodyparts,,,nose,nose\ncoords,,,x,y\nlabeled-data,v,gone.png,1,2\n",
    );
    let output = edsgm("convert").current_dir(&folder).args([".", "out.csv"]).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("1 photos were not found"));
    let table = std::fs::read_to_string(folder.path().join("out.csv")).unwrap();
    assert_eq!(table, "image,name,x,y\nlabeled-data/v/gone.png,nose,1,2\n");

    edsgm("transfer")
        .current_dir(&folder)
        .args(["photos/hopper.jpg", "photos", "--source-keypoints", "out.csv"])
        .fails_with("from out.csv for photos/hopper.jpg: none of its images");
}

#[test]
fn a_files_split_is_the_same_from_inside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    toy_coco(&folder.path().join("test"), "labels", 0..2);
    let inspect = |working_folder: &Path, data: &str| {
        trainer("inspect").current_dir(working_folder).flag("--data", data).succeeds()
    };
    let from_outside = inspect(folder.path(), "test/labels.json");
    let counts = from_outside.lines().find_map(|line| line.strip_prefix("<discs>")).unwrap();
    // The columns are train, validation and test.
    assert_eq!(Vec::from_iter(counts.split_whitespace().take(3)), ["0", "0", "2"]);
    assert_eq!(inspect(&folder.path().join("test"), "labels.json"), from_outside);
    assert_eq!(inspect(&folder.path().join("test/images"), ".."), from_outside);
}

/// This file was written by the first release's `transfer`, and is never written again.
#[test]
fn labels_from_the_first_release_open_whole() {
    let file = repository("tests/format-1/labels.json");
    let labels = annotations::read(&file).unwrap();
    assert_eq!(labels.problems, []);
    let mut old: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let new = annotations::to_coco(&labels, repository("tests/format-1")).unwrap();
    // These two are now as CVAT writes them.
    old["categories"][0]["supercategory"] = json!("");
    for annotation in old["annotations"].as_array_mut().unwrap() {
        annotation["segmentation"] = json!([]);
    }
    let mut new: serde_json::Value = serde_json::from_str(&new).unwrap();
    // An area is computed again from its box, which was rounded.
    for file in [&mut old, &mut new] {
        for annotation in file["annotations"].as_array_mut().unwrap() {
            annotation["area"] = json!((annotation["area"].as_f64().unwrap() / 10.0).round());
        }
    }
    assert_eq!(new, old);
}

/// Most samples have all of a project's labels but only a few of its photos.
#[test]
fn the_real_samples_give_their_first_keypoint() {
    let Some(samples) = test_data("format-samples") else { return };
    for (name, objects, keypoints, photo, first) in [
        ("DeepLabCut/openfield", 116, 4, "img0000.png", [21.521, 265.428]),
        ("DeepLabCut/lightning-pose", 90, 17, "img01.png", [77.25, 36.25]),
        ("DeepLabCut/lips", 7, 8, "img018.png", [95.834, 107.790]),
        ("DeepLabCut/several-animals", 7, 3, "img000.png", [0.0, 1.0]),
        ("YOLO/hands", 2, 21, "IMG_00000002.jpg", [90.863, 192.044]),
        (
            "YOLO/football",
            2,
            32,
            "08fd33_0_10_png.rf.c3d242ed40168513c4581a0c9e118936.jpg",
            [1.486, 140.206],
        ),
        ("TPS/tps-example.tps", 2, 12, "63001.jpg", [290.0, 372.0]),
        ("TPS/csv-example.csv", 2, 12, "63001.jpg", [290.0, 372.0]),
        ("dlib", 43, 68, "2007_007763.jpg", [201.0, 107.0]),
        ("pts", 2, 68, "000006.jpg", [742.224, 196.764]),
        ("ImageJ", 2, 71, "Rat-Kidney_HE.jpg", [63.0, 309.0]),
        (
            "Roboflow",
            477,
            18,
            "zu-9-9-_png.rf.14937f74743a2ccd91b360f0e187ac29.jpg",
            [725.185, 389.444],
        ),
    ] {
        let labels = annotations::read(samples.join(name)).unwrap();
        let count: usize = labels.photos.iter().map(|photo| photo.objects.len()).sum();
        let found = labels.photos.iter().find(|it| it.path.ends_with(photo) && it.path.is_file());
        let object = &found.expect(name).objects[0];
        assert_eq!((count, object.keypoints.len()), (objects, keypoints), "{name}");
        let point = object.keypoints[0].unwrap().position;
        assert!(edsgm::scene::distance(point, first) < 0.01, "{name}: {point:?}");
    }
}
