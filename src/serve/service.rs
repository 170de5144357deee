//! What every protocol shares: readiness, the API key, the deadline, and a request's stages.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tracing::{Instrument, info_span};

use super::admission::{Admission, Reservation};
use super::calls::{Arguments, Call};
use super::config::{ServeConfig, ServerLimits};
use super::context::{RequestContext, Timing};
use super::error::{ApiError, Code};
use super::metrics::Metrics;
use super::templates::NamedTemplates;
use super::upload::Upload;
use super::worker::Worker;
use crate::matching::ModelInfo;

/// Parsing takes at most this many times a body's size, for unescaped strings and decoded files.
const PARSING_FACTOR: u64 = 3;
/// Writing an answer of this size takes less time than handing it to another thread.
const INLINE_ANSWER_BYTES: u64 = 64 << 10;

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
    templates: NamedTemplates,
    pub state: watch::Sender<State>,
}

pub struct Answer {
    /// Its memory stays reserved until the last byte has left, however slowly the client reads.
    pub body: Bytes,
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
        match self {
            Self::Starting => {
                Code::Unavailable.because("the model is still loading; wait for /readyz")
            }
            Self::Failed => ApiError::worker_stopped(),
            _ => Code::Unavailable
                .because("the server is shutting down; try another, or try again later"),
        }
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
    pub fn new(config: ServeConfig) -> anyhow::Result<Self> {
        Ok(Self {
            metrics: Arc::new(Metrics::new()?),
            admission: Admission::new(&config.limits),
            templates: NamedTemplates::read(&config)?,
            state: watch::Sender::default(),
            config,
        })
    }

    /// Digests are compared, so the time taken says nothing about the key.
    fn authorise(&self, offered_key: Option<&str>) -> Result<(), ApiError> {
        match &self.config.api_key {
            Some(key) if offered_key.map(Sha256::digest) != Some(Sha256::digest(key)) => {
                Err(Code::Unauthorized.because(
                    "this server needs its API key; send the header `Authorization: Bearer <key>`",
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn info(&self, offered_key: Option<&str>) -> Result<Info, ApiError> {
        self.authorise(offered_key)?;
        let limits = serde_json::to_value(self.config.limits).and_then(serde_json::from_value);
        Ok(Info {
            version: env!("CARGO_PKG_VERSION"),
            model: self.state.borrow().worker()?.info.clone(),
            limits: limits.map_err(ApiError::internal)?,
        })
    }

    /// Answers a call of the kind `C` within the deadline. The edge gives the functions that `read`
    /// and `write` its wire format.
    pub async fn answer<C: Call>(
        &self,
        offered_key: Option<&str>,
        upload: Upload,
        read: impl FnOnce(Bytes, &ServerLimits) -> Result<Arguments, ApiError> + Send + 'static,
        write: fn(C::Reply) -> Result<Vec<u8>, ApiError>,
    ) -> Result<Answer, ApiError> {
        self.authorise(offered_key)?;
        let mut state = self.state.subscribe();
        let worker_stopped = async { state.wait_for(|state| state.alive().is_err()).await.is_ok() };
        let timeout = self.config.limits.timeout();
        tokio::select! {
            answer = self.run_stages::<C>(upload, read, write) => answer,
            _ = worker_stopped => Err(ApiError::worker_stopped()),
            () = tokio::time::sleep(timeout) => Err(Code::DeadlineExceeded.because(format!(
                "the request took over {timeout:?}; try again, or raise --timeout-seconds"
            ))),
        }
    }

    /// Dropping this future, at the deadline or when the client leaves, cancels the request's work.
    async fn run_stages<C: Call>(
        &self,
        mut upload: Upload,
        read: impl FnOnce(Bytes, &ServerLimits) -> Result<Arguments, ApiError> + Send + 'static,
        write: fn(C::Reply) -> Result<Vec<u8>, ApiError>,
    ) -> Result<Answer, ApiError> {
        let worker = self.state.borrow().worker()?;
        let memory = self.admission.begin_upload()?;
        let body = upload.read(&memory).await?;
        let length = body.len() as u64;
        let ticket = self.admission.admit(memory, length)?;

        let timing = Timing::start();
        let limits = self.config.limits;
        let lanes = &self.admission.lanes;
        let check = move || C::check(read(body, &limits)?, &limits);
        let call = lanes.run(&ticket, PARSING_FACTOR * length, check);
        let call = call.instrument(info_span!("parse")).await?;
        let footprint = call.footprint(worker.info.image_size);
        ticket.memory.resize(length + footprint.working + footprint.answer)?;

        let metrics = &*self.metrics;
        let templates = &self.templates;
        let mut context =
            RequestContext { limits, metrics, lanes, templates, ticket, worker, timing };
        let reply = call.answer(&mut context).await?;
        let RequestContext { ticket, timing, .. } = context;
        let timing = timing.finish(metrics);
        let bytes = if footprint.answer <= INLINE_ANSWER_BYTES {
            write(reply)?
        } else {
            lanes.run(&ticket, footprint.answer, move || write(reply)).await?
        };
        // This is not worth failing a finished answer for, if it is a little over the estimate.
        ticket.memory.resize(bytes.len() as u64).ok();
        let body = Bytes::from_owner(ReservedBytes { bytes, _memory: ticket.memory });
        Ok(Answer { body, timing })
    }
}

struct ReservedBytes {
    bytes: Vec<u8>,
    _memory: Arc<Reservation>,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
