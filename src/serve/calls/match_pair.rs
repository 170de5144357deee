//! Matching the keypoints of two photos.

use super::photo::CheckedPhoto;
use super::{Arguments, Call, Field, Footprint, Keypoints, Kind, crop_bytes};
use crate::matching::{MatchOptions, Matching, Pair, QUICKLY_SOLVED_CELLS};
use crate::serve::config::ServerLimits;
use crate::serve::context::RequestContext;
use crate::serve::error::ApiError;

/// The bytes for each cell of the soft matching: the matrix, and the Hungarian step's copy.
const CELL_BYTES: u64 = 8;
/// The bytes for each cell as JSON, in a buffer that grows by doubling.
const WRITTEN_CELL_BYTES: u64 = 24;
/// The Hungarian step on this many cells takes less time than handing it to another thread.
const INLINE_CELLS: usize = 1024;

pub struct MatchPair {
    source: CheckedPhoto,
    target: CheckedPhoto,
    options: MatchOptions,
}

impl Call for MatchPair {
    type Reply = Matching;

    const FIELDS: &[Field] = &[
        Field::required("source", Kind::Photo(Keypoints::Required), "The first photo."),
        Field::required("target", Kind::Photo(Keypoints::Required), "The second photo."),
        Field::optional(
            "allow_unmatched",
            Kind::Flag,
            "Leave out points that have no counterpart.",
        ),
        Field::optional("return_matrix", Kind::Flag, "Add the soft matching matrix."),
    ];

    fn check(mut arguments: Arguments, limits: &ServerLimits) -> Result<Self, ApiError> {
        let source = arguments.photo("source")?;
        let target = arguments.photo("target")?;
        Ok(Self {
            source: source.check_labelled(limits)?,
            target: target.check_labelled(limits)?,
            options: MatchOptions {
                allow_unmatched: arguments.flag("allow_unmatched"),
                return_matrix: arguments.flag("return_matrix"),
            },
        })
    }

    fn footprint(&self, image_size: u32) -> Footprint {
        let cells = (self.source.sent.keypoints.len() * self.target.sent.keypoints.len()) as u64;
        Footprint {
            working: 2 * crop_bytes(image_size) + cells * CELL_BYTES,
            answer: if self.options.return_matrix { cells * WRITTEN_CELL_BYTES } else { 0 },
        }
    }

    async fn answer(self, context: &mut RequestContext<'_>) -> Result<Matching, ApiError> {
        // Both are awaited, so that the error for two bad photos is always the source's.
        let (source, target) = tokio::join!(self.source.scene(context), self.target.scene(context));
        let pair = Pair { source: source?, target: target?, options: self.options };
        let soft = context.match_pair(pair).await?;

        let lane = match soft.cell_count() {
            cells if cells <= INLINE_CELLS => None,
            cells if cells <= QUICKLY_SOLVED_CELLS => Some(&context.lanes.quick),
            _ => Some(&context.lanes.slow),
        };
        let matching = context.solve(lane, move |monitor| soft.decide(monitor)).await?;
        if !matching.matches.is_empty() {
            let total: f32 = matching.matches.iter().map(|found| found.entropy).sum();
            context.metrics.entropy.observe(f64::from(total) / matching.matches.len() as f64);
        }
        Ok(matching)
    }
}
