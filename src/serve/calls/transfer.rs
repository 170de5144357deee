//! Finding known keypoints in a photo that has none.

use super::photo::CheckedPhoto;
use super::{Arguments, Call, Field, Footprint, Keypoints, Kind, crop_bytes};
use crate::matching::{StageTimes, Transfer};
use crate::scene::{Overview, Scene};
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::ApiError;
use crate::{Error, Stage};

/// A transfer takes about as long as this many ordinary pairs.
const COST: usize = 4;

pub struct TransferKeypoints {
    source: CheckedPhoto,
    target: CheckedPhoto,
}

impl Call for TransferKeypoints {
    type Reply = Transfer;

    const FIELDS: &[Field] = &[
        Field::required("source", Kind::Photo(Keypoints::Required), "A labelled photo."),
        Field::required("target", Kind::Photo(Keypoints::Forbidden), "The photo to label."),
    ];

    fn check(mut arguments: Arguments, limits: &ServerLimits) -> Result<Self, ApiError> {
        let source = arguments.photo("source")?;
        let target = arguments.photo("target")?.check_unlabelled(limits)?;
        Ok(Self { source: source.check_labelled(limits)?, target })
    }

    fn footprint(&self, image_size: u32) -> Footprint {
        Footprint { working: crop_bytes(image_size) + Overview::MOST_BYTES, answer: 0 }
    }

    async fn answer(self, context: &mut RequestContext<'_>) -> Result<Transfer, ApiError> {
        let image_size = context.worker.info.image_size;
        let limits = context.limits.scene.limits();
        let source = self.source.decode(context, move |photo, sent| {
            Scene::to_transfer(photo, &sent.keypoints, sent.bbox, image_size, &limits)
        });
        let target = self.target.decode(context, |photo, sent| Overview::new(photo, sent.bbox));
        let (source, target) = tokio::join!(source, target);
        let source = source?;
        let target = target?;
        let task = move |matcher: &crate::matching::Matcher, monitor: &mut dyn crate::Monitor| {
            let mut times = StageTimes::default();
            let found = matcher.timed_transfer(&source, &target, &mut times);
            monitor.spent(Stage::Backbone, times.backbone);
            monitor.spent(Stage::Head, times.head);
            found.map_err(|error| Error::Compute(format!("{error:#}")))
        };
        context.run(COST, task).await
    }
}
