//! The thread that owns a model and its device, and the watchdog over it.

mod job;
mod queue;
mod scheduler;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
pub use job::JobTimes;
use tokio::sync::oneshot;

use self::job::{Job, Work};
use self::scheduler::{Heartbeat, Scheduler};
use super::admission::Ticket;
use super::config::ServeConfig;
use super::engine::{Engine, Handover};
use super::error::ApiError;
use super::metrics::Metrics;
use crate::Monitor;
use crate::matching::{Matcher, ModelInfo, Pair};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub type Loader = Arc<dyn Fn(&ServeConfig) -> Result<Box<dyn Engine>> + Send + Sync>;

/// A job's result, and how long the job took.
pub type Done<T> = Result<(T, JobTimes), ApiError>;

/// A model that is ready. When this is dropped, its thread finishes the queue and ends.
pub struct Worker {
    pub info: ModelInfo,
    queue: queue::Sender<Job>,
}

impl Worker {
    /// Loads a model on a new thread. The future that comes with it is the watchdog: it ends when the
    /// thread does, or fails when the thread panics, hangs or loses its device.
    pub async fn start(
        load: Loader,
        config: ServeConfig,
        metrics: Arc<Metrics>,
    ) -> Result<(Self, impl Future<Output = Result<()>>)> {
        let (announce, loaded) = oneshot::channel();
        let (report, ended) = oneshot::channel();
        let (queue, jobs) = queue::channel();
        let heartbeat = Heartbeat::default();
        let patience = Duration::from_secs(config.hang_seconds.get().into());
        let scheduler = Scheduler { queue: jobs, heartbeat: heartbeat.clone(), metrics };
        std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
            match load(&config) {
                Ok(engine) => {
                    announce.send(Ok(Self { info: engine.info(), queue })).ok();
                    report.send(scheduler.run(&*engine)).ok();
                }
                Err(error) => drop(announce.send(Err(error))),
            }
        })?;
        let worker = loaded.await.context("the worker panicked while loading")??;
        Ok((worker, watch(heartbeat, patience, ended)))
    }

    /// Does the worker's part of matching a pair, in a batch with the others that are waiting.
    pub async fn match_pair(&self, ticket: &Ticket, pair: Pair) -> Done<Handover> {
        let cost = Pair::cost(&[&pair]).ordinary_pairs();
        self.submit(ticket, cost, |sender| Work::Pair(Box::new(pair), sender)).await
    }

    /// Runs `task`, which takes about as long as `cost` ordinary pairs. A long task must call its
    /// monitor several times a second.
    pub async fn run<T: Send + 'static>(
        &self,
        ticket: &Ticket,
        cost: usize,
        task: impl Fn(&Matcher, &mut dyn Monitor) -> crate::Result<T> + Send + 'static,
    ) -> Done<T> {
        let work = |sender: mpsc::Sender<T>| {
            Work::Alone(Box::new(move |matcher, monitor| {
                sender.send(task(matcher, monitor)?).ok();
                Ok(())
            }))
        };
        self.submit(ticket, cost, work).await
    }

    async fn submit<T>(
        &self,
        ticket: &Ticket,
        cost: usize,
        work: impl FnOnce(mpsc::Sender<T>) -> Work,
    ) -> Done<T> {
        let (send_result, result) = mpsc::channel();
        let (send_outcome, outcome) = oneshot::channel();
        let job = Job {
            work: work(send_result),
            cost: cost.max(1),
            queued_at: Instant::now(),
            outcome: send_outcome,
            ticket: ticket.clone(),
        };
        self.queue.send(job).map_err(|_| ApiError::worker_stopped())?;
        let times = outcome.await.map_err(|_| ApiError::worker_stopped())??;
        Ok((result.try_recv().map_err(ApiError::internal)?, times))
    }
}

async fn watch(
    heartbeat: Heartbeat,
    patience: Duration,
    mut ended: oneshot::Receiver<Result<()>>,
) -> Result<()> {
    while !heartbeat.is_older_than(patience) {
        if let Ok(result) = tokio::time::timeout(WATCH_INTERVAL, &mut ended).await {
            return result.map_err(|_| anyhow!("the worker panicked"))?;
        }
    }
    bail!("the worker has hung: it has made no progress for {patience:?} (--hang-seconds)")
}
