//! Why a request failed, in terms that any protocol can carry.

use std::fmt::Display;

use serde::Serialize;

use crate::frontend::with_advice;
use crate::{Error, Fault};

/// The most characters of a request that an error quotes.
const EXCERPT_CHARACTERS: usize = 60;
/// The most bytes in a message. A decoder's or a parser's own words may quote the request.
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    MalformedBody,
    Unauthorized,
    NotFound,
    MethodNotAllowed,
    UploadStalled,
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

#[derive(Clone, Debug, Serialize)]
pub struct ApiError {
    pub code: Code,
    /// The cause, and what to do.
    pub message: String,
    /// The part of the request at fault, where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Code {
    /// For the OpenAPI document.
    pub const ALL: &[Self] = &[
        Self::MalformedBody,
        Self::Unauthorized,
        Self::NotFound,
        Self::MethodNotAllowed,
        Self::UploadStalled,
        Self::BodyTooLarge,
        Self::ImageTooLarge,
        Self::TooManyKeypoints,
        Self::TooManyImages,
        Self::UnsupportedContentType,
        Self::UnsupportedImageFormat,
        Self::UnknownField,
        Self::MissingField,
        Self::InvalidField,
        Self::DamagedImage,
        Self::NoKeypoints,
        Self::KeypointOutsideImage,
        Self::NormalisedKeypoints,
        Self::InvalidBbox,
        Self::QueueFull,
        Self::Internal,
        Self::Unavailable,
        Self::DeadlineExceeded,
    ];

    pub fn because(self, message: impl Display) -> ApiError {
        ApiError { code: self, message: shortened(message), field: None }
    }
}

impl ApiError {
    /// Names the field at fault. An empty name stands for the whole request.
    pub fn at(self, field: impl Display) -> Self {
        Self { field: Some(field.to_string()).filter(|field| !field.is_empty()), ..self }
    }

    pub fn missing(field: &str) -> Self {
        Code::MissingField.because(format!("missing field `{field}`; add it")).at(field)
    }

    pub fn sent_twice(field: &str) -> Self {
        Code::InvalidField.because(format!("`{field}` was sent twice; send it once")).at(field)
    }

    pub fn unknown_field(name: &str, known: &[&str]) -> Self {
        let name = excerpt(name);
        Code::UnknownField
            .because(format!("unknown field `{name}`; the fields are {}", known.join(", ")))
    }

    pub fn queue_full() -> Self {
        Code::QueueFull.because("the queue is full; try again after the Retry-After delay")
    }

    pub fn worker_stopped() -> Self {
        Code::Unavailable
            .because("the worker has stopped and the server is exiting; try again later")
    }

    /// A fault of the server's. The cause goes to the log and not to the client.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!(cause = format!("{cause:#}"), "a request failed");
        Code::Internal.because("the server failed on this request; its log has the cause")
    }

    /// For an error in one of a request's photos, such as `source`.
    pub fn in_photo(photo: &str, error: Error) -> Self {
        let error = Self::from(error);
        Self { field: error.field.map(|part| format!("{photo}.{part}")), ..error }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (fault, part) = match error {
            Error::Input { fault, part, .. } => (fault, part),
            // Nobody waits for this answer, and the log needs no line for it.
            Error::Cancelled => return Code::DeadlineExceeded.because(error),
            Error::Template(_) => return Code::InvalidField.because(error).at("template"),
            _ => return Self::internal(error),
        };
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

/// The start of a request's text, to quote in an error. Control characters become spaces.
pub fn excerpt(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut start = String::from_iter(characters.by_ref().take(EXCERPT_CHARACTERS));
    start.extend(characters.next().map(|_| '…'));
    start
}

/// Cuts out the middle, because a message starts with its cause and ends with its remedy.
fn shortened(message: impl Display) -> String {
    let message = message.to_string();
    if message.len() <= LONGEST_MESSAGE {
        return message;
    }
    let start = message.floor_char_boundary(LONGEST_MESSAGE / 2);
    let end = message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 2);
    format!("{}…{}", &message[..start], &message[end..])
}
