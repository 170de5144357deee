//! What the head adds to the paper's when `geometry` is on: messages that see edge offsets, and
//! scores that weigh appearance against where the current matches say a partner should be.

mod directions;
mod encoder;
mod fits;
mod homography;
mod layout;
mod scorer;

pub use encoder::Encoder;
pub use layout::Layout;
pub use scorer::Scorer;

/// Kinds of edge weight, each carrying its own share of a message.
pub const HEADS: usize = 4;

/// Only this many nodes, spread over the object, send messages and serve as landmarks for
/// directions. With all nodes, those steps would take cubic time.
const ANCHORS: usize = 32;
