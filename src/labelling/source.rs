//! A labelled photo to learn from.

use std::path::PathBuf;

use glam::Vec2;

use crate::scene::{Limits, Overview, Photo, Point, Rect, checked_crop};
use crate::{Error, Fault, Part, Result};

/// One labelled object on a photo, which has passed the checks. A template is learned from these.
#[derive(Clone)]
pub struct Source {
    photo: StoredPhoto,
    pub(super) labels: Labels,
}

#[derive(Clone)]
enum StoredPhoto {
    File(PathBuf, Limits),
    Memory(Photo<'static>),
    Overview(Overview),
}

/// All of a source but its pixels.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Labels {
    /// The hash of the photo's contents.
    pub digest: [u8; 32],
    /// The photo's `[x0, y0, x1, y1]`.
    pub bounds: [f32; 4],
    /// The object's box or, failing that, one around its keypoints.
    pub crop: [f32; 4],
    pub keypoints: Vec<Option<Vec2>>,
}

impl Source {
    /// The longest side of the detail that [`Self::decoded`] keeps.
    #[cfg(feature = "cli")]
    pub(crate) const DETAIL_SIDE: u32 = 1536;

    /// `keypoints` has an entry for each keypoint of the category, which is `None` where that one is
    /// hidden or absent. `bbox` is used only if there are too few keypoints to show the object's size.
    pub fn new(
        photo: Photo<'static>,
        keypoints: &[Option<Point>],
        bbox: Option<Rect>,
        limits: &Limits,
    ) -> Result<Self> {
        let labels = Labels {
            crop: Self::checked_crop(&photo, keypoints, bbox, limits)?.corners(),
            digest: photo.digest(),
            bounds: photo.bounds().corners(),
            keypoints: keypoints.iter().map(|point| point.map(Vec2::from)).collect(),
        };
        Ok(Self { photo: StoredPhoto::Memory(photo), labels })
    }

    /// Lets go of the photo's bytes, and reads them from `path` again whenever they are needed, so
    /// that a thousand sources take little memory.
    pub fn kept_on_disk(self, path: impl Into<PathBuf>, limits: &Limits) -> Self {
        Self { photo: StoredPhoto::File(path.into(), *limits), ..self }
    }

    /// Decodes the photo and the object's surroundings now, so that learning has no slow decoding to do.
    #[cfg(feature = "cli")]
    pub(crate) fn decoded(self) -> Result<Self> {
        let crop = Rect::from(self.labels.crop);
        let surroundings = crop.grown([2.0 * crop.longest_side(); 2]);
        let overview = self.overview()?.with_detail_decoded(surroundings, Self::DETAIL_SIDE)?;
        Ok(Self { photo: StoredPhoto::Overview(overview), ..self })
    }

    pub(super) fn of_overview(overview: Overview, keypoints: Vec<Option<Vec2>>) -> Self {
        let bounds = overview.area.corners();
        let labels = Labels { digest: [0; 32], bounds, crop: bounds, keypoints };
        Self { photo: StoredPhoto::Overview(overview), labels }
    }

    pub(super) fn overview(&self) -> Result<Overview> {
        match &self.photo {
            StoredPhoto::File(path, limits) => {
                let decode = || {
                    let photo = Photo::read(path, limits)?;
                    if photo.digest() != self.labels.digest {
                        return Err(Fault::DamagedImage
                            .at(Part::Image, "it changed while it was being learned"));
                    }
                    Overview::new(&photo, None)
                };
                decode().map_err(|error| match error {
                    Error::Input { fault, part, message } => {
                        fault.at(part, format!("{}: {message}", path.display()))
                    }
                    other => other,
                })
            }
            StoredPhoto::Memory(photo) => Overview::new(photo, None),
            StoredPhoto::Overview(overview) => Ok(overview.clone()),
        }
    }

    /// Makes the checks of [`Self::new`], and gives a box that holds the object and its keypoints.
    pub(crate) fn checked_crop(
        photo: &Photo,
        keypoints: &[Option<Point>],
        bbox: Option<Rect>,
        limits: &Limits,
    ) -> Result<Rect> {
        limits.check_keypoint_count(keypoints.len())?;
        let present = Vec::from_iter(keypoints.iter().flatten().copied());
        // An error names a keypoint by its index among those that are present.
        let with_own_index = |error| match error {
            Error::Input { fault, part: Part::Keypoint(nth), message } => {
                let mut indices = (0..keypoints.len()).filter(|&index| keypoints[index].is_some());
                fault.at(Part::Keypoint(indices.nth(nth).unwrap_or(nth)), message)
            }
            other => other,
        };
        let crop = checked_crop(photo.bounds(), &present, bbox, limits).map_err(with_own_index)?;
        Ok(Rect::extent(&[&present[..], &[crop.min, crop.max]].concat()))
    }
}

impl Labels {
    pub fn with_sides_exchanged(&self, twins: &[usize]) -> Self {
        Self { keypoints: twins.iter().map(|&twin| self.keypoints[twin]).collect(), ..*self }
    }

    pub fn present(&self) -> impl Iterator<Item = Vec2> + Clone {
        self.keypoints.iter().flatten().copied()
    }
}
