//! A call as an HTTP endpoint.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use serde::Serialize;

use super::{form, json};
use crate::serve::calls::{Arguments, Call, Field};
use crate::serve::config::ServerLimits;
use crate::serve::edge::{self, SERVER_TIMING};
use crate::serve::error::{ApiError, Code, excerpt};
use crate::serve::service::{Answer, Service};

pub const JSON: &str = "application/json";
pub const FORM: &str = "multipart/form-data";

pub struct Endpoint {
    pub operation: Operation,
    pub fields: &'static [Field],
    /// The content type of a successful answer.
    pub answer_type: &'static str,
    pub handler: MethodRouter<Arc<Service>>,
}

/// What the OpenAPI document says of an endpoint.
pub struct Operation {
    pub path: &'static str,
    pub id: &'static str,
    pub summary: &'static str,
    /// The name for the schema that is made from the call's fields.
    pub request_schema: &'static str,
    /// One of the schemas in `schemas.json`.
    pub answer_schema: &'static str,
}

impl Endpoint {
    /// For a call that answers in JSON.
    pub fn json<C: Call<Reply: Serialize>>(operation: Operation) -> Self {
        Self::new::<C>(operation, JSON, |reply| {
            serde_json::to_vec(&reply).map_err(ApiError::internal)
        })
    }

    pub fn new<C: Call>(
        operation: Operation,
        answer_type: &'static str,
        write: fn(C::Reply) -> Result<Vec<u8>, ApiError>,
    ) -> Self {
        let handler = post(async move |State(service): State<Arc<Service>>, request: Request| {
            let Answer { body, timing } = answer::<C>(&service, request, write).await?;
            let headers = [(CONTENT_TYPE, answer_type.to_owned()), (SERVER_TIMING, timing)];
            Ok::<Response, ApiError>((headers, body).into_response())
        });
        Self { operation, fields: C::FIELDS, answer_type, handler }
    }
}

async fn answer<C: Call>(
    service: &Service,
    request: Request,
    write: fn(C::Reply) -> Result<Vec<u8>, ApiError>,
) -> Result<Answer, ApiError> {
    let (head, body) = request.into_parts();
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_owned();
    let read = move |body, limits: &ServerLimits| {
        check_query(head.uri.query().unwrap_or_default(), C::FIELDS)?;
        parse(&content_type, body, C::FIELDS, limits)
    };
    let key = edge::bearer_key(&head.headers);
    service.answer::<C>(key, edge::upload(service, body), read, write).await
}

/// A field in the URL would have no effect, and the answer would look right.
fn check_query(query: &str, fields: &'static [Field]) -> Result<(), ApiError> {
    let inputs = form::inputs(fields);
    let mut names = query.split('&').filter_map(|part| part.split('=').next());
    names.find(|name| inputs.iter().any(|input| input.name == *name)).map_or(Ok(()), |name| {
        Err(Code::UnknownField.because(format!("`{name}` goes in the body, not the URL")).at(name))
    })
}

pub fn parse(
    content_type: &str,
    body: Bytes,
    fields: &'static [Field],
    limits: &ServerLimits,
) -> Result<Arguments, ApiError> {
    match content_type.split(';').next().unwrap_or_default().trim().to_lowercase().as_str() {
        JSON => json::parse(&body, fields, limits),
        FORM => form::parse(content_type, body, fields, limits),
        _ => Err(Code::UnsupportedContentType.because(format!(
            "the Content-Type is \"{}\"; send {JSON} or {FORM}",
            excerpt(content_type)
        ))),
    }
}
