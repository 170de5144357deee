//! Why a request failed, in terms that any protocol can carry.

use std::fmt::Display;

use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::frontend::with_advice;
use crate::{Error, Fault};

/// Longer text, which can only be an echo of the request, is cut.
const LONGEST_TEXT: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    MalformedBody,
    Unauthorized,
    NotFound,
    MethodNotAllowed,
    BodyTooLarge,
    ImageTooLarge,
    TooManyKeypoints,
    TooManyImages,
    UnsupportedContentType,
    UnsupportedImageFormat,
    UnknownField,
    MissingField,
    InvalidField,
    DamagedImage,
    NoKeypoints,
    KeypointOutsideImage,
    NormalisedKeypoints,
    InvalidBbox,
    QueueFull,
    Internal,
    Unavailable,
    DeadlineExceeded,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ApiError {
    pub code: Code,
    /// The cause, and what to do.
    pub message: String,
    /// The part of the request at fault, where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Code {
    pub fn status(self) -> StatusCode {
        use Code::*;
        match self {
            MalformedBody => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            BodyTooLarge | ImageTooLarge | TooManyKeypoints | TooManyImages => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            UnsupportedContentType | UnsupportedImageFormat => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            UnknownField | MissingField | InvalidField | DamagedImage | NoKeypoints
            | KeypointOutsideImage | NormalisedKeypoints | InvalidBbox => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    pub fn because(self, message: impl Display) -> ApiError {
        ApiError { code: self, message: shortened(message), field: None }
    }
}

impl ApiError {
    pub fn at(self, field: impl Display) -> Self {
        Self { field: Some(shortened(field)), ..self }
    }

    /// A fault of the server's. The cause goes to the log and not to the client.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!(cause = format!("{cause:#}"), "a request failed");
        Code::Internal.because("the server failed on this request; its log has the cause")
    }

    /// For an error in one of a request's photos, such as `source`.
    pub fn in_side(side: &str, error: Error) -> Self {
        let error = Self::from(error);
        Self { field: error.field.map(|part| format!("{side}.{part}")), ..error }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let Error::Input { fault, part, .. } = error else { return Self::internal(error) };
        let code = match fault {
            Fault::UnknownFormat => Code::UnsupportedImageFormat,
            Fault::DamagedImage => Code::DamagedImage,
            Fault::TooManyPixels | Fault::SideTooLong => Code::ImageTooLarge,
            Fault::TooManyKeypoints | Fault::TooManySetKeypoints => Code::TooManyKeypoints,
            Fault::NoKeypoints => Code::NoKeypoints,
            Fault::OutsidePhoto => Code::KeypointOutsideImage,
            Fault::Normalised => Code::NormalisedKeypoints,
            Fault::BadBox => Code::InvalidBbox,
            Fault::TooFewPhotos | Fault::UnequalKeypoints => Code::InvalidField,
            Fault::TooManyPhotos => Code::TooManyImages,
        };
        code.because(with_advice(&error)).at(part)
    }
}

fn shortened(text: impl Display) -> String {
    let text = text.to_string();
    if text.len() <= LONGEST_TEXT {
        return text;
    }
    let (start, end) = (
        text.floor_char_boundary(LONGEST_TEXT / 2),
        text.ceil_char_boundary(text.len() - LONGEST_TEXT / 2),
    );
    format!("{}…{}", &text[..start], &text[end..])
}
