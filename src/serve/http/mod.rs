//! The HTTP edge.

mod body;
mod error;
mod json;
mod multipart;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::trace::TraceLayer;

use self::body::Upload;
use super::error::{ApiError, Code};
use super::service::{Answer, Service, blocking};

type Shared = State<Arc<Service>>;

/// Serves until `shutdown`, then for as long as accepted requests may take.
pub async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/match", post(match_pair))
        .route("/info", get(info))
        .route("/healthz", get(async || Json(json!({"status": "alive"}))))
        .route("/readyz", get(async |service: Shared| service.ready().map(|_| Json(json!({"status": "ready"})))))
        .route("/metrics", get(metrics))
        .fallback(async || Code::NotFound.because("there is no such endpoint; use POST /match, or GET /info, /healthz, /readyz or /metrics"))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("this endpoint does not take that method; the Allow header lists those it does"))
        .layer(CatchPanicLayer::custom(|_| ApiError::internal("a handler panicked").into_response()))
        .layer(middleware::from_fn_with_state(service.clone(), measure))
        .layer(TraceLayer::new_for_http().on_failure(()))
        .with_state(service.clone());
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let (began, beginning) = tokio::sync::oneshot::channel();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async move {
        shutdown.await;
        began.send(()).ok();
    });
    // A connection that never finishes its headers must not hold the process up.
    let grace = async {
        beginning.await.ok();
        tokio::time::sleep(service.timeout()).await;
    };
    tokio::select! {
        result = server => result,
        () = grace => Ok(()),
    }
}

async fn measure(service: Shared, request: Request, next: Next) -> Response {
    // The route, not the path: a label must not take values that clients choose.
    let endpoint =
        request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let start = Instant::now();
    let response = next.run(request).await;
    service.metrics.requests.with_label_values(&[&endpoint, response.status().as_str()]).inc();
    service
        .metrics
        .request_seconds
        .with_label_values(&[&endpoint])
        .observe(start.elapsed().as_secs_f64());
    response
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

async fn info(service: Shared, headers: HeaderMap) -> Result<Json<Value>, ApiError> {
    service.authorise(bearer(&headers))?;
    let mut info = json!(service.ready()?);
    info["version"] = json!(env!("CARGO_PKG_VERSION"));
    info["limits"] = json!(service.config.limits);
    Ok(Json(info))
}

async fn metrics(service: Shared) -> Result<Response, ApiError> {
    let text = service.render_metrics().map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

async fn match_pair(service: Shared, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let mut upload = Upload::new(body, service.timeout());
    let work = async {
        service.authorise(bearer(&head.headers))?;
        let content_type = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        let is = |wanted| {
            content_type
                .split(';')
                .next()
                .is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted))
        };
        if !is("application/json") && !is("multipart/form-data") {
            return Err(Code::UnsupportedContentType.because(format!(
                "the Content-Type is {content_type:?}; send application/json or multipart/form-data"
            )));
        }
        let mut ticket = service.admit()?;
        let body = upload.read(|bytes| service.reserve(&mut ticket, bytes)).await?;
        let request = if is("application/json") {
            blocking(move || json::parse(&body)).await?
        } else {
            multipart::parse(content_type, body).await?
        };
        respond(service.match_pair(ticket, request).await?).await
    };
    let late = || {
        Code::DeadlineExceeded.because(format!(
            "the request took over {} s; try again, or raise --timeout-seconds",
            service.timeout().as_secs()
        ))
    };
    tokio::time::timeout(service.timeout(), work).await.map_err(|_| late())?
}

async fn respond(Answer { matching, stages }: Answer) -> Result<Response, ApiError> {
    let timing = stages
        .map(|(stage, time)| format!("{stage};dur={:.2}", time.as_secs_f64() * 1e3))
        .join(", ");
    let is_large = matching.matrix.is_some();
    let response = move || {
        Ok(([(HeaderName::from_static("server-timing"), timing)], Json(matching)).into_response())
    };
    if is_large { blocking(response).await } else { response() }
}
