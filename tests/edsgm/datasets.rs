//! The trainer, on small datasets in each layout.

use std::path::Path;

use serde_json::json;

use crate::data::{toy_coco, toy_spair, toy_voc, write};
use crate::harness::{Run, repository, trainer};

#[test]
fn spair_and_voc_trees_are_trained_on_and_scored() {
    type Tree = (fn(&Path), &'static str, u64);
    let trees: [Tree; 2] = [(toy_spair, "spair-71k", 3), (toy_voc, "pascal-voc", 6)];
    for (build, config, pairs) in trees {
        let folder = tempfile::tempdir().unwrap();
        let (data, run, short) = (
            folder.path().join("data"),
            folder.path().join("run"),
            folder.path().join("short.toml"),
        );
        build(&data);

        // The shipped config, cut down to a few steps on small crops.
        let mut settings: toml::Table =
            std::fs::read_to_string(repository(&format!("configs/{config}.toml")))
                .unwrap()
                .parse()
                .unwrap();
        for (table, key, value) in [
            ("model", "image_size", 112),
            ("views", "count", 2),
            ("training", "steps", 3),
            ("training", "batch_size", 2),
        ] {
            settings[table].as_table_mut().unwrap().insert(key.to_owned(), value.into());
        }
        write(&short, settings.to_string());
        crate::training::fit(&short, &data, &run).succeeds();
        let result =
            trainer("eval").flag("--model", &run).flag("--data", &data).arg("--json").json();
        assert_eq!(result["categories"][0]["pairs"], pairs);
    }
}

#[test]
fn a_cvat_export_is_read_and_its_problems_are_listed() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let mut file = toy_coco(root, "unused", 0..7);
    std::fs::remove_file(root.join("unused.json")).unwrap();
    std::fs::rename(root.join("images"), root.join("default")).unwrap();
    std::fs::create_dir(root.join("images")).unwrap();
    std::fs::rename(root.join("default"), root.join("images/default")).unwrap();
    write(&root.join("images/default/0.png"), "not a photo");
    (file["images"][6]["width"], file["images"][6]["height"]) = (json!(48), json!(48));
    file["annotations"][1]["keypoints"] = json!([1, 2, 2]);
    file["annotations"][2]["keypoints"][0] = json!(500);
    file["annotations"][3]["keypoints"][2] = json!(0);
    write(&root.join("annotations/person_keypoints_default.json"), format!("\u{feff}{file}"));

    let sheet = root.join("sheet.png");
    let text = trainer("inspect").flag("--data", root).flag("--sheet", &sheet).succeeds();
    for wanted in [
        "COCO: 3 objects",
        "4.7",
        "labelled as 48 × 48",
        "0.png: this is not an image",
        "annotations[1]: `keypoints` has 3 numbers",
        "lies outside the 96 × 96 photo",
    ] {
        assert!(text.contains(wanted), "{wanted:?} is not in {text}");
    }
    assert_eq!(image::image_dimensions(sheet).unwrap(), (3 * 188 - 8, 180));
}

#[test]
fn a_folder_of_photos_is_not_a_dataset() {
    let folder = tempfile::tempdir().unwrap();
    toy_coco(folder.path(), "all", 0..6);
    trainer("inspect")
        .flag("--data", folder.path().join("images"))
        .fails_with("not a known dataset");
}
