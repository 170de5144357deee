//! Finding known keypoints in a photo that has none.

use std::sync::Arc;

use super::photo::CheckedPhoto;
use super::sources::{CheckedSources, NAMES, SOURCES};
use super::{Arguments, Call, Field, Footprint, Keypoints, Kind};
use crate::labelling::{Template, finding_cost, template_bytes};
use crate::matching::Transfer;
use crate::scene::Overview;
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::{ApiError, Code};

/// The fields that say which keypoints to find. A request has exactly one.
const ALTERNATIVES: [&str; 4] = ["source", "sources", "template", "template_name"];
/// The longest side of the detail that is kept of a target that is slow to decode.
const DETAIL_SIDE: u32 = 3072;

pub struct TransferKeypoints {
    sought: Sought,
    target: CheckedPhoto,
}

enum Sought {
    Sources(CheckedSources),
    Template(Arc<Template>),
    TemplateName(String),
}

impl Call for TransferKeypoints {
    type Reply = Transfer;

    const FIELDS: &[Field] = &[
        Field::optional(
            "source",
            Kind::Photo(Keypoints::Required),
            "One labelled photo. Send exactly one of source, sources, template and template_name.",
        ),
        Field::required("target", Kind::Photo(Keypoints::Forbidden), "The photo to label."),
        Field { required: false, ..SOURCES },
        NAMES,
        Field::optional(
            "template",
            Kind::File,
            "A template's file, in base64 where the request is JSON.",
        ),
        Field::optional(
            "template_name",
            Kind::Name,
            "A template that the server was started with.",
        ),
    ];

    fn check(mut arguments: Arguments, limits: &ServerLimits) -> Result<Self, ApiError> {
        let sought = Sought::new(&mut arguments, limits)?;
        Ok(Self { sought, target: arguments.photo("target")?.check_unlabelled(limits)? })
    }

    fn footprint(&self, _: u32) -> Footprint {
        let sought = match &self.sought {
            Sought::Sources(sources) => sources.working_bytes(),
            Sought::Template(template) => template_bytes(template.keypoint_count()),
            Sought::TemplateName(_) => 0,
        };
        let detail = match self.target.is_heavy() {
            true => 3 * u64::from(DETAIL_SIDE).pow(2),
            false => self.target.sent.image.len() as u64,
        };
        Footprint { working: sought + Overview::MOST_BYTES + detail, answer: 0 }
    }

    async fn answer(self, context: &mut RequestContext<'_>) -> Result<Transfer, ApiError> {
        let template = match self.sought {
            Sought::Template(template) => template,
            Sought::TemplateName(name) => context.templates.get(&name)?,
            Sought::Sources(sources) => {
                let cost = sources.cost() + finding_cost(sources.keypoint_count());
                let (sources, target) =
                    tokio::join!(sources.decode(context), overview(self.target, context));
                let (sources, target) = (sources?, target?);
                let task = move |matcher: &crate::matching::Matcher,
                                 monitor: &mut dyn crate::Monitor| {
                    let template = sources.learn(matcher, monitor)?;
                    matcher.transfer_monitored(&template, &target, monitor)
                };
                return context.run(cost, task).await;
            }
        };
        let target = overview(self.target, context).await?;
        let cost = finding_cost(template.keypoint_count());
        context
            .run(cost, move |matcher, monitor| {
                matcher.transfer_monitored(&template, &target, monitor)
            })
            .await
    }
}

impl Sought {
    fn new(arguments: &mut Arguments, limits: &ServerLimits) -> Result<Self, ApiError> {
        let advice = format!("send exactly one of {}", ALTERNATIVES.join(", "));
        let field =
            match Vec::from_iter(ALTERNATIVES.into_iter().filter(|name| arguments.has(name)))[..] {
                [] => {
                    return Err(Code::MissingField
                        .because(format!("missing field `source`; {advice}"))
                        .at("source"));
                }
                [field] => field,
                [first, second, ..] => {
                    let message = format!("both `{first}` and `{second}` were sent; {advice}");
                    return Err(Code::InvalidField.because(message).at(second));
                }
            };
        if arguments.photos.contains_key(field) {
            return CheckedSources::new(arguments, field, limits).map(Self::Sources);
        }
        if arguments.has(NAMES.name) {
            return Err(Code::InvalidField
                .because("a template has its own names; leave `names` out")
                .at(NAMES.name));
        }
        Ok(match arguments.files.remove(field) {
            Some(file) => Self::Template(Arc::new(
                Template::from_bytes(&file, &limits.scene.limits())
                    .map_err(|error| ApiError::from(error).at(field))?,
            )),
            None => Self::TemplateName(
                arguments.names.remove(field).and_then(|mut names| names.pop()).unwrap_or_default(),
            ),
        })
    }
}

async fn overview(
    target: CheckedPhoto,
    context: &RequestContext<'_>,
) -> Result<Overview, ApiError> {
    let is_heavy = target.is_heavy();
    let decode = target.decode(context, move |photo, sent| {
        let overview = Overview::new(photo, sent.bbox)?;
        if is_heavy {
            overview.with_detail_decoded(photo.bounds(), DETAIL_SIDE)
        } else {
            Ok(overview)
        }
    });
    decode.await
}
