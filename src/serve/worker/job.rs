//! What a request hands to the worker.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::queue::Queued;
use crate::matching::{Matcher, Pair, StageTimes};
use crate::serve::admission::Ticket;
use crate::serve::engine::{Engine, Handover};
use crate::{Monitor, Result};

type Task = Box<dyn Fn(&Matcher, &mut dyn Monitor) -> Result<()> + Send>;

/// Each kind sends its result through a channel of its own type.
pub enum Work {
    /// A pair, which can share a batch with others.
    Pair(Box<Pair>, mpsc::Sender<Handover>),
    /// Any other use of the model.
    Alone(Task),
}

pub struct Job {
    pub work: Work,
    pub cost: usize,
    pub queued_at: Instant,
    pub outcome: oneshot::Sender<Result<JobTimes>>,
    pub ticket: Ticket,
}

pub struct JobTimes {
    /// The time in the queue, and between the job's slices while shorter jobs ran.
    pub waited: Duration,
    /// These are the times of the whole batch.
    pub stages: StageTimes,
}

impl Job {
    /// The ticket goes first, so that a client's next request finds its place free.
    pub fn finish(self, outcome: Result<JobTimes>) {
        drop(self.ticket);
        self.outcome.send(outcome).ok();
    }
}

impl Queued for Job {
    fn cost(&self) -> usize {
        self.cost
    }

    fn can_batch(&self) -> bool {
        matches!(self.work, Work::Pair(..))
    }

    fn is_abandoned(&self) -> bool {
        self.outcome.is_closed()
    }
}

/// Does the work of a batch, and sends each job's result.
pub fn perform(batch: &[Job], engine: &dyn Engine, monitor: &mut dyn Monitor) -> Result<()> {
    let mut pairs = Vec::new();
    let mut senders = Vec::new();
    for job in batch {
        match &job.work {
            Work::Alone(task) => task(engine.matcher()?, monitor)?,
            Work::Pair(pair, sender) => {
                pairs.push(&**pair);
                senders.push(sender);
            }
        }
    }
    if !pairs.is_empty() {
        for (sender, handover) in senders.into_iter().zip(engine.match_pairs(&pairs, monitor)?) {
            sender.send(handover).ok();
        }
    }
    Ok(())
}
