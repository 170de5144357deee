//! The example pair, for the playground and for checking a device.

use super::{Limits, Photo, Point, Rect, Scene};
use crate::{Error, Result};

pub struct Example {
    pub name: &'static str,
    /// A JPEG file.
    pub photo: &'static [u8],
    /// As JSON.
    pub keypoints: &'static str,
}

macro_rules! example {
    ($name:literal) => {
        Example {
            name: $name,
            photo: include_bytes!(concat!("../../examples/", $name, ".jpg")),
            keypoints: include_str!(concat!("../../examples/", $name, ".json")),
        }
    };
}

pub static EXAMPLES: [Example; 2] = [example!("astronaut"), example!("hopper")];

impl Example {
    /// With a `count`, the scene has that many evenly spread keypoints in place of the example's own.
    pub fn scene(&self, side: u32, count: Option<usize>) -> Result<Scene> {
        let limits = Limits { max_keypoints: usize::MAX, ..Limits::default() };
        let photo = Photo::open(self.photo, &limits)?;
        let points = match count {
            Some(count) => spread_over(photo.bounds(), count),
            None => serde_json::from_str(self.keypoints)
                .map_err(|error| Error::Labels(error.to_string()))?,
        };
        Scene::new(&photo, &points, None, side, &limits)
    }
}

/// The R2 low-discrepancy sequence, which covers the area evenly for any count.
fn spread_over(area: Rect, count: usize) -> Vec<Point> {
    (1..=count)
        .map(|index| {
            area.absolute([0.754_877_7, 0.569_840_3].map(|step| (step * index as f32).fract()))
        })
        .collect()
}
