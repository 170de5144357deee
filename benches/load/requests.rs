//! Requests as ready-made bytes, so that sending them takes little from the server's cores.

use std::io::Cursor;

use anyhow::Result;
use edsgm::scene::Point;
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageFormat, Rgb, RgbImage, imageops};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::connection::Request;

fn post_json(path: &str, body: &Value) -> Request {
    Request::post(path, "application/json", body.to_string().as_bytes())
}

#[derive(Clone)]
struct LabelledPhoto {
    photo: Vec<u8>,
    points: Vec<Point>,
}

impl LabelledPhoto {
    /// A random crop of an example photo.
    fn new(rng: &mut ChaCha8Rng, width: u32, format: ImageFormat, points: usize) -> Result<Self> {
        let photo =
            image::open(["examples/astronaut.jpg", "examples/hopper.jpg"][rng.random_range(0..2)])?;
        let crop = photo.crop_imm(rng.random_range(0..100), rng.random_range(0..200), 400, 300);
        Self::of(&crop.resize_exact(width, width * 3 / 4, imageops::Triangle), format, points, rng)
    }

    fn of(
        image: &DynamicImage,
        format: ImageFormat,
        points: usize,
        rng: &mut ChaCha8Rng,
    ) -> Result<Self> {
        let mut photo = Cursor::new(Vec::new());
        match format {
            ImageFormat::Jpeg => {
                image.write_with_encoder(JpegEncoder::new_with_quality(&mut photo, 85))
            }
            _ => image.write_to(&mut photo, format),
        }?;
        let point =
            |_| [image.width(), image.height()].map(|side| rng.random_range(2.0..side as f32));
        Ok(Self { photo: photo.into_inner(), points: (0..points).map(point).collect() })
    }

    fn json(&self) -> Value {
        json!({"image": base64_simd::STANDARD.encode_to_string(&self.photo), "keypoints": self.points})
    }
}

fn form(sides: [&LabelledPhoto; 2]) -> Request {
    let mut body = Vec::new();
    for (name, side) in ["source", "target"].into_iter().zip(sides) {
        for (field, value) in
            [("image", &side.photo), ("keypoints", &json!(side.points).to_string().into_bytes())]
        {
            body.extend(format!("--edsgm-load\r\nContent-Disposition: form-data; name=\"{name}_{field}\"\r\n\r\n").bytes());
            body.extend_from_slice(value);
            body.extend(b"\r\n");
        }
    }
    body.extend(b"--edsgm-load--\r\n");
    Request::post("/match", "multipart/form-data; boundary=edsgm-load", &body)
}

/// Two 500 px JPEGs with 10 points each.
pub fn ordinary(count: usize) -> Result<Vec<Request>> {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut side = || LabelledPhoto::new(rng, 500, ImageFormat::Jpeg, 10).map(|side| side.json());
    (0..count)
        .map(|_| Ok(post_json("/match", &json!({"source": side()?, "target": side()?}))))
        .collect()
}

/// Each request, and whether it is a good one.
pub fn mixed(count: usize) -> Result<Vec<(Request, bool)>> {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let request = |index: usize| {
        let format = [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Bmp]
            .get(index % 13)
            .copied()
            .unwrap_or(ImageFormat::Jpeg);
        let width = if index % 97 == 5 { 3000 } else { rng.random_range(100..700) };
        let points = if index % 41 == 1 { 300 } else { rng.random_range(1..30) };
        let a = LabelledPhoto::new(rng, width, format, points)?;
        let b = LabelledPhoto::new(rng, 500, ImageFormat::Jpeg, points + index % 3)?;
        let with = |target: LabelledPhoto| {
            post_json(
                "/match",
                &json!({"source": a.json(), "target": target.json(), "allow_unmatched": index.is_multiple_of(3)}),
            )
        };
        let request = match index % 50 {
            0 => with(LabelledPhoto { photo: b.photo[..b.photo.len() / 2].to_vec(), ..b }),
            10 => with(LabelledPhoto { photo: b"no photo".to_vec(), ..b }),
            20 => with(LabelledPhoto { points: vec![[9.0, 9.0]; 3000], ..b }),
            30 => with(LabelledPhoto { points: vec![[-900.0, 9.0]], ..b }),
            40 => {
                Request::post("/match", "application/json", &a.json().to_string().as_bytes()[..100])
            }
            3 => post_json(
                "/transfer",
                &json!({"source": a.json(), "target": {"image": b.json()["image"]}}),
            ),
            7 => post_json("/match/set", &json!({"images": [a.json(), b.json(), a.json()]})),
            other if other % 2 == 0 => form([&a, &b]),
            _ => with(b),
        };
        Ok((request, !index.is_multiple_of(10)))
    };
    (0..count).map(request).collect()
}

/// Grainy JPEGs that fill the body, and plain PNGs with alpha, which are small files and huge photos.
pub fn largest() -> Result<Vec<Request>> {
    let rng = &mut ChaCha8Rng::seed_from_u64(2);
    let grainy = RgbImage::from_fn(12_000, 10_000, |x, y| {
        Rgb([(x / 60) as u8, (y / 50) as u8, 90].map(|level| level + rng.random_range(0..19)))
    });
    let sides =
        [LabelledPhoto::of(&grainy.into(), ImageFormat::Jpeg, 10, rng)?, plain_and_huge(rng)?];
    let requests = sides.map(|side| form([&side, &side]));
    println!("bodies of {:?} MiB", requests.each_ref().map(|request| request.0.len() >> 20));
    Ok(requests.into())
}

fn plain_and_huge(rng: &mut ChaCha8Rng) -> Result<LabelledPhoto> {
    LabelledPhoto::of(&DynamicImage::new_rgba8(12_000, 10_000), ImageFormat::Png, 10, rng)
}

/// A request whose body is `length` spaces.
pub fn padded(length: usize) -> Request {
    Request::post("/match", "application/json", &vec![b' '; length])
}

/// The legal requests that take longest, in each stage of the work, with their names.
pub fn worst() -> Result<Vec<(&'static str, Request)>> {
    let rng = &mut ChaCha8Rng::seed_from_u64(3);
    let huge = plain_and_huge(rng)?;
    let mut photos = |counts: &[usize]| -> Result<Vec<Value>> {
        let photo = |&count| Ok(LabelledPhoto::new(rng, 500, ImageFormat::Jpeg, count)?.json());
        counts.iter().map(photo).collect()
    };
    let set = |images: Vec<Value>| post_json("/match/set", &json!({"images": images}));
    let pair = photos(&[2048; 2])?;
    let pair = json!({"source": pair[0], "target": pair[1], "return_matrix": true});
    Ok(vec![
        (
            "a set of 4 × 2,040 and 21 × 1 points",
            set(photos(&[&[2040; 4][..], &[1; 21]].concat())?),
        ),
        ("a set of 25 × 327 points", set(photos(&[327; 25])?)),
        ("a set of 4 × 2,048 points", set(photos(&[2048; 4])?)),
        ("a set of 256 × 32 points", set(photos(&[32; 256])?)),
        ("a pair of 2,048 points, with its matrix", post_json("/match", &pair)),
        ("a set of 16 PNGs of 120 megapixels", set(vec![huge.json(); 16])),
    ])
}
