//! What the HTTP and gRPC edges share, as both are served by axum.

use axum::body::{Body, HttpBody};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName};

use super::service::Service;
use super::upload::Upload;

pub const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The API key in `Authorization: Bearer KEY`.
pub fn bearer_key(headers: &HeaderMap) -> Option<&str> {
    let value = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, key) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(key.trim())
}

pub fn upload(service: &Service, body: Body) -> Upload {
    let declared_length = body.size_hint().exact();
    Upload::new(body.into_data_stream(), declared_length, service.config.limits)
}
