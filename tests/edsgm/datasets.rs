//! The dataset readers, on the real files where they are present and on small trees in their layouts.

use std::path::Path;

use edsgm::train::dataset::{Crop, Dataset, Split};
use serde_json::{Value, json};

use crate::fixtures::{toy_coco, toy_photo, write};
use crate::harness::{Run, repository, test_data, trainer};

fn counts(dataset: &Dataset) -> [usize; 3] {
    [Split::Train, Split::Validation, Split::Test]
        .map(|split| dataset.objects.iter().filter(|object| object.split == split).count())
}

fn toy_spair(root: &Path) {
    for (list, first, separator) in [("trn", 0, ':'), ("val", 4, ':'), ("test", 8, '_')] {
        for id in first..first + 4 {
            let points = toy_photo(&root.join(format!("JPEGImages/cat/2008_{id}.jpg")), id);
            let mut kps: serde_json::Map<_, _> = points
                .iter()
                .enumerate()
                .map(|(label, point)| (label.to_string(), json!(point)))
                .collect();
            kps.insert("29".to_owned(), Value::Null);
            write(
                &root.join(format!("ImageAnnotation/cat/2008_{id}.json")),
                json!({"bndbox": [1, 2, 95, 94], "kps": kps}).to_string(),
            );
        }
        let lines = [(0, 1), (2, 3), (0, 3)].map(|(a, b)| {
            format!("000001-2008_{}-2008_{}{separator}cat\r\n", first + a, first + b)
        });
        write(&root.join(format!("Layout/large/{list}.txt")), lines.concat() + "\n");
    }
}

/// Ten photos, each with a truncated first object and a good second one, and a person from 2009.
fn toy_voc(root: &Path) {
    let (voc, mut archive) = (root.join("TrainVal/VOCdevkit/VOC2011"), Vec::new());
    for id in 0..10 {
        archive.extend_from_slice(
            [&b"PK test.npy"[..], b"", b"", b"", b"PK train.npy"]
                .get(id as usize)
                .unwrap_or(&&b""[..]),
        );
        let stem = format!("2009_{id}");
        let mut points: Vec<_> = toy_photo(&voc.join(format!("JPEGImages/{stem}.jpg")), id)
            .into_iter()
            .enumerate()
            .collect();
        points.rotate_left(id as usize % 5);
        let objects = [1, 0].map(|flag| {
            format!("<object><truncated>{flag}</truncated><difficult>0</difficult></object>")
        });
        write(
            &voc.join(format!("Annotations/{stem}.xml")),
            format!("<annotation>{}</annotation>", objects.concat()),
        );
        let keypoints: String = points
            .iter()
            .map(|(label, [x, y])| format!(r#"<keypoint name="part{label}" x="{x}" y="{y}"/>"#))
            .collect();
        for name in [
            format!("cat/{stem}_1.xml"),
            format!("cat/{stem}_2.xml"),
            format!("person/{stem}_2.xml"),
        ] {
            let bounds = r#"<visible_bounds height="92" width="94" xmin="1" ymin="2"/>"#;
            write(
                &root.join("annotations").join(&name),
                format!("<annotation>{bounds}<keypoints>{keypoints}</keypoints></annotation>"),
            );
            archive.extend([&[b'U', name.len() as u8], name.as_bytes(), b"q\x08"].concat());
        }
    }
    write(&root.join("voc2011_pairs.npz"), archive);
}

#[test]
fn spair_and_voc_trees_are_read_trained_on_and_scored() {
    type Tree = (fn(&Path), &'static str, [usize; 3], u64);
    let trees: [Tree; 2] =
        [(toy_spair, "spair-71k", [4, 4, 4], 3), (toy_voc, "pascal-voc", [6, 0, 4], 6)];
    for (build, config, splits, pairs) in trees {
        let folder = tempfile::tempdir().unwrap();
        let (data, run, short) = (
            folder.path().join("data"),
            folder.path().join("run"),
            folder.path().join("short.toml"),
        );
        build(&data);
        let dataset = Dataset::read(&data).unwrap();
        assert_eq!((counts(&dataset), dataset.problems.len()), (splits, 0));
        assert_eq!(dataset.objects[0].crop, Crop::Box([1.0, 2.0, 95.0, 94.0].into()));

        // A label must stand for a disc of the same colour on every photo.
        let colours = |object: &edsgm::train::dataset::Object| {
            let photo = image::open(&object.photo).unwrap().into_rgb8();
            Vec::from_iter(object.keypoints.iter().map(|(&label, &[x, y])| {
                (label, photo.get_pixel(x as u32, y as u32).0.map(|level| level > 127))
            }))
        };
        assert!(
            dataset.objects.iter().all(|object| colours(object) == colours(&dataset.objects[0]))
        );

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
fn coco_splits_follow_file_names_and_never_leak() {
    let folder = tempfile::tempdir().unwrap();
    toy_coco(folder.path(), "all", 0..6);
    toy_coco(folder.path(), "Test2024", 4..6);
    let dataset = Dataset::read(folder.path()).unwrap();
    assert_eq!((counts(&dataset), dataset.problems.len()), ([4, 0, 2], 2));
    trainer("inspect")
        .flag("--data", folder.path().join("images"))
        .fails_with("not a known dataset");
}

#[test]
fn the_real_datasets_have_their_documented_splits() {
    for (name, splits, problems) in [
        ("WILLOW-ObjectClass", [100, 0, 204], 1),
        ("PF-dataset-PASCAL", [796, 0, 555], 0),
        ("cub-coco", [240, 0, 233], 0),
    ] {
        let Some(path) = test_data(name) else { return };
        let mut dataset = Dataset::read(&path).unwrap();
        assert_eq!((counts(&dataset), dataset.problems.len()), (splits, problems), "{name}");
        dataset.set_aside(0.2);
        let photos = |split| {
            dataset
                .objects
                .iter()
                .filter(move |object| object.split == split)
                .map(|object| &object.photo)
        };
        assert!(photos(Split::Validation).count() >= splits[0] / 6);
        assert!(photos(Split::Train).all(|photo| {
            !photos(Split::Validation).chain(photos(Split::Test)).any(|other| other == photo)
        }));
    }
}

/// The samples have the full lists but only a few annotations, so the rest show up as problems.
#[test]
fn the_real_spair_and_voc_samples_are_read() {
    let Some(samples) = test_data("format-samples") else { return };
    let spair = Dataset::read(&samples.join("SPair-71k")).unwrap();
    assert_eq!(
        (spair.objects.len() + spair.problems.len(), counts(&spair), spair.listed_pairs.len()),
        (1800, [0, 0, 2], 2)
    );
    let [source, target] = spair.listed_pairs[0].map(|index| &spair.objects[index]);
    assert_eq!(
        (source.shared_labels(target), target.keypoints[&7]),
        (vec![0, 7, 11], [364.0, 171.0])
    );

    // The one sample is truncated, which the protocol leaves out; a copy says that it is not.
    let (voc, copy) = (samples.join("PascalVOC"), tempfile::tempdir().unwrap());
    assert!(Dataset::read(&voc).unwrap().objects.is_empty());
    for name in ["voc2011_pairs.npz", "annotations/aeroplane/2008_000585_1.xml"] {
        write(&copy.path().join(name), std::fs::read(voc.join(name)).unwrap());
    }
    let name = "VOC2011/Annotations/2008_000585.xml";
    write(
        &copy.path().join(name),
        std::fs::read_to_string(voc.join(name)).unwrap().replace("<truncated>1", "<truncated>0"),
    );
    let voc = Dataset::read(copy.path()).unwrap();
    assert_eq!(
        (voc.objects[0].keypoints[&0], voc.objects[0].crop),
        ([173.18, 11.32], Crop::Box([1.0, 5.0, 499.0, 375.0].into()))
    );
    // Every listed file is either read or reported missing.
    assert_eq!(voc.objects.len() + voc.problems.len(), 23198);
}
