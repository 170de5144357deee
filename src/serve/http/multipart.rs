//! Requests as forms.

use std::collections::HashMap;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};

use super::{Call, json};
use crate::files;
use crate::matching::MatchOptions;
use crate::serve::error::{ApiError, Code};
use crate::serve::request::{Request, SideRequest};

/// Each field's values, in the order sent.
struct Form(HashMap<&'static str, Vec<Bytes>>);

impl Call {
    pub(super) fn form_fields(self) -> &'static [&'static str] {
        match self {
            Self::Match => &[
                "source_image",
                "source_keypoints",
                "source_bbox",
                "target_image",
                "target_keypoints",
                "target_bbox",
                "allow_unmatched",
                "return_matrix",
            ],
            Self::Transfer => {
                &["source_image", "source_keypoints", "source_bbox", "target_image", "target_bbox"]
            }
            Self::Set => &["image", "keypoints", "bbox"],
        }
    }
}

pub fn parse(call: Call, content_type: &str, body: Bytes) -> Result<Request, ApiError> {
    // All of the body is at hand, so the reader never waits.
    let form = Form::read(call, content_type, body)
        .now_or_never()
        .ok_or_else(|| ApiError::internal("a form's reader waited"))??;
    let side = |name: &str| form.side(name.to_owned(), &format!("{name}_"), 0, call);
    Ok(match call {
        Call::Match => {
            let options = MatchOptions {
                allow_unmatched: form.flag("allow_unmatched")?,
                return_matrix: form.flag("return_matrix")?,
            };
            Request::Match([side("source")?, side("target")?], options)
        }
        Call::Transfer => Request::Transfer([side("source")?, side("target")?]),
        Call::Set => {
            let [images, keypoints, boxes] =
                ["image", "keypoints", "bbox"].map(|name| form.0.get(name).map_or(0, Vec::len));
            if keypoints != images || (boxes != images && boxes != 0) {
                return Err(Code::InvalidField.because(format!("the form has {images} `image`, {keypoints} `keypoints` and {boxes} `bbox` fields; send `keypoints` for each image, and `bbox` for each (blank if need be) or for none")).at("images"));
            }
            let sides =
                (0..images).map(|index| form.side(format!("images[{index}]"), "", index, call));
            Request::Set(sides.collect::<Result<_, _>>()?)
        }
    })
}

impl Form {
    async fn read(call: Call, content_type: &str, body: Bytes) -> Result<Self, ApiError> {
        let malformed = |error| {
            Code::MalformedBody.because(format!("this is not valid multipart/form-data ({error}); let the client write the Content-Type and its boundary"))
        };
        let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
        let mut parts = multer::Multipart::new(Full::new(body).into_data_stream(), boundary);
        let (fields, mut form) = (call.form_fields(), HashMap::<_, Vec<_>>::new());
        while let Some(part) = parts.next_field().await.map_err(malformed)? {
            let name = part.name().unwrap_or_default();
            let Some(&name) = fields.iter().find(|field| **field == name) else {
                return Err(Code::UnknownField
                    .because(format!(
                        "unknown field {name:?}; the fields are {}",
                        fields.join(", ")
                    ))
                    .at(name));
            };
            if form.contains_key(name) && !matches!(call, Call::Set) {
                return Err(Code::InvalidField
                    .because(format!("`{name}` was sent twice; send it once"))
                    .at(name));
            }
            form.entry(name).or_default().push(part.bytes().await.map_err(malformed)?);
        }
        Ok(Self(form))
    }

    /// Forms send blank inputs too, which count as absent.
    fn text(&self, name: &str, index: usize) -> Result<Option<String>, ApiError> {
        let Some(bytes) = self.0.get(name).and_then(|all| all.get(index)) else { return Ok(None) };
        let text = files::decode_text(bytes).map_err(|error| {
            Code::InvalidField.because(format!("cannot read `{name}`: {error}")).at(name)
        })?;
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    fn side(
        &self,
        name: String,
        prefix: &str,
        index: usize,
        call: Call,
    ) -> Result<SideRequest, ApiError> {
        let field = |part| format!("{prefix}{part}");
        let missing = |part| {
            Code::MissingField
                .because(format!("missing field `{prefix}{part}`; add it"))
                .at(format!("{name}.{part}"))
        };
        let image = self
            .0
            .get(&*field("image"))
            .and_then(|images| images.get(index))
            .ok_or_else(|| missing("image"))?;
        let keypoints = match self.text(&field("keypoints"), index)? {
            Some(text) => json::from_str(&text, &format!("{name}.keypoints"))?,
            None if call.form_fields().contains(&&*field("keypoints")) => {
                return Err(missing("keypoints"));
            }
            None => Vec::new(),
        };
        let bbox = self
            .text(&field("bbox"), index)?
            .map(|text| json::from_str(&text, &format!("{name}.bbox")));
        Ok(json::side(name, image.clone(), keypoints, bbox.transpose()?.flatten()))
    }

    fn flag(&self, name: &str) -> Result<bool, ApiError> {
        match self.text(name, 0)?.unwrap_or_default().to_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" | "" => Ok(false),
            _ => {
                Err(Code::InvalidField.because(format!("`{name}` must be true or false")).at(name))
            }
        }
    }
}
