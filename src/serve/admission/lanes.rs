//! The threads and memory for parsing, decoding photos and writing large answers.
//!
//! Such work cannot be paused, and a huge photo takes seconds. So there are two lanes, each with
//! threads and memory of its own, and quick work never waits behind slow work.

use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

use super::Ticket;
use crate::serve::error::ApiError;
use crate::{Error, Monitor};

/// The quick lane has one of this many parts of the memory.
const QUICK_DIVISOR: u64 = 8;
/// Work is quick if it needs at most one of this many parts of the memory.
const QUICK_WORK_DIVISOR: u64 = 32;
/// The work that waits in a lane may need all of the memory this many times over. A small file can
/// hold a huge photo, and a longer line of those would not be through by its deadline.
const BACKLOG: u64 = 16;
/// The most photos of one list that are in a lane at once, so that other requests get their turn.
pub const MOST_AT_ONCE: usize = BACKLOG as usize / 2;

pub struct Lanes {
    pub quick: Lane,
    pub slow: Lane,
    most_quick_bytes: u64,
}

/// The semaphores for memory count KiB.
pub struct Lane {
    threads: Arc<Semaphore>,
    memory: Arc<Semaphore>,
    memory_kib: u32,
    backlog: Semaphore,
}

fn kib(bytes: u64) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}

impl Lanes {
    pub fn new(memory: u64) -> Self {
        let lane = |bytes| Lane {
            threads: Arc::new(Semaphore::new(rayon::current_num_threads())),
            memory: Arc::new(Semaphore::new(kib(bytes) as usize)),
            memory_kib: kib(bytes),
            backlog: Semaphore::new(kib(BACKLOG * memory) as usize),
        };
        Self {
            quick: lane(memory / QUICK_DIVISOR),
            slow: lane(memory - memory / QUICK_DIVISOR),
            most_quick_bytes: memory / QUICK_WORK_DIVISOR,
        }
    }

    /// Runs work that needs `bytes` of memory, and whose time grows with that, in the right lane.
    pub async fn run<T: Send + 'static>(
        &self,
        ticket: &Ticket,
        bytes: u64,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let lane = if bytes <= self.most_quick_bytes { &self.quick } else { &self.slow };
        lane.run(ticket, bytes, |_| work()).await
    }
}

impl Lane {
    /// Waits for `bytes` of memory and a thread, and runs `work` there. Work that needs more than the
    /// lane's memory gets all of it. The monitor cancels once nobody waits for the result.
    pub async fn run<T: Send + 'static>(
        &self,
        ticket: &Ticket,
        bytes: u64,
        work: impl FnOnce(&mut dyn Monitor) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permits = kib(bytes).min(self.memory_kib);
        let _in_line =
            self.backlog.try_acquire_many(permits).map_err(|_| ApiError::queue_full())?;
        let memory = self.memory.clone().acquire_many_owned(permits).await;
        let thread = self.threads.clone().acquire_owned().await;
        let held = (
            memory.map_err(ApiError::internal)?,
            thread.map_err(ApiError::internal)?,
            ticket.clone(),
        );
        let span = tracing::Span::current();
        let (reply, result) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let mut monitor = |_| if reply.is_closed() { Err(Error::Cancelled) } else { Ok(()) };
            let result = span.in_scope(|| work(&mut monitor));
            // The ticket goes first, so that a client's next request finds its place free.
            drop(held);
            reply.send(result).ok();
        });
        result.await.map_err(|_| ApiError::internal("a blocking task panicked"))?
    }
}
