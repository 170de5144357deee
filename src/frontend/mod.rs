//! What the command line, the server and the trainer share, and the core library must not know.

mod advice;
mod flags;
mod progress;

pub use advice::{explain, with_advice};
pub use flags::{LimitFlags, MatchFlags, RuntimeFlags, SetLimitFlags};
pub use progress::progress;
