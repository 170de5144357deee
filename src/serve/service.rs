//! What every protocol shares: readiness, the API key, the deadline, and a request's stages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::response::Response;
use bytes::Bytes;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tracing::{Instrument, info_span};

use super::admission::{Admission, Ticket};
use super::body::{Upload, holding};
use super::config::ServeConfig;
use super::engine::Product;
use super::error::{ApiError, Code};
use super::metrics::Metrics;
use super::request::{Decoder, Request, blocking};
use super::worker::{Done, Worker};
use crate::matching::{Matching, ModelInfo, Tracks, Transfer};

/// A Hungarian step on fewer cells takes less time than handing it to another thread.
const INLINE_CELLS: usize = 1024;

#[derive(Clone, Default)]
pub enum State {
    #[default]
    Starting,
    Ready(Arc<Worker>),
    /// No longer ready, but still serving whoever has not noticed.
    Leaving(Arc<Worker>),
    Closed,
    Failed,
}

pub struct Service {
    pub config: ServeConfig,
    pub metrics: Arc<Metrics>,
    pub admission: Admission,
    pub state: watch::Sender<State>,
}

/// A request that has been let in, and the model that will answer it even if another is swapped in.
#[derive(Clone)]
pub struct Admitted {
    pub ticket: Ticket,
    /// The length of its body.
    length: u64,
    worker: Arc<Worker>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply {
    Match(Matching),
    Transfer(Transfer),
    Set(Tracks),
}

pub struct Answer {
    pub reply: Reply,
    /// The value of a `Server-Timing` header.
    pub timing: String,
}

#[derive(Serialize)]
pub struct Info {
    pub version: &'static str,
    #[serde(flatten)]
    pub model: ModelInfo,
    /// By the names of the server's flags.
    pub limits: BTreeMap<String, u64>,
}

impl State {
    fn refusal(&self) -> ApiError {
        Code::Unavailable.because(match self {
            Self::Starting => "the model is still loading; wait for /readyz",
            Self::Failed => "the worker has stopped and the server is exiting; try again later",
            _ => "the server is shutting down; try another, or try again later",
        })
    }

    pub fn ready(&self) -> Result<(), ApiError> {
        if matches!(self, Self::Ready(_)) { Ok(()) } else { Err(self.refusal()) }
    }

    pub fn alive(&self) -> Result<(), ApiError> {
        if matches!(self, Self::Failed) { Err(self.refusal()) } else { Ok(()) }
    }

    pub fn worker(&self) -> Result<Arc<Worker>, ApiError> {
        match self {
            Self::Ready(worker) | Self::Leaving(worker) => Ok(worker.clone()),
            _ => Err(self.refusal()),
        }
    }
}

impl Service {
    pub fn new(config: ServeConfig) -> Result<Self> {
        Ok(Self {
            metrics: Arc::new(Metrics::new()?),
            admission: Admission::new(&config.limits),
            state: watch::Sender::default(),
            config,
        })
    }

    /// Digests are compared, so the time taken says nothing about the key.
    fn authorise(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let offered = headers
            .get(AUTHORIZATION)
            .and_then(|value| str::from_utf8(value.as_bytes()).ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match &self.config.api_key {
            Some(key)
                if offered.map(|(_, key)| Sha256::digest(key.trim()))
                    != Some(Sha256::digest(key)) =>
            {
                Err(Code::Unauthorized.because(
                    "this server needs its API key; send the header `Authorization: Bearer <key>`",
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn info(&self, headers: &HeaderMap) -> Result<Info, ApiError> {
        self.authorise(headers)?;
        let limits = serde_json::to_value(self.config.limits).and_then(serde_json::from_value);
        Ok(Info {
            version: env!("CARGO_PKG_VERSION"),
            model: self.state.borrow().worker()?.info.clone(),
            limits: limits.map_err(ApiError::internal)?,
        })
    }

    /// Lets a request in before any of its body is read, and gives `respond` until the deadline.
    pub async fn admit<F: Future<Output = Result<Response, ApiError>>>(
        &self,
        headers: &HeaderMap,
        body: Body,
        respond: impl FnOnce(Admitted, Bytes) -> F,
    ) -> Result<Response, ApiError> {
        let (mut upload, timeout) =
            (Upload::new(body, &self.config.limits), self.config.limits.timeout());
        self.authorise(headers)?;
        let worker = self.state.borrow().worker()?;
        let (ticket, mut state) = (self.admission.admit()?, self.state.subscribe());
        let work = async {
            let (body, memory) = (upload.read(&ticket.memory).await?, ticket.memory.clone());
            Ok(holding(
                respond(Admitted { ticket, length: body.len() as u64, worker }, body).await?,
                memory,
            ))
        };
        tokio::select! {
            response = work => response,
            _ = async { state.wait_for(|state| state.alive().is_err()).await.is_ok() } => Err(State::Failed.refusal()),
            () = tokio::time::sleep(timeout) => Err(Code::DeadlineExceeded.because(format!(
                "the request took over {timeout:?}; try again, or raise --timeout-seconds"
            ))),
        }
    }

    /// Takes a request through all its stages, the first of which is `parse`.
    pub async fn answer(
        &self,
        Admitted { ticket, length, worker }: Admitted,
        parse: impl FnOnce() -> Result<Request, ApiError> + Send + 'static,
    ) -> Result<Answer, ApiError> {
        let (start, limits, side) = (Instant::now(), self.config.limits, worker.info.image_size);
        let decode = async {
            let checked = blocking(&ticket, move || parse()?.check(&limits)).await?;
            let footprint = checked.footprint(side);
            ticket.memory.resize(length + footprint)?;
            let decoder = Decoder {
                admission: &self.admission,
                ticket: &ticket,
                limits: limits.scene.limits(),
                side,
            };
            let task = checked.decode(&decoder).await?;
            ticket.memory.resize(footprint).map(|()| task)
        };
        let task = decode.instrument(info_span!("decode")).await?;
        let (decoding, observe) = (start.elapsed(), |stage, time: Duration| {
            self.metrics.stage_seconds.with_label_values(&[stage]).observe(time.as_secs_f64())
        });
        observe("decode", decoding);

        let span = info_span!("worker", timing = tracing::field::Empty);
        let done = worker.run(task, ticket.clone()).instrument(span.clone()).await;
        let Done { product, waited, times } =
            done.ok_or_else(|| State::Failed.refusal())?.map_err(ApiError::internal)?;
        let mut stages = vec![
            ("decode", decoding),
            ("queue", waited),
            ("backbone", times.backbone),
            ("head", times.head),
        ];
        span.record("timing", server_timing(&stages[1..]));
        drop(span);

        let start = Instant::now();
        let reply = self.finish(product, &ticket).instrument(info_span!("solver")).await?;
        stages.push(("solver", times.solver + start.elapsed()));
        stages[1..].iter().for_each(|&(stage, time)| observe(stage, time));
        Ok(Answer { reply, timing: server_timing(&stages) })
    }

    async fn finish(&self, product: Product, ticket: &Ticket) -> Result<Reply, ApiError> {
        let soft = match product {
            Product::Match(soft) => soft,
            Product::Transfer(transfer) => return Ok(Reply::Transfer(transfer)),
            Product::Set(tracks) => return Ok(Reply::Set(tracks)),
        };
        let is_small = soft.cell_count() <= INLINE_CELLS;
        let decide = move || soft.decide(&mut ()).map_err(ApiError::internal);
        let matching = if is_small { decide() } else { blocking(ticket, decide).await }?;
        if !matching.matches.is_empty() {
            let total: f32 = matching.matches.iter().map(|found| found.entropy).sum();
            self.metrics.entropy.observe(f64::from(total) / matching.matches.len() as f64);
        }
        Ok(Reply::Match(matching))
    }
}

fn server_timing(stages: &[(&str, Duration)]) -> String {
    let entries =
        stages.iter().map(|(stage, time)| format!("{stage};dur={:.2}", time.as_secs_f64() * 1e3));
    Vec::from_iter(entries).join(", ")
}
