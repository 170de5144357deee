//! Estimates of how long a call will take, for progress reports and for scheduling.

/// The head takes about as long for this many cells as the backbone takes for two photos.
const CELLS_PER_ORDINARY_PAIR: f32 = 100_000.0;
/// The head's work for each pair and node makes smaller pairs take about as long as this size.
const LEAST_NODES: usize = 48;

/// The expected time of a call, as a multiple of that of an ordinary pair: two photos with a dozen
/// keypoints each.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    backbone: f32,
    head: f32,
}

/// The cells that the head computes for a pair, or that would take as long. The head pads the
/// smaller graph to the size of the larger, so only `larger_count` matters.
pub(super) fn head_cells(larger_count: usize) -> usize {
    larger_count.max(LEAST_NODES).pow(2)
}

impl Cost {
    /// For describing `photos` photos, and then matching pairs with these numbers of keypoints.
    pub(super) fn new(photos: usize, pairs: impl Iterator<Item = [usize; 2]>) -> Self {
        let cells: usize = pairs.map(|[first, second]| head_cells(first.max(second))).sum();
        Self { backbone: photos as f32 / 2.0, head: cells as f32 / CELLS_PER_ORDINARY_PAIR }
    }

    /// The whole cost, to the nearest ordinary pair.
    pub fn ordinary_pairs(self) -> usize {
        (self.backbone + self.head).round() as usize
    }

    pub(super) fn backbone_share(self) -> f32 {
        self.backbone / (self.backbone + self.head).max(f32::MIN_POSITIVE)
    }
}
