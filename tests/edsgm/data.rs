//! Datasets for tests: small ones that are made here, and the real ones. The unit tests include this
//! file too, so it uses nothing from the crate or from the other tests.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::{DynamicImage, ImageFormat, Rgb, RgbImage};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// A dataset under `EDSGM_TEST_DATA`. Without that, the caller's test is skipped, and says so.
pub fn test_data(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("EDSGM_TEST_DATA");
    if folder.is_none() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Not `eprintln!`, whose output a passing test hides.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("SKIPPED {test}: set EDSGM_TEST_DATA\n").as_bytes(),
        )
        .unwrap();
    }
    Some(Path::new(&folder?).join(name))
}

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn encode(image: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, contents).unwrap();
}

/// Writes a 96 × 96 photo of five coloured discs in random places, and gives their centres.
pub fn toy_photo(path: &Path, seed: u64) -> Vec<[f32; 2]> {
    const COLOURS: [[u8; 3]; 5] =
        [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [255, 255, 255]];
    let mut rng = rng(seed);
    let cells = rand::seq::index::sample(&mut rng, 9, COLOURS.len());
    let points: Vec<[f32; 2]> = cells
        .iter()
        .map(|cell| [cell % 3, cell / 3].map(|step| (step * 30 + rng.random_range(14..22)) as f32))
        .collect();
    let image = RgbImage::from_fn(96, 96, |x, y| {
        let disc = points.iter().position(|[u, v]| (u - x as f32).hypot(v - y as f32) < 11.0);
        Rgb(disc.map_or([40; 3], |label| COLOURS[label]))
    });
    write(path, encode(&image.into(), ImageFormat::from_path(path).unwrap()));
    points
}

/// Writes toy photos and a COCO file `<name>.json` for them into `folder`, and gives its contents.
pub fn toy_coco(folder: &Path, name: &str, seeds: std::ops::Range<u64>) -> Value {
    let (mut images, mut annotations) = (Vec::new(), Vec::new());
    for id in seeds {
        let keypoints: Vec<f32> = toy_photo(&folder.join(format!("images/{id}.png")), id)
            .iter()
            .flat_map(|&[x, y]| [x, y, 2.0])
            .collect();
        images.push(json!({"id": id, "file_name": format!("{id}.png")}));
        annotations.push(json!({"image_id": id, "category_id": 1, "keypoints": keypoints, "bbox": [0, 0, 96, 96]}));
    }
    let categories = json!([{"id": 1, "name": "<discs>", "keypoints": ["red", "green", "blue", "yellow", "white"]}]);
    let file = json!({"images": images, "annotations": annotations, "categories": categories});
    write(&folder.join(format!("{name}.json")), file.to_string());
    file
}

/// Twelve photos in SPair-71k's layout, with four photos and three pairs in each split.
pub fn toy_spair(root: &Path) {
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
pub fn toy_voc(root: &Path) {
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
