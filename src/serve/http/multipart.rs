//! POST /match as a form.

use std::collections::HashMap;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};

use super::json;
use crate::matching::MatchOptions;
use crate::serve::error::{ApiError, Code};
use crate::serve::service::{MatchRequest, SideRequest, blocking};
use crate::text;

const FIELDS: [&str; 8] = [
    "source_image",
    "source_keypoints",
    "source_bbox",
    "target_image",
    "target_keypoints",
    "target_bbox",
    "allow_unmatched",
    "return_matrix",
];

struct Form(HashMap<String, Bytes>);

pub async fn parse(content_type: &str, body: Bytes) -> Result<MatchRequest, ApiError> {
    let malformed = |error| {
        Code::MalformedBody.because(format!("this is not valid multipart/form-data ({error}); let the client write the Content-Type and its boundary"))
    };
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    let (mut parts, mut form) = (
        multer::Multipart::new(Full::new(body).into_data_stream(), boundary),
        Form(HashMap::new()),
    );
    while let Some(part) = parts.next_field().await.map_err(malformed)? {
        let name = part.name().unwrap_or_default().to_owned();
        if !FIELDS.contains(&name.as_str()) {
            return Err(Code::UnknownField
                .because(format!("unknown field {name:?}; the fields are {}", FIELDS.join(", ")))
                .at(name));
        }
        if form.0.insert(name.clone(), part.bytes().await.map_err(malformed)?).is_some() {
            return Err(Code::InvalidField
                .because(format!("`{name}` was sent twice; send it once"))
                .at(name));
        }
    }
    blocking(move || {
        let options = MatchOptions {
            allow_unmatched: form.flag("allow_unmatched")?,
            return_matrix: form.flag("return_matrix")?,
        };
        Ok(MatchRequest { source: form.side("source")?, target: form.side("target")?, options })
    })
    .await
}

impl Form {
    /// Forms send blank inputs too, which count as absent.
    fn text(&self, name: &str) -> Option<String> {
        Some(text::decode(self.0.get(name)?).trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn side(&self, side: &str) -> Result<SideRequest, ApiError> {
        let missing = |part| {
            Code::MissingField
                .because(format!("missing field `{side}_{part}`; add it"))
                .at(format!("{side}.{part}"))
        };
        let image = self.0.get(&format!("{side}_image")).ok_or_else(|| missing("image"))?;
        let keypoints =
            self.text(&format!("{side}_keypoints")).ok_or_else(|| missing("keypoints"))?;
        let bbox = self
            .text(&format!("{side}_bbox"))
            .map(|text| json::from_str(&text, &format!("{side}.bbox")));
        Ok(json::side(
            image.clone(),
            json::from_str(&keypoints, &format!("{side}.keypoints"))?,
            bbox.transpose()?.flatten(),
        ))
    }

    fn flag(&self, name: &str) -> Result<bool, ApiError> {
        match self.text(name).unwrap_or_default().to_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" | "" => Ok(false),
            _ => {
                Err(Code::InvalidField.because(format!("`{name}` must be true or false")).at(name))
            }
        }
    }
}
