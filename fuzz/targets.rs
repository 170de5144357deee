//! The fuzz targets: each parser that is ours must refuse or accept any bytes, and never panic.
//! `fuzz/run` builds this, and `EDSGM_FUZZ_TARGET` picks one.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use edsgm::annotations::{LabelFile, to_coco};
use edsgm::internals::{accepts_dataset, accepts_pair_list, accepts_request};
use edsgm::scene::{Limits, Photo};

/// Each dataset's folder, a file in it, and the seed that is that file until the input takes its place.
const DATASET_FILES: [(&str, &str, &str); 9] = [
    ("coco", "labels.json", "0"),
    ("spair", "Layout/large/trn.txt", "1"),
    ("spair", "ImageAnnotation/cat/a.json", "2"),
    ("voc", "voc2011_pairs.npz", "3"),
    ("voc", "VOC2011/Annotations/a.xml", "4"),
    ("voc", "annotations/cat/a_1.xml", "5"),
    ("pf", "Annotations/cat/a.mat", "6"),
    ("willow", "cat/a.mat", "7"),
    ("spair", "Layout/large/test.txt", "1"),
];

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("EDSGM_FUZZ_TARGET").unwrap());
static DATASETS: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    for (dataset, file, seed) in DATASET_FILES {
        let path = folder.path().join(dataset).join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(
            path,
            &std::fs::read(Path::new("fuzz/seeds/dataset").join(seed)).unwrap()[1..],
        )
        .unwrap();
    }
    for file in ["willow/cat/a.png", "spair/Layout/large/val.txt"] {
        std::fs::write(folder.path().join(file), "").unwrap();
    }
    folder
});

/// A photo, and the files that a YOLO dataset or a DeepLabCut project leads to.
static PROJECT: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    for (seed, name) in [
        ("photo/png", "a.png"),
        ("yolo/labels", "a.txt"),
        ("deeplabcut/labels", "CollectedData_s.csv"),
    ] {
        std::fs::copy(Path::new("fuzz/seeds").join(seed), folder.path().join(name)).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = || String::from_utf8_lossy(bytes);
    let _accepted = match TARGET.as_str() {
        "json" => accepts_request("application/json", bytes),
        "form" => accepts_request("multipart/form-data; boundary=b", bytes),
        "grpc" => accepts_request("application/grpc", bytes),
        // The format is recognised from the bytes, so each of these targets differs only in its seeds.
        "coco" | "deeplabcut" | "dlib" | "label_studio" | "labelme" | "list" | "pts" | "table"
        | "tps" | "yolo" => labels(bytes, "a.labels"),
        // A dataset's paths could lead to a search of the whole disk.
        "yaml" => {
            !text().contains(['/', '\\']) && !text().contains("..") && labels(bytes, "a.yaml")
        }
        "pairs" => accepts_pair_list(&text()),
        "photo" => Photo::open(bytes, &Limits { max_megapixels: 1, ..Limits::default() })
            .and_then(|photo| photo.crop(photo.bounds(), [4, 4]))
            .is_ok(),
        "dataset" => dataset(bytes),
        other => panic!("there is no target {other:?}"),
    };
});

/// Parses the bytes as a label file beside a photo, and uses the result in each way.
fn labels(bytes: &[u8], name: &str) -> bool {
    let folder = PROJECT.path();
    let Ok(file) = LabelFile::parse(bytes, folder.join(name)) else { return false };
    file.annotations_of(folder.join("a.png")).is_ok() & to_coco(&file.annotations(), folder).is_ok()
}

/// The first byte picks the file that the rest replaces.
fn dataset(bytes: &[u8]) -> bool {
    let Some((choice, contents)) = bytes.split_first() else { return false };
    let (dataset, file, _) = DATASET_FILES[usize::from(*choice) % DATASET_FILES.len()];
    let folder = DATASETS.path().join(dataset);
    let path = folder.join(file);
    let before = std::fs::read(&path).unwrap();
    std::fs::write(&path, contents).unwrap();
    let accepted = accepts_dataset(&folder);
    std::fs::write(path, before).unwrap();
    accepted
}
