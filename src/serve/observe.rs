//! A request's id, span, log line and metrics, whichever protocol brought it.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::edge::REQUEST_ID;
use super::error::Code;
use super::service::Service;

/// The status counted for a client that left before its answer, as nginx does.
const CLIENT_GONE: u16 = 499;

pub async fn observe(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    // The route, not the path: a label must not take values that clients choose.
    let endpoint =
        request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let id = request_id(&request);
    // Probes and scrapes would drown out the calls.
    let is_call = request.method() == Method::POST && !endpoint.starts_with("/grpc.");
    let span = if is_call {
        tracing::info_span!(
            "request",
            id,
            endpoint,
            otel.name = endpoint,
            otel.kind = "server",
            status = tracing::field::Empty
        )
    } else {
        Span::none()
    };
    span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(request.headers())))
        .ok();

    let mut record = Record {
        service,
        endpoint,
        span: span.clone(),
        is_call,
        start: Instant::now(),
        status: CLIENT_GONE,
    };
    let mut response = next.run(request).instrument(span).await;
    record.status = counted_status(&response).as_u16();
    response.headers_mut().extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    response
}

/// A failed gRPC call has the HTTP status 200, so it counts under the one that its error has in the
/// HTTP API.
fn counted_status(response: &Response) -> StatusCode {
    let grpc_status = response.headers().get(tonic::Status::GRPC_STATUS);
    match response.extensions().get::<Code>() {
        Some(code) => code.http_status(),
        None if grpc_status.is_some_and(|status| status != "0") => StatusCode::BAD_REQUEST,
        None => response.status(),
    }
}

/// The client's own id, if it is plain enough to stand in a log.
fn request_id(request: &Request) -> String {
    let is_plain = |id: &&str| {
        (1..=128).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/+=".contains(&byte))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_plain);
    given.map_or_else(|| format!("{:032x}", rand::random::<u128>()), str::to_owned)
}

/// Written when it is dropped, so that a request whose client has gone is counted too.
struct Record {
    service: Arc<Service>,
    endpoint: String,
    span: Span,
    is_call: bool,
    start: Instant,
    status: u16,
}

impl Drop for Record {
    fn drop(&mut self) {
        let metrics = &self.service.metrics;
        let seconds = self.start.elapsed().as_secs_f64();
        metrics.requests.with_label_values(&[&self.endpoint, &self.status.to_string()]).inc();
        // Refusals take no time, and would make an overloaded server look fast.
        if self.status != 429 {
            metrics.request_seconds.with_label_values(&[&self.endpoint]).observe(seconds);
        }
        self.span.record("status", i64::from(self.status));
        if self.is_call && self.service.config.log_requests {
            self.span.in_scope(|| tracing::info!(seconds, "answered"));
        }
    }
}
