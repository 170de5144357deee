//! The queue between requests and the worker. It is bounded by admission: a job carries its
//! request's place in the server.

use std::collections::VecDeque;
use std::sync::mpsc;

/// Something that waits for the worker.
pub trait Queued {
    /// Its share of a batch's budget.
    fn cost(&self) -> usize;
    /// Whether its client has gone, or its deadline has passed.
    fn is_abandoned(&self) -> bool;
}

pub type Sender<T> = mpsc::Sender<T>;

pub struct Receiver<T> {
    channel: mpsc::Receiver<T>,
    waiting: VecDeque<T>,
}

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, channel) = mpsc::channel();
    (sender, Receiver { channel, waiting: VecDeque::new() })
}

impl<T: Queued> Receiver<T> {
    /// Waits for one job, and adds those that have gathered behind it while they fit `budget`. It
    /// never waits for more. `None` means that no job will come again.
    pub fn next_batch(&mut self, budget: usize) -> Option<Vec<T>> {
        loop {
            self.waiting.extend(self.channel.try_iter());
            self.waiting.retain(|job| !job.is_abandoned());
            if !self.waiting.is_empty() {
                break;
            }
            self.waiting.push_back(self.channel.recv().ok()?);
        }
        let mut total = 0;
        let fits = self.waiting.iter().take_while(|job| {
            total += job.cost();
            total <= budget
        });
        let count = fits.count().max(1);
        Some(self.waiting.drain(..count).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost; zero stands for an abandoned job.
    impl Queued for usize {
        fn cost(&self) -> usize {
            *self
        }

        fn is_abandoned(&self) -> bool {
            *self == 0
        }
    }

    #[test]
    fn a_lone_job_does_not_wait_for_company() {
        let (sender, mut receiver) = channel();
        sender.send(1).unwrap();
        assert_eq!(receiver.next_batch(8), Some(vec![1]));
    }

    #[test]
    fn batches_keep_order_and_budget_and_skip_abandoned_jobs() {
        let (sender, mut receiver) = channel();
        [1, 0, 2, 1, 1, 9, 3, 0].into_iter().for_each(|job| sender.send(job).unwrap());
        drop(sender);
        let batches: Vec<_> = std::iter::from_fn(|| receiver.next_batch(4)).collect();
        assert_eq!(batches, [vec![1, 2, 1], vec![1], vec![9], vec![3]]);
    }
}
