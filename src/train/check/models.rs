//! A whole model on the device, against the CPU's f32, and its speed.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Report, Timing};
use crate::matching::{MatchOptions, Matcher, Pair, Reference, built_in_pair};
use crate::scene::{EXAMPLES, Limits, Overview, Photo, distance};
use crate::store::{Runtime, SavedModel};

/// The most mean difference between the cells of a soft matching's rows, in all.
const MOST_ROW_ERROR: f32 = 0.2;
/// Keypoints a side, and the copies of the pair in a batch: each takes another route on a GPU.
const BATCHES: [(usize, usize); 4] = [(1, 1), (10, 3), (100, 1), (300, 1)];

pub fn check(name: &str, runtime: &Runtime, most_pairs: usize, report: &mut Report) {
    let load = |runtime: &Runtime| anyhow::Ok(Matcher::new(&SavedModel::open(name)?, runtime)?);
    let (matcher, reference) =
        match load(runtime).and_then(|matcher| Ok((matcher, load(&runtime.reference())?))) {
            Ok(both) => both,
            Err(error) => {
                return report.record(
                    format!("{name}, {:?}: loading", runtime.precision),
                    Err(error),
                    0.0,
                );
            }
        };
    let precision = matcher.info().precision;
    let mut record = |what: &str, error, limit| {
        report.record(format!("{name}, {precision}: {what}"), error, limit)
    };
    record(
        "the built-in pair",
        Reference::of(&matcher)
            .and_then(|found| Ok(1.0 - found.agrees_with(&Reference::of(&reference)?)?))
            .map_err(Into::into),
        0.03,
    );
    // Past the largest CUDA graph.
    let large = (matcher.info().device != "cpu").then_some((10, 9));
    for (index, (keypoints, copies)) in BATCHES.into_iter().chain(large).enumerate() {
        let error = row_error([&matcher, &reference], keypoints, copies, index % 2 == 1);
        record(&format!("{copies} × {keypoints} keypoints"), error, MOST_ROW_ERROR);
    }
    // A quarter of a patch. Right kernels give 2 to 4 pixels, as rounding moves the crop.
    record("transfer, in pixels", transfer_error(&matcher), 6.0);

    for pairs in (0..usize::BITS).map(|power| 1 << power).take_while(|&pairs| pairs <= most_pairs) {
        match time(&matcher, pairs) {
            Ok(time) => report.timings.push(Timing {
                model: name.to_owned(),
                precision,
                pairs,
                milliseconds: 1e3 * time.as_secs_f64(),
            }),
            Err(error) => {
                report.record(format!("{name}, {precision}: {pairs} pairs"), Err(error), 0.0)
            }
        }
    }
}

/// On a photo against a copy of itself, whose answer is clear enough for rounding not to sway it.
fn row_error(
    matchers: [&Matcher; 2],
    keypoints: usize,
    copies: usize,
    allow_unmatched: bool,
) -> Result<f32> {
    let Pair { source, target, .. } =
        built_in_pair(matchers[0].info().image_size, Some(keypoints))?;
    let options = MatchOptions { allow_unmatched, return_matrix: true };
    let pairs =
        [source, target].map(|scene| Pair { source: scene.clone(), target: scene, options });
    let [found, expected] = matchers
        .map(|matcher| matcher.match_batch(&Vec::from_iter(pairs.iter().cycle().take(copies))));
    let [found, expected] = [found?, expected?].map(|(matchings, _)| {
        matchings.into_iter().flat_map(|matching| matching.matrix).flatten().flatten()
    });
    Ok(found.zip(expected).map(|(a, b)| (a - b).abs()).sum::<f32>() / (keypoints * copies) as f32)
}

/// The median miss when a photo's keypoints are sought on that photo.
fn transfer_error(matcher: &Matcher) -> Result<f32> {
    let template = matcher.template(&built_in_pair(matcher.info().image_size, None)?.source)?;
    let found = matcher.transfer(
        &template,
        &Overview::new(&Photo::open(EXAMPLES[0].photo, &Limits::default())?, None)?,
    )?;
    let truths: Vec<_> = serde_json::from_str(EXAMPLES[0].keypoints)?;
    let mut misses = Vec::from_iter(
        found.keypoints.iter().zip(truths).map(|(found, truth)| distance(found.position, truth)),
    );
    misses.sort_by(f32::total_cmp);
    Ok(misses[misses.len() / 2])
}

/// The median, after a run to warm up.
fn time(matcher: &Matcher, pairs: usize) -> Result<Duration> {
    let (pair, start, mut times) =
        (built_in_pair(matcher.info().image_size, Some(10))?, Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_millis(500) {
        let run = Instant::now();
        matcher.soft_batch(&vec![&pair; pairs], &mut ())?;
        times.push(run.elapsed());
    }
    times.remove(0);
    times.sort();
    Ok(times[times.len() / 2])
}
