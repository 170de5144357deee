//! The one thread that owns the model and its device.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use image::RgbImage;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::error::ApiError;
use super::queue::{Queued, Receiver};
use super::service::Service;
use crate::matching::{MatchOptions, Matcher, Matching, Pair, StageTimes};
use crate::scene::{Graph, Rect, Scene};

const GPU_BATCH: usize = 64;
/// A soft matching of this many cells takes about as long as the backbone does for one pair.
const CELLS_PER_COST: usize = 100_000;

pub struct Job {
    pub pair: Pair,
    pub queued_at: Instant,
    pub reply: oneshot::Sender<Result<Done, ApiError>>,
    /// The request's place in the server, held even if its client goes away.
    pub place: OwnedSemaphorePermit,
}

pub struct Done {
    pub matching: Matching,
    pub waited: Duration,
    pub times: StageTimes,
}

impl Job {
    /// The place is freed first, so that a client's next request finds it.
    fn finish(self, result: Result<Done, ApiError>) {
        drop(self.place);
        self.reply.send(result).ok();
    }
}

impl Queued for Job {
    fn cost(&self) -> usize {
        1 + self.pair.source.graph.node_count().max(self.pair.target.graph.node_count()).pow(2)
            / CELLS_PER_COST
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

/// Starts the worker. The result tells why it stopped, and closes unanswered if it panicked.
pub fn spawn(
    service: Arc<Service>,
    queue: Receiver<Job>,
) -> Result<oneshot::Receiver<anyhow::Error>> {
    let (report, stopped) = oneshot::channel();
    std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
        let Err(error) = work(&service, queue);
        report.send(error).ok();
    })?;
    Ok(stopped)
}

fn work(service: &Service, mut queue: Receiver<Job>) -> Result<Infallible> {
    let matcher = Matcher::load(&service.config.model, &service.config.runtime)?;
    let info = matcher.info();
    matcher.match_pair(&blank_pair(info.image_size)).context("the model failed its warm-up")?;
    let default_budget =
        if info.device == "cpu" { rayon::current_num_threads() } else { GPU_BATCH };
    let budget = service.config.max_batch.map_or(default_budget, usize::from);
    service.set_ready(info);
    loop {
        let jobs = queue.next_batch(budget).context("the queue closed")?;
        service.metrics.batch_size.observe(jobs.len() as f64);
        answer(jobs, &|pairs| matcher.match_batch(pairs));
    }
}

type Engine<'a> = dyn Fn(&[&Pair]) -> Result<(Vec<Matching>, StageTimes)> + 'a;

/// A batch that fails is run again pair by pair, so that one bad pair does not fail the others.
fn answer(jobs: Vec<Job>, engine: &Engine) {
    let start = Instant::now();
    match engine(&jobs.iter().map(|job| &job.pair).collect::<Vec<_>>()) {
        Ok((matchings, times)) => {
            for (job, matching) in jobs.into_iter().zip(matchings) {
                let waited = start - job.queued_at;
                job.finish(Ok(Done { matching, waited, times }));
            }
        }
        Err(_) if jobs.len() > 1 => jobs.into_iter().for_each(|job| answer(vec![job], engine)),
        Err(error) => jobs.into_iter().for_each(|job| job.finish(Err(ApiError::internal(&error)))),
    }
}

fn blank_pair(side: u32) -> Pair {
    let graph = Graph::new(&[[2.0, 2.0], [9.0, 3.0], [5.0, 8.0]], Rect::of_size(10, 10));
    let scene = Scene { pixels: RgbImage::new(side, side), graph };
    Pair { source: scene.clone(), target: scene, options: MatchOptions::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_pair_does_not_fail_its_batch_mates() {
        let places = Arc::new(tokio::sync::Semaphore::new(3));
        let job = |side| {
            let (reply, answer) = oneshot::channel();
            (
                Job {
                    pair: blank_pair(side),
                    queued_at: Instant::now(),
                    reply,
                    place: places.clone().try_acquire_owned().unwrap(),
                },
                answer,
            )
        };
        let (jobs, answers): (Vec<_>, Vec<_>) = [1, 13, 2].map(job).into_iter().unzip();
        answer(jobs, &|pairs| {
            let sides = pairs.iter().map(|pair| pair.source.pixels.width());
            anyhow::ensure!(sides.clone().all(|side| side != 13), "unlucky");
            let matching = |side: u32| Matching {
                model: side.to_string(),
                matches: vec![],
                unmatched_source: vec![],
                unmatched_target: vec![],
                matrix: None,
            };
            Ok((sides.map(matching).collect(), StageTimes::default()))
        });
        let names = answers
            .into_iter()
            .map(|mut answer| answer.try_recv().unwrap().ok().map(|done| done.matching.model));
        assert_eq!(names.collect::<Vec<_>>(), [Some("1".to_owned()), None, Some("2".to_owned())]);
    }
}
