//! Errors as HTTP responses.

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::serve::error::{ApiError, Code};

#[derive(serde::Serialize)]
struct Failure {
    error: ApiError,
}

impl Code {
    pub fn http_status(self) -> StatusCode {
        use Code::*;
        match self {
            MalformedBody => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            UploadStalled => StatusCode::REQUEST_TIMEOUT,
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
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let header = match self.code {
            Code::QueueFull | Code::Unavailable => {
                Some([(RETRY_AFTER, HeaderValue::from_static("1"))])
            }
            Code::Unauthorized => Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            _ => None,
        };
        (self.code.http_status(), header, Json(Failure { error: self })).into_response()
    }
}
