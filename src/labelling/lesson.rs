//! What one source contributes: its training views, and the refinement's patches.

use glam::Affine2;
use serde::{Deserialize, Serialize};

use super::picture::Picture;
use super::refine::{Samples, most_samples};
use super::shape::Shape;
use super::source::Labels;
use super::sums::{Range, RenderedView, TrainingView};
use super::views::{Variation, close_view};
use crate::Result;
use crate::scene::Overview;

/// Each of n sources gives these numbers of wide and of close views, times n^−0.2.
const VIEWS: [f32; 2] = [9.0, 12.0];
/// The share of the wide views that are mirrored, if the object is not symmetric.
const MIRRORED_SHARE: f32 = 0.3;
/// A lone source gives only this many of each, so that a single transfer is quick.
const FIRST_VIEWS: f32 = 5.0;
/// Each of n sources gives this many patches for each keypoint and step, divided by √n.
const PATCHES: f32 = 100.0;

/// How a source is varied. The same plan gives the same lesson, so a lesson can be taken out again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The number of wide views, and of close views.
    views: [usize; 2],
    /// The number of patches for each keypoint and step.
    patches: usize,
    /// Sources with different numbers are varied differently.
    number: usize,
}

impl Plan {
    /// The more sources there are, the less each needs to be varied.
    pub fn new(number: usize, source_count: usize, keypoints: usize) -> Self {
        let count = source_count as f32;
        let views = VIEWS.map(|scale| {
            (scale * count.powf(-0.2)).min(FIRST_VIEWS + count - 1.0).round() as usize
        });
        let patches =
            ((PATCHES / count.sqrt()) as usize).min(most_samples(keypoints).div_ceil(source_count));
        Self { views, patches, number }
    }

    pub fn view_count(self) -> usize {
        self.views.iter().sum()
    }

    /// The weight of each of its views of one range. Together they have a weight of 1.
    pub fn view_weight(self, range: Range) -> f32 {
        1.0 / self.views[range as usize] as f32
    }
}

pub struct Lesson {
    pub views: Vec<RenderedView>,
    pub samples: Samples,
}

impl Lesson {
    /// Renders the views at `side` × `side` pixels.
    pub fn new(
        overview: &Overview,
        labels: &Labels,
        (shape, twins): (&Shape, &[usize]),
        plan: Plan,
        side: u32,
    ) -> Result<Self> {
        let own = shape.place(labels, twins);
        // The mirror image of a symmetric object is as good as another source.
        let mut placements = vec![own.clone()];
        if shape.is_symmetric {
            let corrected = Labels { keypoints: own.keypoints.clone(), ..*labels };
            placements.push(shape.place_as(&corrected, twins, true).0);
        }
        let close_views = Vec::from_iter(placements.iter().map(|placed| {
            close_view(shape, placed.pose, &shape.correspondences(&placed.keypoints))
        }));
        let mut picture = Picture::new(overview)?;
        picture.focus(close_views[0])?;

        let render = |range, view: Affine2, placement: usize| {
            (
                TrainingView::new(range, view, shape, &placements[placement]),
                picture.render(view, side),
            )
        };
        let variations = |range: Range| {
            let count = plan.views[range as usize];
            (plan.number * count..).take(count).map(Variation::draw)
        };
        let wide = variations(Range::Wide).map(|variation| {
            let mirrored = variation.mirror
                > if shape.is_symmetric { 0.0 } else { 1.0 - 2.0 * MIRRORED_SHARE };
            let view = variation.of_wide_view(overview.area, own.pose, mirrored);
            render(Range::Wide, view, usize::from(mirrored && shape.is_symmetric))
        });
        let close = variations(Range::Close).map(|variation| {
            let placement = usize::from(variation.mirror > 0.0 && shape.is_symmetric);
            render(Range::Close, variation.of_close_view(close_views[placement]), placement)
        });
        let samples = Samples::new(&picture, &placements, plan.patches, plan.number * plan.patches);
        Ok(Self { views: wide.chain(close).collect(), samples })
    }
}
