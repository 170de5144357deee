//! Inputs that several tests share.

use std::io::Cursor;
use std::path::Path;
use std::sync::LazyLock;

use edsgm::matching::{MatchOptions, Matcher, Pair};
use edsgm::scene::{Limits, Photo, Point, Scene};
use edsgm::store::{DEFAULT_MODEL, Runtime};
use image::{DynamicImage, ImageFormat, Rgb, RgbImage};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::repository;

/// For each of the astronaut's keypoints, the same part among Hopper's.
pub const TRUTH: [usize; 11] = [2, 9, 7, 10, 4, 0, 5, 8, 1, 6, 3];

pub static MATCHER: LazyLock<Matcher> =
    LazyLock::new(|| Matcher::load(DEFAULT_MODEL, &Runtime::default()).unwrap());

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn random_points(seed: u64, count: usize) -> Vec<Point> {
    let mut rng = rng(seed);
    (0..count).map(|_| [(); 2].map(|()| rng.random_range(20.0..490.0))).collect()
}

#[derive(Clone)]
pub struct Example {
    pub bytes: Vec<u8>,
    pub points: Vec<Point>,
}

pub fn examples() -> [Example; 2] {
    ["astronaut", "hopper"].map(|name| {
        let read =
            |extension| std::fs::read(repository(&format!("examples/{name}.{extension}"))).unwrap();
        Example { bytes: read("jpg"), points: serde_json::from_slice(&read("json")).unwrap() }
    })
}

impl Example {
    pub fn with(&self, points: &[Point]) -> Self {
        Self { bytes: self.bytes.clone(), points: points.to_vec() }
    }

    pub fn image(&self) -> DynamicImage {
        image::load_from_memory(&self.bytes).unwrap()
    }

    pub fn scene(&self, side: u32) -> Scene {
        let limits = Limits::default();
        Scene::new(&Photo::open(&self.bytes, &limits).unwrap(), &self.points, None, side, &limits)
            .unwrap()
    }

    pub fn json(&self) -> Value {
        json!({"image": base64(&self.bytes), "keypoints": self.points})
    }
}

pub fn pair(matcher: &Matcher, [source, target]: [&Example; 2], allow_unmatched: bool) -> Pair {
    let side = matcher.info().image_size;
    Pair {
        source: source.scene(side),
        target: target.scene(side),
        options: MatchOptions { allow_unmatched, return_matrix: true },
    }
}

pub fn example_request() -> Value {
    let [source, target] = examples();
    json!({"source": source.json(), "target": target.json()})
}

pub fn targets(answer: &Value) -> Vec<usize> {
    answer["matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["target"].as_u64().unwrap() as usize)
        .collect()
}

pub fn base64(bytes: &[u8]) -> String {
    base64_simd::STANDARD.encode_to_string(bytes)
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
pub fn toy_photo(path: &Path, seed: u64) -> Vec<Point> {
    const COLOURS: [[u8; 3]; 5] =
        [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [255, 255, 255]];
    let mut rng = rng(seed);
    let cells = rand::seq::index::sample(&mut rng, 9, COLOURS.len());
    let points: Vec<Point> = cells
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
