//! What every protocol shares: readiness, admission, decoding, and the trip through the queue.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::config::ServeConfig;
use super::error::{ApiError, Code};
use super::metrics::Metrics;
use super::queue::Sender;
use super::worker::{Done, Job};
use crate::matching::{MatchOptions, Matching, ModelInfo, Pair};
use crate::scene::{Photo, Point, Rect, Scene};

pub struct SideRequest {
    pub image: Bytes,
    pub keypoints: Vec<Point>,
    pub bbox: Option<Rect>,
}

pub struct MatchRequest {
    pub source: SideRequest,
    pub target: SideRequest,
    pub options: MatchOptions,
}

pub struct Answer {
    pub matching: Matching,
    pub stages: [(&'static str, Duration); 5],
}

/// A request's place in the server, and the memory set aside for its body.
pub struct Ticket {
    place: OwnedSemaphorePermit,
    memory: OwnedSemaphorePermit,
}

pub struct Service {
    pub config: ServeConfig,
    pub metrics: Metrics,
    queue: Sender<Job>,
    model: OnceLock<ModelInfo>,
    draining: AtomicBool,
    places: Arc<Semaphore>,
    /// Both count KiB.
    body_memory: Arc<Semaphore>,
    decoding_memory: Arc<Semaphore>,
}

impl Service {
    pub fn new(config: ServeConfig, queue: Sender<Job>) -> Result<Self> {
        let semaphore = |permits: u32| Arc::new(Semaphore::new(permits as usize));
        let memory = config.limits.memory_mib.get().saturating_mul(1024);
        Ok(Self {
            metrics: Metrics::new()?,
            queue,
            model: OnceLock::new(),
            draining: AtomicBool::new(false),
            places: semaphore(config.limits.max_queue.get()),
            body_memory: semaphore(memory),
            decoding_memory: semaphore(memory),
            config,
        })
    }

    pub fn set_ready(&self, model: ModelInfo) {
        self.metrics
            .model_info
            .with_label_values(&[
                env!("CARGO_PKG_VERSION"),
                &model.model,
                &model.device,
                model.precision,
            ])
            .set(1);
        self.model.get_or_init(|| model);
        tracing::info!("ready");
    }

    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    /// The model, if the server is taking work.
    pub fn ready(&self) -> Result<&ModelInfo, ApiError> {
        if self.draining.load(Ordering::Relaxed) {
            return Err(Code::Unavailable
                .because("the server is shutting down; try another, or try again later"));
        }
        self.model.get().ok_or_else(|| {
            Code::Unavailable.because("the model is still loading; wait for /readyz")
        })
    }

    /// Digests are compared, so the time taken says nothing about the key.
    pub fn authorise(&self, offered: Option<&str>) -> Result<(), ApiError> {
        match &self.config.api_key {
            Some(key) if offered.map(Sha256::digest) != Some(Sha256::digest(key)) => {
                Err(Code::Unauthorized.because(
                    "this server needs its API key; send the header `Authorization: Bearer <key>`",
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.config.limits.timeout_seconds.get().into())
    }

    /// Lets a request in, before any of its body is read.
    pub fn admit(&self) -> Result<Ticket, ApiError> {
        self.ready()?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| full())?;
        Ok(Ticket {
            place,
            memory: self.body_memory.clone().try_acquire_many_owned(0).map_err(|_| full())?,
        })
    }

    /// Checks that a body may grow to `bytes`, and sets the memory aside.
    pub fn reserve(&self, ticket: &mut Ticket, bytes: u64) -> Result<(), ApiError> {
        let most = self.config.limits.max_body_mib;
        if bytes > u64::from(most.get()) << 20 {
            return Err(Code::BodyTooLarge.because(format!("the body is past the limit of {most} MiB; send smaller photos, or raise --max-body-mib")));
        }
        let more = self.permits_for(bytes).saturating_sub(ticket.memory.num_permits() as u32);
        ticket
            .memory
            .merge(self.body_memory.clone().try_acquire_many_owned(more).map_err(|_| full())?);
        Ok(())
    }

    fn permits_for(&self, bytes: u64) -> u32 {
        bytes.div_ceil(1024).min(self.config.limits.memory_mib.get().saturating_mul(1024).into())
            as u32
    }

    /// The metrics as they stand.
    pub fn render_metrics(&self) -> Result<String> {
        let admitted =
            i64::from(self.config.limits.max_queue.get()) - self.places.available_permits() as i64;
        self.metrics.queue_depth.set(admitted);
        self.metrics.render()
    }

    pub async fn match_pair(
        &self,
        ticket: Ticket,
        request: MatchRequest,
    ) -> Result<Answer, ApiError> {
        let start = Instant::now();
        let (source, target) = tokio::join!(
            self.decode("source", request.source),
            self.decode("target", request.target)
        );
        let pair = Pair { source: source?, target: target?, options: request.options };
        drop(ticket.memory);

        let (queued_at, (reply, answer)) = (Instant::now(), oneshot::channel());
        let stopped = || {
            Code::Unavailable
                .because("the worker has stopped and the server is exiting; try again later")
        };
        self.queue
            .send(Job { pair, queued_at, reply, place: ticket.place })
            .map_err(|_| stopped())?;
        let Done { matching, waited, times } = answer.await.map_err(|_| stopped())??;

        let stages = [
            ("decode", queued_at - start),
            ("queue", waited),
            ("backbone", times.backbone),
            ("head", times.head),
            ("solver", times.solver),
        ];
        for (stage, time) in stages {
            self.metrics.stage_seconds.with_label_values(&[stage]).observe(time.as_secs_f64());
        }
        if !matching.matches.is_empty() {
            let total: f32 = matching.matches.iter().map(|found| found.entropy).sum();
            self.metrics.entropy.observe(f64::from(total) / matching.matches.len() as f64);
        }
        Ok(Answer { matching, stages })
    }

    /// Checks everything that the header allows, and only then waits for the memory to decode.
    async fn decode(&self, name: &'static str, side: SideRequest) -> Result<Scene, ApiError> {
        let (limits, size) =
            (self.config.limits.scene, self.model.get().map_or(0, |model| model.image_size));
        let blame = move |error| ApiError::in_side(name, error);
        let (side, cost) = blocking(move || {
            let photo = Photo::open(&side.image, &limits).map_err(blame)?;
            crate::scene::checked_crop(photo.bounds(), &side.keypoints, side.bbox, &limits)
                .map_err(blame)?;
            let cost = photo.decoding_cost();
            Ok((side, cost))
        })
        .await?;
        let memory = self
            .decoding_memory
            .clone()
            .acquire_many_owned(self.permits_for(cost))
            .await
            .map_err(ApiError::internal)?;
        blocking(move || {
            let _held = memory;
            Scene::new(
                &Photo::open(&side.image, &limits).map_err(blame)?,
                &side.keypoints,
                side.bbox,
                size,
                &limits,
            )
            .map_err(blame)
        })
        .await
    }
}

fn full() -> ApiError {
    Code::QueueFull.because("the queue is full; try again after the Retry-After delay")
}

/// Runs work that would hold up the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}
