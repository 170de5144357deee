//! A whole model on the device, against the CPU's f32, and its speed.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Report, Timing};
use crate::matching::{MatchOptions, Matcher, Pair, StageTimes};
use crate::model::Reference;
use crate::scene::{EXAMPLES, Limits, Overview, Photo, distance};
use crate::store::Runtime;

/// The limit on the mean L1 distance between a soft matching's rows and the reference's.
const MOST_ROW_ERROR: f32 = 0.2;
/// Keypoints on each photo, and copies of the pair in the batch. On a GPU, each runs different code.
const BATCHES: [(usize, usize); 4] = [(1, 1), (10, 3), (200, 1), (300, 1)];
/// The keypoints on each photo of a timed batch, and of the large pairs that are timed alone.
const ORDINARY_KEYPOINTS: usize = 10;
const MANY_KEYPOINTS: [usize; 6] = [64, 128, 256, 512, 1024, 2048];

pub fn check(name: &str, runtime: &Runtime, most_pairs: usize, report: &mut Report) {
    let load = |runtime: &Runtime| Matcher::load(name, runtime);
    let loaded = load(runtime).and_then(|matcher| Ok([matcher, load(&runtime.reference())?]));
    let [matcher, reference] = match loaded {
        Ok(both) => both,
        Err(error) => {
            let what = format!("{name}, {:?}: loading", runtime.precision);
            return report.record(what, Err(error.into()), 0.0);
        }
    };
    let precision = matcher.info().precision;
    let mut record = |what: &str, error, limit| {
        report.record(format!("{name}, {precision}: {what}"), error, limit)
    };
    record(
        "the example pair",
        Reference::of(&matcher.model)
            .and_then(|found| Ok(1.0 - found.agrees_with(&Reference::of(&reference.model)?)?))
            .map_err(Into::into),
        0.03,
    );
    // This batch has more photos than the largest CUDA graph takes.
    let large = (matcher.info().device != "cpu").then_some((10, 9));
    for (index, (keypoints, copies)) in BATCHES.into_iter().chain(large).enumerate() {
        let error = row_error([&matcher, &reference], keypoints, copies, index % 2 == 1);
        record(&format!("{copies} × {keypoints} keypoints"), error, MOST_ROW_ERROR);
    }
    // The limit is a quarter of a patch. Correct kernels miss by 2 to 4 pixels, as rounding moves the crop.
    record("transfer, in pixels", transfer_error(&matcher), 6.0);

    let sizes = (0..usize::BITS).map(|power| 1 << power).take_while(|&pairs| pairs <= most_pairs);
    let large_pairs = MANY_KEYPOINTS.into_iter().filter(|_| most_pairs > 1);
    let batches = sizes.map(|pairs| (pairs, ORDINARY_KEYPOINTS));
    for (pairs, keypoints) in batches.chain(large_pairs.map(|keypoints| (1, keypoints))) {
        match time(&matcher, pairs, keypoints) {
            Ok([whole, backbone]) => report.timings.push(Timing {
                model: name.to_owned(),
                precision,
                pairs,
                keypoints,
                milliseconds: 1e3 * whole.as_secs_f64(),
                backbone_milliseconds: 1e3 * backbone.as_secs_f64(),
            }),
            Err(error) => {
                let what = format!("{name}, {precision}: timing {pairs} × {keypoints} keypoints");
                report.record(what, Err(error), 0.0)
            }
        }
    }
}

/// The mean L1 distance between two matchers' rows. Each photo is matched with a copy of itself, where
/// the answer is too clear for rounding to change it.
fn row_error(
    matchers: [&Matcher; 2],
    keypoints: usize,
    copies: usize,
    allow_unmatched: bool,
) -> Result<f32> {
    let Pair { source, target, .. } =
        Pair::example(matchers[0].info().image_size, Some(keypoints))?;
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
    let template = matcher.template(&Pair::example(matcher.info().image_size, None)?.source)?;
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

/// The median time of a batch, and its backbone's time, after one run to warm up.
fn time(matcher: &Matcher, pairs: usize, keypoints: usize) -> Result<[Duration; 2]> {
    let pair = Pair::example(matcher.info().image_size, Some(keypoints))?;
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < 4 || start.elapsed() < Duration::from_millis(250) {
        let mut stages = StageTimes::default();
        let run = Instant::now();
        matcher.soft_batch(&vec![&pair; pairs], &mut stages)?;
        times.push([run.elapsed(), stages.backbone]);
    }
    times.remove(0);
    times.sort();
    Ok(times[times.len() / 2])
}
