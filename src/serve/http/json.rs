//! POST /match as JSON.

use std::borrow::Cow;

use serde::Deserialize;

use crate::matching::MatchOptions;
use crate::scene::{Point, Rect};
use crate::serve::error::{ApiError, Code};
use crate::serve::service::{MatchRequest, SideRequest};
use crate::text;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `source` and `target`")]
struct Request<'a> {
    #[serde(borrow)]
    source: Side<'a>,
    #[serde(borrow)]
    target: Side<'a>,
    allow_unmatched: Option<bool>,
    return_matrix: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `image` and `keypoints`")]
struct Side<'a> {
    #[serde(borrow)]
    image: Cow<'a, str>,
    keypoints: Vec<Numbers<2>>,
    bbox: Option<Numbers<4>>,
}

/// Exactly `N` numbers. A plain array would call one too many a syntax error.
#[derive(Deserialize)]
#[serde(try_from = "Vec<f32>")]
pub struct Numbers<const N: usize>([f32; N]);

impl<const N: usize> TryFrom<Vec<f32>> for Numbers<N> {
    type Error = String;

    fn try_from(numbers: Vec<f32>) -> Result<Self, String> {
        let form = if N == 2 { "[x, y]" } else { "[x0, y0, x1, y1]" };
        numbers.try_into().map(Self).map_err(|numbers: Vec<f32>| {
            format!("expected {form}, but got {} numbers", numbers.len())
        })
    }
}

pub fn side(
    image: impl Into<bytes::Bytes>,
    keypoints: Vec<Numbers<2>>,
    bbox: Option<Numbers<4>>,
) -> SideRequest {
    let keypoints: Vec<Point> = keypoints.into_iter().map(|point| point.0).collect();
    SideRequest { image: image.into(), keypoints, bbox: bbox.map(|bbox| Rect::from(bbox.0)) }
}

pub fn parse(body: &[u8]) -> Result<MatchRequest, ApiError> {
    let body = text::decode(body);
    let request: Request = from_str(&body, "")?;
    let decode = |name, Side { image, keypoints, bbox }| {
        Ok(side(decode_image(name, &image)?, keypoints, bbox))
    };
    let options = MatchOptions {
        allow_unmatched: request.allow_unmatched.unwrap_or_default(),
        return_matrix: request.return_matrix.unwrap_or_default(),
    };
    Ok(MatchRequest {
        source: decode("source", request.source)?,
        target: decode("target", request.target)?,
        options,
    })
}

/// Parses the JSON of the field `root`, which is empty for the whole body.
pub fn from_str<'a, T: Deserialize<'a>>(text: &'a str, root: &str) -> Result<T, ApiError> {
    let blame = |path: &str, error: serde_json::Error| {
        let message = error.to_string();
        let missing =
            message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
        let field = format!("{root}{}.{}", path.trim_matches('.'), missing.unwrap_or_default());
        let (field, error) = match () {
            () if !error.is_data() => {
                (root, Code::MalformedBody.because(format!("this is not valid JSON: {message}")))
            }
            () if missing.is_some() => {
                (&*field, Code::MissingField.because(format!("{message}; add it")))
            }
            () if message.starts_with("unknown field") => {
                (&*field, Code::UnknownField.because(message))
            }
            () => (&*field, Code::InvalidField.because(message)),
        };
        match field.trim_matches('.') {
            "" => error,
            field => error.at(field),
        }
    };
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut parser)
        .map_err(|error| blame(&error.path().to_string(), error.into_inner()))?;
    parser.end().map_err(|error| blame("", error))?;
    Ok(value)
}

fn decode_image(side: &str, text: &str) -> Result<Vec<u8>, ApiError> {
    let payload = text
        .trim_start()
        .strip_prefix("data:")
        .and_then(|url| url.split_once(','))
        .map_or(text, |(_, payload)| payload);
    base64_simd::forgiving_decode_to_vec(payload.as_bytes()).map_err(|_| {
        let message = "the image is not base64 or a base64 data: URL; send the file's bytes, as the server opens no URL or path";
        Code::MalformedBody.because(message).at(format!("{side}.image"))
    })
}
