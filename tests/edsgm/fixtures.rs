//! Inputs that several tests share.

use std::sync::LazyLock;

use edsgm::matching::{MatchOptions, Matcher, Pair};
use edsgm::scene::{Limits, Photo, Point, Scene};
use edsgm::store::{DEFAULT_MODEL, Runtime};
use image::DynamicImage;
use rand::RngExt;
use serde_json::{Value, json};

pub use crate::data::{encode, rng, toy_coco, toy_photo, write};
use crate::harness::repository;

/// For each of the astronaut's keypoints, the same part among Hopper's.
pub const TRUTH: [usize; 11] = [2, 9, 7, 10, 4, 0, 5, 8, 1, 6, 3];

pub static MATCHER: LazyLock<Matcher> =
    LazyLock::new(|| Matcher::load(DEFAULT_MODEL, &Runtime::default()).unwrap());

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
