use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;

/// The median seconds of a call.
pub fn time<T>(mut run: impl FnMut() -> Result<T>) -> Result<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_millis(400) {
        let call = Instant::now();
        black_box(run()?);
        times.push(call.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
