//! Fitting the weights of labelling's confidence to a model.

use anyhow::{Result, ensure};
use image::imageops;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::dataset::{Dataset, Object};
use super::eval::Drawn;
use super::generator;
use crate::frontend::progress;
use crate::labelling::{Source, fit_confidence};
use crate::matching::Matcher;
use crate::model::{CONFIDENCE_TERMS, ConfidenceWeights};
use crate::ops::in_parallel;
use crate::scene::{Limits, Overview, Photo, Pixels, Rect, Samples};

/// Templates are learned from these numbers of photos in turn.
const SOURCE_COUNTS: [usize; 5] = [1, 1, 3, 1, 6];
/// The photos of its own category that each template labels as they are, and partly covered.
const PLAIN: usize = 5;
const COVERED: usize = 1;
/// Keeps the weights small where the outcomes leave them open.
const FIRMNESS: f32 = 2.0;

/// A photo to label, and its true keypoints if it shows the object.
type Trial = (Overview, Option<Source>);

/// Learns `templates` templates, spread over the datasets and their categories. Each labels some
/// photos of its own category, a partly covered copy of one of its sources, and a photo of another
/// category. Covered keypoints count as wrong, as do all on that last photo.
pub fn calibrate(
    matcher: &Matcher,
    datasets: &[Dataset],
    templates: usize,
) -> Result<ConfidenceWeights> {
    let bar = progress("calibrating", templates);
    let mut outcomes = Vec::new();
    for index in bar.wrap_iter(0..templates) {
        let dataset = &datasets[index % datasets.len()];
        let round = index / datasets.len();
        let categories = Vec::from_iter(dataset.categories());
        let Some((category, members)) = categories.iter().cycle().nth(round) else { continue };
        let photos = SOURCE_COUNTS[round % SOURCE_COUNTS.len()].min(members.len().div_ceil(2));
        let drawn = Drawn::learn(matcher, dataset, category, photos, round)?;

        let rng = &mut generator(0, "calibration", index);
        let own = members.iter().map(|&member| &dataset.objects[member]);
        let own = Vec::from_iter(own.filter(|object| !drawn.has_photo_of(object)));
        let others = datasets.iter().flat_map(|dataset| &dataset.objects);
        let others = Vec::from_iter(others.filter(|object| !object.is_category(category)));
        let mut targets = Vec::from_iter(own.sample(rng, PLAIN + COVERED).copied());
        targets.push(drawn.sources[0]);
        let mut trials = Vec::new();
        for (nth, object) in targets.iter().enumerate() {
            let cover = others.choose(rng).filter(|_| nth >= PLAIN);
            trials.push(labelled_target(&drawn, object, cover.copied(), rng)?);
        }
        if let Some(other) = others.choose(rng) {
            trials.push((other.with_photo(|photo| Ok(Overview::new(photo, None)?))?, None));
        }
        let judge =
            |(target, truth): &Trial| matcher.outcomes(&drawn.template, target, truth.as_ref());
        outcomes.extend(in_parallel(&trials, judge)?.into_iter().flatten());
    }
    bar.finish_and_clear();
    let right = outcomes.iter().filter(|outcome| outcome.is_right).count();
    ensure!(
        0 < right && right < outcomes.len(),
        "{right} of {} keypoints were found, and a fit needs both right and wrong ones; give more data",
        outcomes.len()
    );
    Ok(fit_confidence(&outcomes, &[0.0; CONFIDENCE_TERMS], FIRMNESS)?)
}

/// The object's photo, perhaps with one side of it hidden by a piece of the photo of `cover`.
fn labelled_target(
    drawn: &Drawn,
    object: &Object,
    cover: Option<&Object>,
    rng: &mut impl RngExt,
) -> Result<Trial> {
    let limits = Limits::default();
    let mut photo = Photo::read(&object.photo, &limits)?;
    let mut labels = drawn.labels_of(object);
    if let Some(cover) = cover {
        let bounds = photo.bounds();
        let axis = rng.random_range(0..2);
        let edge = Rect::extent(&object.points()).absolute([rng.random_range(0.3..0.7); 2])[axis];
        let mut hidden = bounds;
        if rng.random() {
            hidden.min[axis] = edge
        } else {
            hidden.max[axis] = edge
        }
        let [width, height] = bounds.size().map(|side| side as u32);
        let mut pixels = photo.crop(bounds, [width, height])?;
        let size = hidden.size().map(|side| (side as u32).max(1));
        // A small piece, much enlarged, is as plain as a hand or a wall would be.
        let piece = cover.with_photo(|other| {
            Ok(other.crop(Rect::of_size(40, 40).intersection(other.bounds()), size)?)
        })?;
        imageops::replace(&mut pixels, &piece, hidden.min[0] as i64, hidden.min[1] as i64);
        let samples = Samples::U8(pixels.into_raw().into());
        photo = Photo::from_pixels(Pixels { width, height, channels: 3, samples }, &limits)?;
        labels.iter_mut().for_each(|label| *label = label.filter(|point| !hidden.contains(*point)));
    }
    Ok((Overview::new(&photo, None)?, Source::new(photo, &labels, None, &limits).ok()))
}
