//! The budget for what requests hold: their bodies, decoded crops and answers.
//!
//! Two rules keep one client from shutting out the others. Large requests together may take only
//! most of the budget, so there is room for ordinary ones beside them. And when memory runs short,
//! unfinished uploads give theirs up: first those that have stalled, and then those that have
//! the most left to send.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::serve::error::ApiError;

/// A request is large if it holds more than one of this many parts of the budget.
const LARGE_DIVISOR: u64 = 32;
/// One of this many parts of the budget is kept from large requests.
const KEPT_DIVISOR: u64 = 8;
/// When memory is short, an upload that has not advanced for this long counts as stalled.
const STALLED_AFTER: Duration = Duration::from_millis(250);

pub struct Memory(Arc<Mutex<Ledger>>);

/// One request's share of the budget, which is given back when this is dropped.
pub struct Reservation {
    memory: Memory,
    id: u64,
    evicted: Arc<Notify>,
}

/// How far an upload has come.
#[derive(Clone, Copy)]
pub struct UploadProgress {
    /// The most bytes that are still to come.
    pub remaining: u64,
    /// When the client last sent more than a trickle.
    pub advanced_at: Instant,
}

struct Ledger {
    total: u64,
    usage: Usage,
    entries: HashMap<u64, Entry>,
    next_id: u64,
}

struct Entry {
    bytes: u64,
    /// Present while the body is arriving. Only such an entry can be evicted.
    upload: Option<UploadProgress>,
    evicted: Arc<Notify>,
}

/// The bytes in use.
#[derive(Clone, Copy, Default)]
struct Usage {
    by_all: u64,
    by_large: u64,
}

impl Memory {
    pub fn new(total: u64) -> Self {
        let ledger = Ledger { total, usage: Usage::default(), entries: HashMap::new(), next_id: 0 };
        Self(Arc::new(Mutex::new(ledger)))
    }

    pub fn reservation(&self) -> Reservation {
        let evicted = Arc::new(Notify::new());
        let mut ledger = self.ledger();
        let id = ledger.next_id;
        ledger.next_id += 1;
        ledger.entries.insert(id, Entry { bytes: 0, upload: None, evicted: evicted.clone() });
        Reservation { memory: Self(self.0.clone()), id, evicted }
    }

    pub fn uploads(&self) -> usize {
        self.ledger().entries.values().filter(|entry| entry.upload.is_some()).count()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reservation {
    /// Holds `bytes` from now on. Growing never waits: it succeeds or gives `queue_full`.
    pub fn resize(&self, bytes: u64) -> Result<(), ApiError> {
        self.memory.ledger().resize(self.id, bytes, None)
    }

    /// [`Self::resize`] for a body that is still arriving, which may later be evicted.
    pub fn resize_upload(&self, bytes: u64, progress: UploadProgress) -> Result<(), ApiError> {
        self.memory.ledger().resize(self.id, bytes, Some(progress))
    }

    /// Ends when the memory has been given to another request. The upload must then free its buffer.
    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.ledger().remove(self.id);
    }
}

impl Ledger {
    fn most_for_large(&self) -> u64 {
        self.total - self.total / KEPT_DIVISOR
    }

    /// What `usage` becomes when an entry goes from `before` bytes to `after`.
    fn changed(&self, usage: Usage, before: u64, after: u64) -> Usage {
        let if_large = |bytes| if bytes > self.total / LARGE_DIVISOR { bytes } else { 0 };
        Usage {
            by_all: usage.by_all - before + after,
            by_large: usage.by_large - if_large(before) + if_large(after),
        }
    }

    fn fits(&self, usage: Usage) -> bool {
        usage.by_all <= self.total && usage.by_large <= self.most_for_large()
    }

    fn resize(
        &mut self,
        id: u64,
        bytes: u64,
        upload: Option<UploadProgress>,
    ) -> Result<(), ApiError> {
        // A request that needs more than any may have is the only large one while it lasts.
        let bytes = bytes.min(self.most_for_large());
        let held = self.entries.get(&id).ok_or_else(ApiError::queue_full)?.bytes;
        let wanted = self.changed(self.usage, held, bytes);
        if !self.fits(wanted) {
            let remaining = upload.map_or(0, |upload| upload.remaining);
            let victims = self.victims(id, remaining, wanted).ok_or_else(ApiError::queue_full)?;
            for victim in victims.into_iter().filter_map(|victim| self.remove(victim)) {
                victim.evicted.notify_one();
            }
        }
        self.usage = self.changed(self.usage, held, bytes);
        self.entries.entry(id).and_modify(|entry| {
            entry.bytes = bytes;
            entry.upload = upload;
        });
        Ok(())
    }

    /// The uploads to evict so that `wanted` fits, for a request that has `remaining` bytes to send.
    fn victims(&self, requester: u64, remaining: u64, mut wanted: Usage) -> Option<Vec<u64>> {
        let candidates = self.entries.iter().filter_map(|(&id, entry)| {
            let upload = entry.upload.filter(|_| id != requester)?;
            let is_stalled = upload.advanced_at.elapsed() > STALLED_AFTER;
            let rank = Reverse((is_stalled, upload.remaining, entry.bytes));
            (is_stalled || upload.remaining > remaining).then_some((rank, id, entry.bytes))
        });
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_unstable();
        let mut victims = Vec::new();
        for (_, id, bytes) in candidates {
            let without = self.changed(wanted, bytes, 0);
            if wanted.by_all > self.total || without.by_large < wanted.by_large {
                wanted = without;
                victims.push(id);
            }
            if self.fits(wanted) {
                return Some(victims);
            }
        }
        None
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        self.usage = self.changed(self.usage, entry.bytes, 0);
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn moving(remaining: u64) -> UploadProgress {
        UploadProgress { remaining, advanced_at: Instant::now() + HOUR }
    }

    fn stalled(remaining: u64) -> UploadProgress {
        UploadProgress { remaining, advanced_at: Instant::now() - 2 * STALLED_AFTER }
    }

    fn upload(memory: &Memory, bytes: u64, progress: UploadProgress) -> Option<Reservation> {
        let reservation = memory.reservation();
        reservation.resize_upload(bytes, progress).ok().map(|()| reservation)
    }

    fn is_evicted(reservation: &Reservation) -> bool {
        reservation.evicted().now_or_never().is_some()
    }

    #[test]
    fn small_requests_fit_beside_the_largest_and_memory_comes_back() {
        let memory = Memory::new(3200);
        let largest = memory.reservation();
        assert!(largest.resize(u64::MAX).is_ok());
        assert!(memory.reservation().resize(101).is_err());
        let small = [(); 5].map(|()| memory.reservation());
        let granted = small.each_ref().map(|reservation| reservation.resize(100).is_ok());
        assert_eq!(granted, [true, true, true, true, false]);
        drop(largest);
        assert!(memory.reservation().resize(2800).is_ok());
    }

    #[test]
    fn stalled_uploads_give_way_first_and_then_those_with_more_to_send() {
        let memory = Memory::new(3200);
        let uploads = [moving(10), stalled(1), moving(500)]
            .map(|progress| upload(&memory, 900, progress).unwrap());
        let _first = upload(&memory, 900, moving(100)).unwrap();
        assert_eq!(uploads.each_ref().map(is_evicted), [false, true, false]);
        assert!(uploads[1].resize(1).is_err());

        // This one could not fit even with the upload that has more to send gone, so that one stays.
        assert!(upload(&memory, 1500, moving(100)).is_none());
        assert!(!is_evicted(&uploads[2]));
        let _second = upload(&memory, 900, moving(100)).unwrap();
        assert!(is_evicted(&uploads[2]) && !is_evicted(&uploads[0]));
        assert_eq!(memory.uploads(), 3);
    }
}
