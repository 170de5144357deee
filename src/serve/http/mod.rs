//! The HTTP edge.

mod endpoint;
mod error;
mod form;
mod json;
mod multipart;
mod openapi;
mod playground;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
#[cfg(feature = "internals")]
pub use endpoint::parse;
use serde::Serialize;
use tower_http::cors::{AllowOrigin, CorsLayer};

use self::endpoint::{Endpoint, JSON, Operation};
use super::calls::{Learn, MatchPair, MatchSet, TemplateFile, TransferKeypoints};
use super::edge::{REQUEST_ID, SERVER_TIMING, bearer_key};
use super::error::{ApiError, Code};
use super::service::{Info, Service};

type Shared = State<Arc<Service>>;

#[derive(Serialize)]
struct Health {
    status: &'static str,
}

fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::json::<MatchPair>(Operation {
            path: "/match",
            id: "match",
            summary: "Match the keypoints of two photos",
            request_schema: "MatchRequest",
            answer_schema: "Matching",
        }),
        Endpoint::new::<Learn>(
            Operation {
                path: "/learn",
                id: "learn",
                summary: "Learn a template from labelled photos",
                request_schema: "LearnRequest",
                answer_schema: "Template",
            },
            "application/octet-stream",
            |TemplateFile(bytes)| Ok(bytes),
        ),
        Endpoint::json::<TransferKeypoints>(Operation {
            path: "/transfer",
            id: "transfer",
            summary: "Find the keypoints of labelled photos, or of a template, in a photo that has none",
            request_schema: "TransferRequest",
            answer_schema: "Transfer",
        }),
        Endpoint::json::<MatchSet>(Operation {
            path: "/match/set",
            id: "matchSet",
            summary: "Find cycle-consistent tracks through many photos",
            request_schema: "SetRequest",
            answer_schema: "Tracks",
        }),
    ]
}

pub fn routes(service: &Arc<Service>) -> anyhow::Result<Router> {
    let endpoints = endpoints();
    let document = Bytes::from(openapi::document(&endpoints)?.to_string());
    let routes = endpoints
        .into_iter()
        .fold(Router::new(), |routes, endpoint| {
            routes.route(endpoint.operation.path, endpoint.handler)
        })
        .route("/info", get(info))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(([(CONTENT_TYPE, JSON)], document)))
        .merge(playground::routes())
        .fallback(async || {
            Code::NotFound.because("there is no such endpoint; /openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Code::MethodNotAllowed
                .because("this endpoint does not take that method; see the Allow header")
        })
        .with_state(service.clone());
    let origins = match &service.config.cors_origin {
        origins if origins.is_empty() => return Ok(routes),
        origins if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        origins => AllowOrigin::list(origins.clone()),
    };
    Ok(routes.layer(
        CorsLayer::new()
            .allow_origin(origins)
            .allow_methods([Method::GET, Method::POST])
            .allow_headers([AUTHORIZATION, CONTENT_TYPE, REQUEST_ID])
            .expose_headers([SERVER_TIMING, RETRY_AFTER, REQUEST_ID]),
    ))
}

async fn info(service: Shared, headers: HeaderMap) -> Result<Json<Info>, ApiError> {
    service.info(bearer_key(&headers)).map(Json)
}

async fn health(service: Shared) -> Result<Json<Health>, ApiError> {
    service.state.borrow().alive().map(|()| Json(Health { status: "alive" }))
}

async fn readiness(service: Shared) -> Result<Json<Health>, ApiError> {
    service.state.borrow().ready().map(|()| Json(Health { status: "ready" }))
}

async fn metrics(service: Shared) -> Result<Response, ApiError> {
    let text = service.metrics.render(&service.admission).map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
