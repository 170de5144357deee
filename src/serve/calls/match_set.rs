//! Finding tracks through a set of photos.

use super::photo::{CheckedPhoto, decode_each};
use super::{
    Arguments, Call, CountLimit, Field, Footprint, Keypoints, Kind, PhotoList, crop_bytes,
};
use crate::matching::{Tracks, set_cost};
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::{ApiError, Code};

/// The bytes for one photo's entry in one track, as a value or as JSON.
const ENTRY_BYTES: u64 = 16;

const IMAGES: PhotoList = PhotoList {
    keypoints: Keypoints::Required,
    form_prefix: "",
    least: 2,
    limit: |limits| CountLimit {
        most: limits.set.limits().max_set_images,
        code: Code::TooManyImages,
        items: "photos",
        flag: "--max-set-images",
    },
};

pub struct MatchSet {
    photos: Vec<CheckedPhoto>,
    keypoint_count: usize,
}

impl Call for MatchSet {
    type Reply = Tracks;

    const FIELDS: &[Field] =
        &[Field::required("images", Kind::Photos(IMAGES), "The photos, each with its keypoints.")];

    fn check(mut arguments: Arguments, limits: &ServerLimits) -> Result<Self, ApiError> {
        let photos = arguments.photos("images")?;
        let keypoint_count = photos.iter().map(|photo| photo.keypoints.len()).sum();
        limits.set.limits().check(photos.len(), keypoint_count)?;
        let photos = photos.into_iter().map(|photo| photo.check_labelled(limits));
        Ok(Self { photos: photos.collect::<Result<_, _>>()?, keypoint_count })
    }

    fn footprint(&self, image_size: u32) -> Footprint {
        let photos = self.photos.len() as u64;
        // A track has at least two keypoints.
        let tracks_bytes = self.keypoint_count as u64 / 2 * photos * ENTRY_BYTES;
        Footprint { working: photos * crop_bytes(image_size) + tracks_bytes, answer: tracks_bytes }
    }

    async fn answer(self, context: &mut RequestContext<'_>) -> Result<Tracks, ApiError> {
        let scenes = decode_each(self.photos, |photo| photo.scene(context)).await?;
        let cost = set_cost(&scenes).ordinary_pairs();
        context
            .run(cost, move |matcher, monitor| matcher.match_set_monitored(&scenes, monitor))
            .await
    }
}
