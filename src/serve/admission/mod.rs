//! What bounds the server's work and memory: places in the queue, the memory that requests hold,
//! and the threads that decode photos.

mod lanes;
mod memory;

use std::sync::Arc;

pub use lanes::{Lane, Lanes, MOST_AT_ONCE};
pub use memory::{Reservation, UploadProgress};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::memory::Memory;
use super::config::ServerLimits;
use super::error::ApiError;

pub struct Admission {
    places: Arc<Semaphore>,
    place_count: usize,
    memory: Memory,
    pub lanes: Lanes,
}

/// A request's place in the queue and its memory. Whatever works on the request holds a clone, so
/// that neither is given away while in use, even if the client has gone.
#[derive(Clone)]
pub struct Ticket {
    _place: Arc<OwnedSemaphorePermit>,
    pub memory: Arc<Reservation>,
}

impl Admission {
    pub fn new(limits: &ServerLimits) -> Self {
        let place_count = limits.max_queue.get() as usize;
        let memory = u64::from(limits.memory_mib.get()) << 20;
        Self {
            places: Arc::new(Semaphore::new(place_count)),
            place_count,
            memory: Memory::new(memory / 2),
            lanes: Lanes::new(memory),
        }
    }

    /// An empty reservation for a body that is about to arrive. An upload takes no place in the
    /// queue, but it is refused at once if the queue is full.
    pub fn begin_upload(&self) -> Result<Reservation, ApiError> {
        if self.places.available_permits() == 0 {
            return Err(ApiError::queue_full());
        }
        Ok(self.memory.reservation())
    }

    /// Gives a place in the queue to a request whose body, of `length` bytes, is whole.
    pub fn admit(&self, memory: Reservation, length: u64) -> Result<Ticket, ApiError> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| ApiError::queue_full())?;
        memory.resize(length)?;
        Ok(Ticket { _place: Arc::new(place), memory: Arc::new(memory) })
    }

    /// The number of requests that are whole and not yet answered.
    pub fn depth(&self) -> usize {
        self.place_count - self.places.available_permits()
    }

    /// The number of requests whose bodies are still arriving.
    pub fn uploads(&self) -> usize {
        self.memory.uploads()
    }
}
