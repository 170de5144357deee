//! What `geometry = true` adds to the paper's head: messages that depend on the offsets between
//! keypoints, and scores that weigh appearance against the position that the current matches predict.

mod directions;
mod encoder;
mod fits;
mod homography;
mod layout;
mod scorer;

pub use encoder::Encoder;
pub use layout::Layout;
pub use scorer::Scorer;

/// Attention heads. Each has its own edge weights, and carries its own share of a message's channels.
pub const HEADS: usize = 4;

/// The anchors are a graph's first nodes, which its order spreads over the object. Only they send
/// messages and serve as landmarks for directions. With all nodes, those steps would take cubic time.
const ANCHORS: usize = 32;
