//! What the command line, the server and the trainer share, and the core library must not know.

mod advice;
mod flags;
mod progress;
mod stop;
mod terminal;

pub use advice::{explain, with_advice};
pub use flags::{LimitFlags, MatchFlags, RuntimeFlags, SetLimitFlags};
pub use progress::progress;
pub use stop::stop_flag;
pub use terminal::{printable, printable_line, tell};

/// By default, a keypoint of lower confidence is written as not labelled.
pub const DEFAULT_MIN_CONFIDENCE: f32 = 0.25;
