//! Following a long call, and stopping it.

use std::ops::Range;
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
        self.time_in_slices(monitor, |_| work())
    }

    /// [`Self::time`] for work that reports progress. Time that the monitor takes is not counted.
    pub(crate) fn time_in_slices<T>(
        self,
        monitor: &mut dyn Monitor,
        work: impl FnOnce(&mut dyn Monitor) -> T,
    ) -> T {
        let mut slice_start = Instant::now();
        let result = work(&mut |done| {
            monitor.spent(self, slice_start.elapsed());
            let outcome = monitor.progress(done);
            slice_start = Instant::now();
            outcome
        });
        monitor.spent(self, slice_start.elapsed());
        result
    }
}

/// The monitor for one step of a call. It maps the step's progress into a range of the call's.
pub(crate) struct Portion<'a> {
    whole: &'a mut dyn Monitor,
    range: Range<f32>,
}

impl<'a> Portion<'a> {
    pub fn new(whole: &'a mut dyn Monitor, range: Range<f32>) -> Self {
        Self { whole, range }
    }
}

impl Monitor for Portion<'_> {
    fn progress(&mut self, done: f32) -> Result<()> {
        let Range { start, end } = self.range;
        self.whole.progress((start + done * (end - start)).min(end))
    }

    fn spent(&mut self, stage: Stage, time: Duration) {
        self.whole.spent(stage, time);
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
