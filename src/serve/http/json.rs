//! Requests as JSON.

use std::borrow::Cow;

use serde::Deserialize;
use utoipa::ToSchema;

use super::Call;
use crate::files;
use crate::matching::MatchOptions;
use crate::scene::{Point, Rect};
use crate::serve::error::{ApiError, Code};
use crate::serve::request::{Request, SideRequest};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `source` and `target`")]
pub struct MatchRequest<'a> {
    #[serde(borrow)]
    source: Side<'a>,
    #[serde(borrow)]
    target: Side<'a>,
    /// Leave out points that have no counterpart.
    allow_unmatched: Option<bool>,
    /// Add the soft matching matrix.
    return_matrix: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `source` and `target`")]
pub struct TransferRequest<'a> {
    #[serde(borrow)]
    source: Side<'a>,
    #[serde(borrow)]
    target: Unlabelled<'a>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `images`")]
pub struct SetRequest<'a> {
    #[serde(borrow)]
    #[schema(min_items = 2)]
    images: Vec<Side<'a>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `image` and `keypoints`")]
struct Side<'a> {
    /// A JPEG, PNG, WebP, TIFF, BMP or GIF file, in base64 or as a base64 data: URL.
    #[serde(borrow)]
    image: Cow<'a, str>,
    /// Each is [x, y], in pixels of the photo as a viewer shows it, from its top left corner.
    #[schema(value_type = Vec<(f32, f32)>, min_items = 1)]
    keypoints: Vec<Numbers<2>>,
    /// [x0, y0, x1, y1]: the crop that the model sees. Without it, the keypoints' extent plus a margin.
    #[schema(value_type = Option<Vec<f32>>, min_items = 4, max_items = 4)]
    bbox: Option<Numbers<4>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `image`")]
struct Unlabelled<'a> {
    /// A photo, as in the source.
    #[serde(borrow)]
    image: Cow<'a, str>,
    /// Empty, if given at all.
    #[serde(default)]
    #[schema(value_type = Vec<(f32, f32)>, max_items = 0)]
    keypoints: Vec<Numbers<2>>,
    /// [x0, y0, x1, y1]: where to search. Without it, the whole photo.
    #[schema(value_type = Option<Vec<f32>>, min_items = 4, max_items = 4)]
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
    name: String,
    image: impl Into<bytes::Bytes>,
    keypoints: Vec<Numbers<2>>,
    bbox: Option<Numbers<4>>,
) -> SideRequest {
    let keypoints: Vec<Point> = keypoints.into_iter().map(|point| point.0).collect();
    SideRequest { name, image: image.into(), keypoints, bbox: bbox.map(|bbox| Rect::from(bbox.0)) }
}

pub fn parse(call: Call, body: &[u8]) -> Result<Request, ApiError> {
    let body = files::decode_text(body)
        .map_err(|error| Code::MalformedBody.because(format!("cannot read the body: {error}")))?;
    let decode = |name: &str, Side { image, keypoints, bbox }| {
        Ok::<_, ApiError>(side(name.to_owned(), decode_image(name, &image)?, keypoints, bbox))
    };
    Ok(match call {
        Call::Match => {
            let MatchRequest { source, target, allow_unmatched, return_matrix } =
                from_str(&body, "")?;
            let options = MatchOptions {
                allow_unmatched: allow_unmatched.unwrap_or_default(),
                return_matrix: return_matrix.unwrap_or_default(),
            };
            Request::Match([decode("source", source)?, decode("target", target)?], options)
        }
        Call::Transfer => {
            let TransferRequest { source, target: Unlabelled { image, keypoints, bbox } } =
                from_str(&body, "")?;
            Request::Transfer([
                decode("source", source)?,
                decode("target", Side { image, keypoints, bbox })?,
            ])
        }
        Call::Set => {
            let sides = from_str::<SetRequest>(&body, "")?.images.into_iter().enumerate();
            Request::Set(
                sides
                    .map(|(index, side)| decode(&format!("images[{index}]"), side))
                    .collect::<Result<_, _>>()?,
            )
        }
    })
}

/// Parses the JSON of the field `root`, which is empty for the whole body.
pub fn from_str<'a, T: Deserialize<'a>>(text: &'a str, root: &str) -> Result<T, ApiError> {
    let blame = |path: &str, error: serde_json::Error| {
        let message = error.to_string();
        let missing =
            message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
        let form = match root.rsplit('.').next() {
            Some("keypoints") => {
                "; send the text [[x, y], ...], or with curl a file of it as @FILE"
            }
            Some("bbox") => "; send the text [x0, y0, x1, y1]",
            _ => "",
        };
        let field = format!("{root}{}.{}", path.trim_matches('.'), missing.unwrap_or_default());
        let (field, error) = match () {
            () if !error.is_data() => (
                root,
                Code::MalformedBody.because(format!("this is not valid JSON: {message}{form}")),
            ),
            () if missing.is_some() => {
                (&*field, Code::MissingField.because(format!("{message}; add it")))
            }
            () if message.starts_with("unknown field") => {
                (&*field, Code::UnknownField.because(message))
            }
            () => (&*field, Code::InvalidField.because(format!("{message}{form}"))),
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
