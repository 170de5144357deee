//! The gRPC edge: `edsgm.v1.Matcher`, with the standard health and reflection services.
//!
//! tonic's generated server would buffer and decode a message before any limit of ours could apply.
//! So the matcher's calls, which are all unary, are plain axum handlers.

mod error;
mod reply;
mod request;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
#[cfg(feature = "internals")]
pub(super) use request::parse;
use tonic::Status;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder;

use self::error::failure;
use super::calls::{Call, Learn, MatchPair, MatchSet, TransferKeypoints};
use super::config::ServerLimits;
use super::edge::{self, SERVER_TIMING};
use super::error::{ApiError, Code};
use super::service::{Answer, Service};

/// The messages. The generated file also has a client, for the tests and the benchmarks.
mod proto {
    tonic::include_proto!("edsgm.v1");
}

const SERVICE_NAME: &str = "edsgm.v1.Matcher";
const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
/// The limit on a request for info, health or reflection.
const SMALL_MESSAGE_BYTES: usize = 1024;

type Handler = MethodRouter<Arc<Service>>;

fn calls() -> Vec<(&'static str, Handler)> {
    vec![
        ("Match", unary::<MatchPair, proto::MatchResponse>()),
        ("Learn", unary::<Learn, proto::LearnResponse>()),
        ("Transfer", unary::<TransferKeypoints, proto::TransferResponse>()),
        ("MatchSet", unary::<MatchSet, proto::MatchSetResponse>()),
        ("Info", post(async |service, request| info(service, request).await.map_err(failure))),
    ]
}

pub(super) fn routes(service: &Arc<Service>) -> anyhow::Result<Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut state = service.state.subscribe();
    tokio::spawn(async move {
        loop {
            let is_ready = state.borrow_and_update().ready().is_ok();
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in ["", SERVICE_NAME] {
                reporter.set_service_status(name, status).await;
            }
            let Ok(()) = state.changed().await else { return };
        }
    });
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = calls().into_iter().fold(Router::new(), |routes, (method, handler)| {
        routes.route(&format!("/{SERVICE_NAME}/{method}"), handler)
    });
    Ok(routes
        .with_state(service.clone())
        .route_service(
            "/grpc.health.v1.Health/{method}",
            health.max_decoding_message_size(SMALL_MESSAGE_BYTES),
        )
        .route_service(
            "/grpc.reflection.v1.ServerReflection/{method}",
            reflection().build_v1()?.max_decoding_message_size(SMALL_MESSAGE_BYTES),
        )
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection().build_v1alpha()?.max_decoding_message_size(SMALL_MESSAGE_BYTES),
        ))
}

/// The handler for the call `C`, which answers with the message `M`.
fn unary<C: Call, M: Message + From<C::Reply> + 'static>() -> Handler {
    post(async |State(service): State<Arc<Service>>, request: Request| {
        let (head, body) = request.into_parts();
        let upload = edge::upload(&service, body);
        if head.headers.get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
            return refuse_compression();
        }
        let read = |body, limits: &ServerLimits| request::parse(body, C::FIELDS, limits);
        let write = |reply| framed(&M::from(reply));
        match service.answer::<C>(edge::bearer_key(&head.headers), upload, read, write).await {
            Ok(Answer { body, timing }) => {
                ([(SERVER_TIMING, timing)], success(body)).into_response()
            }
            Err(error) => failure(error),
        }
    })
}

async fn info(service: State<Arc<Service>>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    axum::body::to_bytes(body, SMALL_MESSAGE_BYTES)
        .await
        .map_err(|_| Code::MalformedBody.because("this is not an InfoRequest, which is empty"))?;
    let info = proto::InfoResponse::from(service.info(edge::bearer_key(&head.headers))?);
    Ok(success(framed(&info)?.into()))
}

/// As the gRPC specification asks of a server that lacks the client's compression.
fn refuse_compression() -> Response {
    let status = Status::unimplemented("this server reads no compressed messages; turn that off");
    ([("grpc-accept-encoding", "identity")], status.into_http::<Body>()).into_response()
}

/// An uncompressed message, after its flag and its length.
fn framed(message: &impl Message) -> Result<Vec<u8>, ApiError> {
    let length = u32::try_from(message.encoded_len()).map_err(ApiError::internal)?;
    let mut frame = Vec::with_capacity(5 + length as usize);
    frame.push(0);
    frame.extend(length.to_be_bytes());
    message.encode(&mut frame).map_err(ApiError::internal)?;
    Ok(frame)
}

fn success(message: Bytes) -> Response {
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let frames = [Frame::data(message), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
    let body = Body::new(StreamBody::new(stream::iter(frames)));
    ([(CONTENT_TYPE, GRPC_CONTENT_TYPE)], body).into_response()
}
