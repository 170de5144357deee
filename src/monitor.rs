//! Following a long call, and stopping it.

use std::time::{Duration, Instant};

use crate::Result;

/// Follows a long call. The library works in slices of a fraction of a second, and calls the
/// monitor between them, always on the thread that made the call.
///
/// `()` is the monitor that does nothing, and a closure stands for [`Self::progress`].
pub trait Monitor {
    /// Called between slices, with the share of the work that is done, from 0 to 1. Returning an
    /// error, usually [`Error::Cancelled`](crate::Error::Cancelled), ends the call with that error.
    /// No lock is held, so a monitor may itself use the model for other work.
    fn progress(&mut self, done: f32) -> Result<()>;

    /// Reports time spent in one stage. A stage may be reported many times.
    fn spent(&mut self, _stage: Stage, _time: Duration) {}
}

/// A stage of the model's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Computing a photo's features.
    Backbone,
    /// Comparing features.
    Head,
    /// Turning probabilities into matches or tracks.
    Solver,
}

impl Stage {
    /// Runs `work`, and reports its time to `monitor`.
    pub(crate) fn time<T>(self, monitor: &mut dyn Monitor, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        monitor.spent(self, start.elapsed());
        result
    }
}

impl Monitor for () {
    fn progress(&mut self, _: f32) -> Result<()> {
        Ok(())
    }
}

impl<F: FnMut(f32) -> Result<()>> Monitor for F {
    fn progress(&mut self, done: f32) -> Result<()> {
        self(done)
    }
}
