//! Errors as HTTP responses.

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::serve::error::{ApiError, Code};

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        use Code::*;
        let status = match self.code {
            MalformedBody => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            BodyTooLarge | ImageTooLarge | TooManyKeypoints => StatusCode::PAYLOAD_TOO_LARGE,
            UnsupportedContentType | UnsupportedImageFormat => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            UnknownField | MissingField | InvalidField | DamagedImage | NoKeypoints
            | KeypointOutsideImage | NormalisedKeypoints | InvalidBbox => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        };
        let header = match self.code {
            QueueFull | Unavailable => Some([(RETRY_AFTER, HeaderValue::from_static("1"))]),
            Unauthorized => Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            _ => None,
        };
        (status, header, Json(serde_json::json!({"error": self}))).into_response()
    }
}
