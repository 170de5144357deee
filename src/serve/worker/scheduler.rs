//! The worker's loop, and how short jobs get past long ones.
//!
//! The library calls a [`Monitor`] between the slices of a long call. The worker's monitor feeds the
//! watchdog, cancels a job that nobody waits for, and runs the much shorter jobs that have arrived.
//! Any call that reports progress therefore shares the worker, with no code of its own for that.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::job::{Job, JobTimes, perform};
use super::queue::{Queued, Receiver};
use crate::matching::StageTimes;
use crate::serve::engine::Engine;
use crate::serve::metrics::Metrics;
use crate::{Error, Monitor, Stage};

/// A job may interrupt one that costs at least this many times as much.
const LEAST_COST_RATIO: usize = 4;
/// A costlier job never interrupts another, because the memory of both would be in use at once.
const MOST_INTERRUPTING_COST: usize = 24;
/// The most seconds by which either a long job or the short ones can be ahead of an equal share.
const MOST_CREDIT: f32 = 0.1;

/// When the worker last began a batch or ended a slice. It is empty while the worker is idle.
#[derive(Clone, Default)]
pub struct Heartbeat(Arc<Mutex<Option<Instant>>>);

impl Heartbeat {
    fn set(&self, time: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = time;
    }

    pub fn is_older_than(&self, most: Duration) -> bool {
        let last = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.is_some_and(|last| last.elapsed() > most)
    }
}

pub struct Scheduler {
    pub queue: Receiver<Job>,
    pub heartbeat: Heartbeat,
    pub metrics: Arc<Metrics>,
}

impl Scheduler {
    /// Runs jobs until none can come. An error means that the device is no longer to be trusted.
    pub fn run(mut self, engine: &dyn Engine) -> anyhow::Result<()> {
        loop {
            self.metrics.set_device_memory(engine.device_memory());
            self.heartbeat.set(None);
            let Some(batch) = self.queue.wait_for_batch(engine.budget()) else { return Ok(()) };
            self.run_batch(batch, engine)?;
        }
    }

    /// A batch that fails, as for lack of memory, is run again job by job, so that one bad pair does
    /// not fail the others.
    fn run_batch(&mut self, batch: Vec<Job>, engine: &dyn Engine) -> anyhow::Result<()> {
        let start = Instant::now();
        self.heartbeat.set(Some(start));
        self.metrics.batch_size.observe(batch.len() as f64);
        let mut monitor = BatchMonitor::new(self, engine, &batch);
        let outcome = perform(&batch, engine, &mut monitor);
        let BatchMonitor { stages, paused, device_fault, .. } = monitor;
        device_fault.map_or(Ok(()), Err)?;

        let Err(error) = outcome else {
            for job in batch {
                let waited = start - job.queued_at + paused;
                job.finish(Ok(JobTimes { waited, stages }));
            }
            return Ok(());
        };
        match error {
            Error::Cancelled => return Ok(()),
            Error::Input { .. } | Error::Labels(_) | Error::Template(_) => {}
            _ => engine.check().with_context(|| format!("after a batch failed ({error})"))?,
        }
        match <[Job; 1]>::try_from(batch) {
            Ok([job]) => job.finish(Err(error)),
            Err(jobs) => jobs.into_iter().try_for_each(|job| self.run_batch(vec![job], engine))?,
        }
        Ok(())
    }
}

struct BatchMonitor<'a> {
    scheduler: &'a mut Scheduler,
    engine: &'a dyn Engine,
    batch: &'a [Job],
    /// The cost of the longest job that may interrupt this batch.
    most_cost: usize,
    /// The seconds that short jobs may take now. Each slice of this batch earns them as much time.
    credit: f32,
    slice_start: Instant,
    paused: Duration,
    stages: StageTimes,
    /// An interrupting job found that the device has failed.
    device_fault: Option<anyhow::Error>,
}

impl<'a> BatchMonitor<'a> {
    fn new(scheduler: &'a mut Scheduler, engine: &'a dyn Engine, batch: &'a [Job]) -> Self {
        let longest = batch.iter().map(Job::cost).max().unwrap_or(0);
        Self {
            scheduler,
            engine,
            batch,
            most_cost: (longest / LEAST_COST_RATIO).min(MOST_INTERRUPTING_COST),
            credit: 0.0,
            slice_start: Instant::now(),
            paused: Duration::ZERO,
            stages: StageTimes::default(),
            device_fault: None,
        }
    }

    fn is_over(&self) -> bool {
        self.device_fault.is_some() || self.batch.iter().all(Job::is_abandoned)
    }

    fn run_short_jobs(&mut self) {
        self.credit += self.slice_start.elapsed().as_secs_f32();
        while self.credit > 0.0 && !self.is_over() {
            let queue = &mut self.scheduler.queue;
            let Some(batch) = queue.take_batch(self.engine.budget(), self.most_cost) else { break };
            let start = Instant::now();
            self.device_fault = self.scheduler.run_batch(batch, self.engine).err();
            self.paused += start.elapsed();
            self.credit -= start.elapsed().as_secs_f32();
        }
        self.credit = self.credit.clamp(-MOST_CREDIT, MOST_CREDIT);
        self.slice_start = Instant::now();
    }
}

impl Monitor for BatchMonitor<'_> {
    fn progress(&mut self, _: f32) -> crate::Result<()> {
        if self.most_cost > 0 {
            self.run_short_jobs();
        }
        self.scheduler.heartbeat.set(Some(Instant::now()));
        if self.is_over() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn spent(&mut self, stage: Stage, time: Duration) {
        self.stages.spent(stage, time);
    }
}
