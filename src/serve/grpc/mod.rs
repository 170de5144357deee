//! The gRPC edge: `edsgm.v1.Matcher`, with the standard health and reflection services.

mod convert;
mod error;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::middleware::{self, Next};
use axum::response::Response;
pub(super) use error::http_status;
use prost::Message;
use tonic::{Request, Status};
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder;

use self::proto::matcher_server::{Matcher, MatcherServer, SERVICE_NAME};
use super::error::{ApiError, Code};
use super::request;
use super::service::{Admitted, Answer, Reply, Service};
use crate::matching::SetLimits;

/// The messages, the server and a client.
pub mod proto {
    tonic::include_proto!("edsgm.v1");
}

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
/// A message's flag and length.
const FRAME_HEADER: usize = 5;

pub(super) fn routes(service: &Arc<Service>) -> Result<Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut state = service.state.subscribe();
    tokio::spawn(async move {
        loop {
            let ready = state.borrow_and_update().ready().is_ok();
            for name in ["", SERVICE_NAME] {
                reporter
                    .set_service_status(
                        name,
                        if ready { ServingStatus::Serving } else { ServingStatus::NotServing },
                    )
                    .await;
            }
            let Ok(()) = state.changed().await else { return };
        }
    });
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let matcher = MatcherServer::new(Edge(service.clone()));
    let path = |method| format!("/{SERVICE_NAME}/{method}");
    // `admit` has already applied the limit on size.
    let calls =
        ["Match", "Transfer", "MatchSet"].into_iter().fold(Router::new(), |routes, method| {
            routes
                .route_service(&path(method), matcher.clone().max_decoding_message_size(usize::MAX))
        });
    Ok(calls
        .route_layer(middleware::from_fn_with_state(service.clone(), admit))
        .route_service(&path("Info"), matcher.max_decoding_message_size(1024))
        .route_service("/grpc.health.v1.Health/{method}", health.max_decoding_message_size(1024))
        .route_service(
            "/grpc.reflection.v1.ServerReflection/{method}",
            reflection().build_v1()?.max_decoding_message_size(1024),
        )
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection().build_v1alpha()?.max_decoding_message_size(1024),
        ))
}

/// tonic buffers a message before its handler runs, so admission has to come before tonic.
async fn admit(
    service: State<Arc<Service>>,
    request: axum::extract::Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let (headers, is_set) = (head.headers.clone(), head.uri.path().ends_with("/MatchSet"));
    let respond = async |admitted: Admitted, body: bytes::Bytes| {
        check_message(&body, is_set, &service.config.limits.set.limits())?;
        let mut request = axum::extract::Request::from_parts(head, Body::from(body));
        request.extensions_mut().insert(admitted);
        Ok(next.run(request).await)
    };
    service
        .admit(&headers, body, respond)
        .await
        .unwrap_or_else(|error| Status::from(error).into_http())
}

/// Refuses what would take far more memory than was sent: a length that the body does not have, and
/// millions of empty images.
fn check_message(body: &[u8], is_set: bool, limits: &SetLimits) -> Result<(), ApiError> {
    #[derive(Message)]
    struct Counted {
        #[prost(message, repeated, tag = "1")]
        images: Vec<()>,
    }
    let malformed =
        || Code::MalformedBody.because("this is not one whole gRPC message; send it again");
    let ([compressed, length @ ..], message) =
        body.split_first_chunk::<FRAME_HEADER>().ok_or_else(malformed)?;
    if u32::from_be_bytes(*length) as usize != message.len() {
        return Err(malformed());
    }
    if is_set && *compressed == 0 {
        limits.check(Counted::decode(message).map_err(|_| malformed())?.images.len(), 0)?;
    }
    Ok(())
}

/// Whether any call would admit this body as far as decoding.
#[cfg(feature = "fuzzing")]
pub fn parse_any(body: &[u8], config: &super::ServeConfig) -> bool {
    fn admits<M: Message + Default + TryInto<request::Request>>(
        body: &[u8],
        is_set: bool,
        config: &super::ServeConfig,
    ) -> bool {
        let message = check_message(body, is_set, &config.limits.set.limits())
            .ok()
            .and_then(|()| M::decode(&body[FRAME_HEADER..]).ok());
        message
            .and_then(|message| message.try_into().ok())
            .is_some_and(|request| request.check(&config.limits).is_ok())
    }
    admits::<proto::MatchRequest>(body, false, config)
        | admits::<proto::TransferRequest>(body, false, config)
        | admits::<proto::MatchSetRequest>(body, true, config)
}

struct Edge(Arc<Service>);

type Outcome<T> = Result<tonic::Response<T>, Status>;

impl Edge {
    async fn answer<M, R>(&self, request: Request<M>) -> Outcome<R>
    where
        M: TryInto<request::Request, Error = ApiError> + Send + 'static,
        R: TryFrom<Reply, Error = ApiError>,
    {
        let (_, mut extensions, message) = request.into_parts();
        let admitted = extensions
            .remove::<Admitted>()
            .ok_or_else(|| ApiError::internal("a call was not admitted"))?;
        let Answer { reply, timing } = self.0.answer(admitted, move || message.try_into()).await?;
        let mut response = tonic::Response::new(reply.try_into()?);
        response
            .metadata_mut()
            .insert("server-timing", timing.parse().map_err(ApiError::internal)?);
        Ok(response)
    }
}

#[tonic::async_trait]
impl Matcher for Edge {
    async fn r#match(
        &self,
        request: Request<proto::MatchRequest>,
    ) -> Outcome<proto::MatchResponse> {
        self.answer(request).await
    }

    async fn transfer(
        &self,
        request: Request<proto::TransferRequest>,
    ) -> Outcome<proto::TransferResponse> {
        self.answer(request).await
    }

    async fn match_set(
        &self,
        request: Request<proto::MatchSetRequest>,
    ) -> Outcome<proto::MatchSetResponse> {
        self.answer(request).await
    }

    async fn info(&self, request: Request<proto::InfoRequest>) -> Outcome<proto::InfoResponse> {
        Ok(tonic::Response::new(self.0.info(request.metadata().as_ref())?.into()))
    }
}
