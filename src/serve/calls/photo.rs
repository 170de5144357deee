//! A photo in a request: as it was sent, once it is checked, and on its way to being decoded.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tracing::{Instrument, info_span};

use crate::scene::{self, Limits, Photo, Point, Rect, Scene};
use crate::serve::admission::MOST_AT_ONCE;
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::{ApiError, Code};

/// Stands for a keypoint that is absent, where a call allows that.
pub const ABSENT: Point = [f32::NAN; 2];
/// Labelling decodes a photo again on the worker, which cannot pause for that. So a photo that takes
/// more memory than this to decode, about 16 megapixels, has its detail decoded beforehand.
const MOST_BYTES_ON_WORKER: u64 = 64 << 20;

pub struct SentPhoto {
    /// Its name in errors, such as `source` or `images[2]`.
    pub name: String,
    pub image: Bytes,
    pub keypoints: Vec<Point>,
    pub bbox: Option<Rect>,
}

/// A photo whose header and keypoints are within the limits.
pub struct CheckedPhoto {
    pub sent: SentPhoto,
    decoding_bytes: u64,
}

impl SentPhoto {
    /// Checks a photo that comes with keypoints.
    pub fn check_labelled(self, limits: &ServerLimits) -> Result<CheckedPhoto, ApiError> {
        self.check(limits, |photo, sent, limits| {
            scene::checked_crop(photo.bounds(), &sent.keypoints, sent.bbox, limits).map(drop)
        })
    }

    /// Checks a photo in which keypoints are to be found.
    pub fn check_unlabelled(self, limits: &ServerLimits) -> Result<CheckedPhoto, ApiError> {
        if !self.keypoints.is_empty() {
            let message =
                "the target of a transfer has no keypoints; leave them out, or use /match";
            return Err(Code::UnknownField.because(message).at(format!("{}.keypoints", self.name)));
        }
        self.check(limits, |_, _, _| Ok(()))
    }

    pub(super) fn check(
        self,
        limits: &ServerLimits,
        check: impl FnOnce(&Photo, &Self, &Limits) -> crate::Result<()>,
    ) -> Result<CheckedPhoto, ApiError> {
        let limits = limits.scene.limits();
        let decoding_bytes = self.with_photo(&limits, |photo| {
            check(photo, &self, &limits)?;
            Ok(photo.decoding_cost())
        })?;
        Ok(CheckedPhoto { sent: self, decoding_bytes })
    }

    fn with_photo<T>(
        &self,
        limits: &Limits,
        task: impl FnOnce(&Photo) -> crate::Result<T>,
    ) -> Result<T, ApiError> {
        Photo::open(&self.image, limits)
            .and_then(|photo| task(&photo))
            .map_err(|error| ApiError::in_photo(&self.name, error))
    }
}

impl CheckedPhoto {
    /// Whether decoding it would hold up the worker.
    pub fn is_heavy(&self) -> bool {
        self.decoding_bytes > MOST_BYTES_ON_WORKER
    }

    /// Decodes the crop that matching needs.
    pub async fn scene(self, context: &RequestContext<'_>) -> Result<Scene, ApiError> {
        let image_size = context.worker.info.image_size;
        let limits = context.limits.scene.limits();
        self.decode(context, move |photo, sent| {
            Scene::new(photo, &sent.keypoints, sent.bbox, image_size, &limits)
        })
        .await
    }

    /// Runs `task` once there are a thread and the memory to decode this photo.
    pub async fn decode<T: Send + 'static>(
        self,
        context: &RequestContext<'_>,
        task: impl FnOnce(&Photo, &SentPhoto) -> crate::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let Self { sent, decoding_bytes } = self;
        let limits = context.limits.scene.limits();
        let work = move || sent.with_photo(&limits, |photo| task(photo, &sent));
        let decoded = context.lanes.run(&context.ticket, decoding_bytes, work);
        decoded.instrument(info_span!("decode")).await
    }
}

/// Decodes a list of photos a few at a time, and keeps their order.
pub async fn decode_each<T, F: Future<Output = Result<T, ApiError>>>(
    photos: Vec<CheckedPhoto>,
    decode: impl FnMut(CheckedPhoto) -> F,
) -> Result<Vec<T>, ApiError> {
    let at_once = rayon::current_num_threads().min(MOST_AT_ONCE);
    stream::iter(photos).map(decode).buffered(at_once).try_collect().await
}
