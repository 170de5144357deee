//! A short, seeded stand-in for the fuzzer, which damages the fuzzer's own seeds.

use std::path::Path;

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Project;
use crate::annotations::{LabelFile, to_coco};

const TARGETS: [&str; 11] = [
    "coco",
    "deeplabcut",
    "dlib",
    "label_studio",
    "labelme",
    "list",
    "pts",
    "table",
    "tps",
    "yaml",
    "yolo",
];
const INSERTIONS: [&str; 16] = [
    ",",
    "\n",
    "\"",
    " ",
    "-",
    "#",
    "x",
    "y",
    "é",
    "0",
    "1e39",
    "99999999999",
    "NaN",
    "null",
    "[]",
    "=",
];

#[test]
fn damaged_files_give_labels_that_can_be_written_or_an_error() {
    let project = Project::new();
    project.photo("a.png");
    project.file("a.txt", "0 0.5 0.5 0.4 0.4 0.1 0.2 2 0 0 0");
    project.file(
        "labeled-data/v/CollectedData_s.csv",
        "scorer,s,s\nbodyparts,p,p\ncoords,x,y\na.png,1,2",
    );
    let rounds = std::env::var("EDSGM_MUTATIONS").map_or(100, |count| count.parse().unwrap());
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for target in TARGETS {
        let path = project.path(match target {
            "yaml" => "a.yaml",
            "deeplabcut" => "video.csv",
            _ => "a.labels",
        });
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
        for seed in seeds.read_dir().unwrap() {
            let seed = std::fs::read(seed.unwrap().path()).unwrap();
            let labels = LabelFile::parse(&seed, &path).unwrap().annotations();
            assert!(
                labels.photos.iter().any(|photo| !photo.objects.is_empty()),
                "{target}: {labels:?}"
            );
            for _ in 0..rounds {
                let mut bytes = seed.clone();
                for _ in 0..rng.random_range(1..4) {
                    let start = rng.random_range(0..=bytes.len());
                    let end = (start + rng.random_range(0..4)).min(bytes.len());
                    let inserted =
                        if rng.random() { INSERTIONS.choose(&mut rng).unwrap() } else { "" };
                    bytes.splice(start..end, inserted.bytes());
                }
                let Ok(file) = LabelFile::parse(&bytes, &path) else { continue };
                file.annotations_of(project.path("a.png")).ok();
                if let Err(error) = to_coco(&file.annotations(), project.0.path()) {
                    let text = String::from_utf8_lossy(&bytes);
                    assert!(error.to_string().contains("name no photo"), "{text}: {error}");
                }
            }
        }
    }
}
