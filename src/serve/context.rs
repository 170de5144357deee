//! What a call can use while it answers a request: the decoding threads and the worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{Instrument, info_span};

use super::admission::{Lane, Lanes, Ticket};
use super::config::ServerLimits;
use super::engine::Handover;
use super::error::ApiError;
use super::metrics::Metrics;
use super::templates::NamedTemplates;
use super::worker::{Done, Worker};
use crate::Monitor;
use crate::matching::{Matcher, Pair, SoftMatching};

pub struct RequestContext<'a> {
    pub limits: ServerLimits,
    pub metrics: &'a Metrics,
    pub lanes: &'a Lanes,
    pub templates: &'a NamedTemplates,
    pub ticket: Ticket,
    /// The model that answers this request, even if another is swapped in meanwhile.
    pub worker: Arc<Worker>,
    pub timing: Timing,
}

/// The time that a request has spent in each stage.
pub struct Timing {
    /// When the request's body was whole.
    start: Instant,
    decode: Duration,
    queue: Duration,
    backbone: Duration,
    head: Duration,
    solver: Duration,
}

impl RequestContext<'_> {
    /// Runs the backbone and the head on a pair.
    pub async fn match_pair(&mut self, pair: Pair) -> Result<SoftMatching, ApiError> {
        let job = self.worker.match_pair(&self.ticket, pair);
        let described = match self.timing.on_worker(self.metrics, job).await? {
            Handover::Matched(soft) => return Ok(soft),
            Handover::Described(described) => described,
        };
        let start = Instant::now();
        let head =
            self.lanes.quick.run(&self.ticket, 0, move |monitor| Ok(described.run_head(monitor)?));
        let soft = head.instrument(info_span!("head")).await?;
        self.timing.head += start.elapsed();
        Ok(soft)
    }

    /// See [`Worker::run`].
    pub async fn run<T: Send + 'static>(
        &mut self,
        cost: usize,
        task: impl Fn(&Matcher, &mut dyn Monitor) -> crate::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.timing.on_worker(self.metrics, self.worker.run(&self.ticket, cost, task)).await
    }

    /// Runs a last step that needs no model, so that the worker can go on. With no lane it runs in
    /// place, which suits work that takes less time than handing it to another thread.
    pub async fn solve<T: Send + 'static>(
        &mut self,
        lane: Option<&Lane>,
        task: impl FnOnce(&mut dyn Monitor) -> crate::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let start = Instant::now();
        let span = info_span!("solver");
        let solved = match lane {
            Some(lane) => {
                lane.run(&self.ticket, 0, |monitor| Ok(task(monitor)?)).instrument(span).await?
            }
            None => span.in_scope(|| task(&mut ()))?,
        };
        self.timing.solver += start.elapsed();
        Ok(solved)
    }
}

impl Timing {
    pub fn start() -> Self {
        let zero = Duration::ZERO;
        let start = Instant::now();
        Self { start, decode: zero, queue: zero, backbone: zero, head: zero, solver: zero }
    }

    /// Ends the stage of decoding, and waits for the request's job.
    async fn on_worker<T>(
        &mut self,
        metrics: &Metrics,
        job: impl Future<Output = Done<T>>,
    ) -> Result<T, ApiError> {
        self.decode = self.start.elapsed();
        metrics.observe_stage("decode", self.decode);
        let span = info_span!("worker", timing = tracing::field::Empty);
        let (result, times) = job.instrument(span.clone()).await?;
        self.queue = times.waited;
        self.backbone = times.stages.backbone;
        self.head = times.stages.head;
        self.solver = times.stages.solver;
        span.record("timing", server_timing(&self.after_decoding()));
        Ok(result)
    }

    fn after_decoding(&self) -> [(&'static str, Duration); 4] {
        let Self { queue, backbone, head, solver, .. } = *self;
        [("queue", queue), ("backbone", backbone), ("head", head), ("solver", solver)]
    }

    /// Adds the times to the metrics, and returns them as the value of a `Server-Timing` header.
    pub fn finish(self, metrics: &Metrics) -> String {
        let stages = self.after_decoding();
        stages.iter().for_each(|&(stage, time)| metrics.observe_stage(stage, time));
        server_timing(&[&[("decode", self.decode)], &stages[..]].concat())
    }
}

fn server_timing(stages: &[(&str, Duration)]) -> String {
    let entries =
        stages.iter().map(|(stage, time)| format!("{stage};dur={:.2}", time.as_secs_f64() * 1e3));
    Vec::from_iter(entries).join(", ")
}
