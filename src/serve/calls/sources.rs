//! The labelled photos of a request to learn from.

use super::photo::{CheckedPhoto, decode_each};
use super::{Arguments, CountLimit, Field, Keypoints, Kind, PhotoList, SentPhoto};
use crate::annotations::Category;
use crate::labelling::{Source, Template, learning_bytes, learning_cost};
use crate::matching::Matcher;
use crate::scene::{Overview, Point};
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::{ApiError, Code};
use crate::{Monitor, Result};

pub const SOURCES: Field = Field::required(
    "sources",
    Kind::Photos(PhotoList {
        keypoints: Keypoints::MayBeAbsent,
        form_prefix: "sources_",
        least: 1,
        limit: |limits| CountLimit {
            most: limits.max_sources.get(),
            code: Code::TooManyImages,
            items: "sources",
            flag: "--max-sources",
        },
    }),
    "Labelled photos. Each lists the same keypoints in the same order.",
);

pub const NAMES: Field = Field::optional(
    "names",
    Kind::Names,
    "The keypoints' names. Those such as left_ear and right_ear say which change places in a mirror.",
);

pub struct CheckedSources {
    category: Category,
    photos: Vec<CheckedPhoto>,
}

/// Sources that are ready for the worker.
pub struct Sources {
    category: Category,
    sources: Vec<Source>,
}

impl CheckedSources {
    /// Takes the photos of `field`, and the keypoints' names.
    pub fn new(
        arguments: &mut Arguments,
        field: &str,
        limits: &ServerLimits,
    ) -> Result<Self, ApiError> {
        let photos = arguments.photos(field)?;
        let count = photos.first().map(|first| first.keypoints.len()).ok_or_else(|| {
            Code::InvalidField.because("there is no labelled photo; send at least one").at(field)
        })?;
        let names =
            arguments.names.remove(NAMES.name).unwrap_or_else(|| vec![String::new(); count]);
        let unequal = |found: usize, path: String| {
            let message = format!(
                "this lists {found} keypoints, and the first source lists {count}; list the same ones in each, with null where one is absent"
            );
            Code::InvalidField.because(message).at(path)
        };
        if names.len() != count {
            return Err(unequal(names.len(), NAMES.name.to_owned()));
        }
        let check = |photo: SentPhoto| {
            if photo.keypoints.len() != count {
                return Err(unequal(photo.keypoints.len(), format!("{}.keypoints", photo.name)));
            }
            photo.check(limits, |photo, sent, limits| {
                Source::checked_crop(photo, &present(&sent.keypoints), sent.bbox, limits).map(drop)
            })
        };
        let photos = photos.into_iter().map(check).collect::<Result<_, _>>()?;
        Ok(Self { category: Category::new(Category::DEFAULT_NAME, names), photos })
    }

    pub fn keypoint_count(&self) -> usize {
        self.category.keypoints.len()
    }

    pub fn cost(&self) -> usize {
        learning_cost(self.photos.len(), self.keypoint_count())
    }

    /// The memory for the photos and for learning.
    pub fn working_bytes(&self) -> u64 {
        let decoded = Overview::MOST_BYTES + 3 * u64::from(Source::DETAIL_SIDE).pow(2);
        let held = |photo: &CheckedPhoto| {
            if photo.is_heavy() { decoded } else { photo.sent.image.len() as u64 }
        };
        self.photos.iter().map(held).sum::<u64>()
            + learning_bytes(self.photos.len(), self.keypoint_count())
    }

    /// Decodes each photo once here, so that a damaged one is named and never reaches the worker.
    pub async fn decode(self, context: &RequestContext<'_>) -> Result<Sources, ApiError> {
        let limits = context.limits.scene.limits();
        let decode = |photo: CheckedPhoto| {
            let is_heavy = photo.is_heavy();
            photo.decode(context, move |photo, sent| {
                let source = Source::new(
                    photo.clone().into_owned(),
                    &present(&sent.keypoints),
                    sent.bbox,
                    &limits,
                )?;
                if is_heavy { source.decoded() } else { photo.check_decodes().map(|()| source) }
            })
        };
        Ok(Sources { category: self.category, sources: decode_each(self.photos, decode).await? })
    }
}

impl Sources {
    pub fn learn(&self, matcher: &Matcher, monitor: &mut dyn Monitor) -> Result<Template> {
        matcher.learn(&self.category, &self.sources, monitor)
    }
}

fn present(keypoints: &[Point]) -> Vec<Option<Point>> {
    keypoints.iter().map(|&[x, y]| (!x.is_nan() || !y.is_nan()).then_some([x, y])).collect()
}
