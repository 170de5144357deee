//! Learning a template from labelled photos.

use super::sources::{CheckedSources, NAMES, SOURCES};
use super::{Arguments, Call, Field, Footprint};
use crate::labelling::template_bytes;
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::ApiError;

pub struct Learn(CheckedSources);

pub struct TemplateFile(pub Vec<u8>);

impl Call for Learn {
    type Reply = TemplateFile;

    const FIELDS: &[Field] = &[SOURCES, NAMES];

    fn check(mut arguments: Arguments, limits: &ServerLimits) -> Result<Self, ApiError> {
        CheckedSources::new(&mut arguments, SOURCES.name, limits).map(Self)
    }

    fn footprint(&self, _: u32) -> Footprint {
        Footprint {
            working: self.0.working_bytes(),
            answer: template_bytes(self.0.keypoint_count()),
        }
    }

    async fn answer(self, context: &mut RequestContext<'_>) -> Result<TemplateFile, ApiError> {
        let cost = self.0.cost();
        let sources = self.0.decode(context).await?;
        context
            .run(cost, move |matcher, monitor| {
                sources.learn(matcher, monitor)?.to_bytes().map(TemplateFile)
            })
            .await
    }
}
