//! Errors as gRPC statuses.

use std::collections::HashMap;

use axum::response::Response;
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use crate::serve::error::{ApiError, Code};

fn grpc_code(code: Code) -> tonic::Code {
    use Code::*;
    match code {
        MalformedBody
        | UnsupportedContentType
        | UnsupportedImageFormat
        | UnknownField
        | MissingField
        | InvalidField
        | DamagedImage
        | NoKeypoints
        | KeypointOutsideImage
        | NormalisedKeypoints
        | InvalidBbox => tonic::Code::InvalidArgument,
        Unauthorized => tonic::Code::Unauthenticated,
        NotFound | MethodNotAllowed => tonic::Code::Unimplemented,
        BodyTooLarge | ImageTooLarge | TooManyKeypoints | TooManyImages => tonic::Code::OutOfRange,
        QueueFull => tonic::Code::ResourceExhausted,
        Internal => tonic::Code::Internal,
        Unavailable => tonic::Code::Unavailable,
        UploadStalled | DeadlineExceeded => tonic::Code::DeadlineExceeded,
    }
}

/// The response for a failed call. It carries the error's code as an extension, for the metrics.
pub fn failure(ApiError { code, message, field }: ApiError) -> Response {
    let reason = serde_json::json!(code);
    let metadata = HashMap::from_iter(field.clone().map(|field| ("field".to_owned(), field)));
    let details =
        ErrorDetails::with_error_info(reason.as_str().unwrap_or_default(), "edsgm", metadata);
    let message = field.map_or(message.clone(), |field| format!("{field}: {message}"));
    let mut response = Status::with_error_details(grpc_code(code), message, details).into_http();
    response.extensions_mut().insert(code);
    response
}
