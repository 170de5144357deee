//! The queue between requests and the worker. It is bounded by admission, because a job carries its
//! request's place in the server.

use std::collections::VecDeque;
use std::sync::mpsc;

/// Something that waits for the worker.
pub trait Queued {
    /// About how many ordinary pairs take as long.
    fn cost(&self) -> usize;
    /// Whether it can share a batch with others that can.
    fn can_batch(&self) -> bool;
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
    /// Waits for one job, and never for more. `None` means that no job will come again.
    pub fn wait_for_batch(&mut self, budget: usize) -> Option<Vec<T>> {
        loop {
            if let Some(batch) = self.take_batch(budget, usize::MAX) {
                return Some(batch);
            }
            self.waiting.push_back(self.channel.recv().ok()?);
        }
    }

    /// Among the jobs that cost at most `most_cost`, takes the oldest, and those that can join its
    /// batch within `budget`.
    pub fn take_batch(&mut self, budget: usize, most_cost: usize) -> Option<Vec<T>> {
        self.waiting.extend(self.channel.try_iter());
        self.waiting.retain(|job| !job.is_abandoned());
        let mut next = self.waiting.iter().position(|job| job.cost() <= most_cost)?;
        let first = self.waiting.remove(next)?;
        let mut room = if first.can_batch() { budget.saturating_sub(first.cost()) } else { 0 };
        let mut batch = vec![first];
        while let Some(job) = self.waiting.get(next).filter(|_| room > 0) {
            if job.can_batch() && job.cost() <= room.min(most_cost) {
                room -= job.cost();
                batch.extend(self.waiting.remove(next));
            } else {
                next += 1;
            }
        }
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost. Zero stands for an abandoned job, and a negative one cannot share a batch.
    impl Queued for i32 {
        fn cost(&self) -> usize {
            self.unsigned_abs() as usize
        }

        fn can_batch(&self) -> bool {
            *self > 0
        }

        fn is_abandoned(&self) -> bool {
            *self == 0
        }
    }

    fn queue_of(jobs: &[i32]) -> Receiver<i32> {
        let (sender, receiver) = channel();
        jobs.iter().for_each(|&job| sender.send(job).unwrap());
        receiver
    }

    #[test]
    fn a_lone_job_does_not_wait_for_company() {
        let (sender, mut receiver) = channel();
        sender.send(1).unwrap();
        assert_eq!(receiver.wait_for_batch(8), Some(vec![1]));
    }

    #[test]
    fn batches_keep_order_and_budget_and_skip_abandoned_jobs() {
        let mut queue = queue_of(&[1, 0, -1, 2, 1, 1, 9, 3, 0]);
        let batches = Vec::from_iter(std::iter::from_fn(|| queue.wait_for_batch(4)));
        assert_eq!(batches, [vec![1, 2, 1], vec![-1], vec![1, 3], vec![9]]);
    }

    #[test]
    fn short_jobs_can_be_taken_from_behind_long_ones() {
        let mut queue = queue_of(&[9, 1, 3, 2, -2, 5]);
        let batches = Vec::from_iter(std::iter::from_fn(|| queue.take_batch(8, 2)));
        assert_eq!(batches, [vec![1, 2], vec![-2]]);
        assert_eq!(queue.wait_for_batch(8), Some(vec![9]));
    }
}
