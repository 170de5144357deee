//! Progress bars.

use indicatif::{ProgressBar, ProgressStyle};

/// A bar on stderr, hidden when that is not a terminal.
pub fn progress(task: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:10} {wide_bar} {pos}/{len} {eta} {msg}");
    ProgressBar::new(length as u64)
        .with_prefix(task)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
