//! `edsgm match --pairs`: matching a list in batches. A pair that fails gets a line that says why,
//! and the rest go on.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use super::inputs::{Answer, Inputs, LoadedPair, SideFiles};
use crate::annotations::reading::json_text;
use crate::cli::pair_list::{self, ListedPair};
use crate::cli::print;
use crate::files;
use crate::frontend::{explain, progress, with_advice};
use crate::matching::{MatchOptions, Matcher};

/// How many pairs are decoded together.
const BATCH: usize = 64;
/// The most cells in the soft matchings of the pairs that are matched together.
const BATCH_CELLS: usize = 1 << 23;

/// A line of the output.
#[derive(Serialize)]
struct Line<'a> {
    /// The pair's line in the list.
    line: u64,
    #[serde(flatten)]
    pair: Option<PairIdentity<'a>>,
    #[serde(flatten)]
    answer: Option<Answer<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Value>,
}

/// The fields of the list that are repeated in the output.
#[derive(Serialize)]
struct PairIdentity<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    source_image: &'a Path,
    target_image: &'a Path,
}

pub fn match_list(inputs: &Inputs, path: &Path, options: MatchOptions) -> Result<()> {
    let list = pair_list::parse(&files::read_text(path)?)
        .with_context(|| format!("cannot read pairs from {}", path.display()))?;
    let folder = path.parent().unwrap_or(path);
    let matcher = inputs.matcher()?;
    let bar = progress("matching", list.len());
    let mut failures = 0;
    for batch in list.chunks(BATCH) {
        let loaded = batch.par_iter().map(|(_, listed)| {
            let listed = listed.as_ref().map_err(explain)?;
            load(inputs, folder, listed, options).map_err(|error| explain(&error))
        });
        let loaded: Vec<Result<LoadedPair, String>> = loaded.collect();
        let sides = loaded.iter().flatten().flat_map(|pair| [&pair.source, &pair.target]);
        let most_keypoints = sides.map(|side| side.points.len()).max().unwrap_or(1);
        let at_once = (BATCH_CELLS / most_keypoints.pow(2)).max(1);
        let answers = loaded.chunks(at_once).flat_map(|pairs| answers(&matcher, pairs));
        for ((line, listed), answer) in batch.iter().zip(answers) {
            failures += usize::from(answer.is_err());
            let line = Line {
                line: *line,
                pair: listed.as_ref().ok().map(|pair| PairIdentity {
                    id: pair.id.as_ref(),
                    source_image: &pair.source_image,
                    target_image: &pair.target_image,
                }),
                error: answer.as_ref().err().map(|message| json!({"message": message})),
                answer: answer.ok(),
            };
            bar.suspend(|| print(&serde_json::to_string(&line)?))?;
            bar.inc(1);
        }
    }
    bar.finish_and_clear();
    ensure!(
        failures == 0,
        "{failures} of {} pairs failed; their lines have an `error`",
        list.len()
    );
    Ok(())
}

fn load(
    inputs: &Inputs,
    folder: &Path,
    pair: &ListedPair,
    options: MatchOptions,
) -> Result<LoadedPair> {
    let source_object = pair.source_object.as_ref().and_then(json_text);
    let target_object = pair.target_object.as_ref().and_then(json_text);
    let source = SideFiles {
        image: &folder.join(&pair.source_image),
        keypoints: &folder.join(&pair.source_keypoints),
        object: source_object.as_deref(),
        bbox: pair.source_bbox,
    };
    let target = SideFiles {
        image: &folder.join(&pair.target_image),
        keypoints: &folder.join(&pair.target_keypoints),
        object: target_object.as_deref(),
        bbox: pair.target_bbox,
    };
    inputs.pair(source, target, options)
}

/// An answer or a message for each pair. If matching them together fails, each is tried alone.
fn answers<'a>(
    matcher: &Matcher,
    pairs: &'a [Result<LoadedPair, String>],
) -> Vec<Result<Answer<'a>, String>> {
    let scenes = Vec::from_iter(pairs.iter().flatten().map(|pair| &pair.scenes));
    let together = matcher.match_batch(&scenes).map(|(matchings, _)| matchings);
    let mut together = together.unwrap_or_default().into_iter();
    let answer = |pair: &'a Result<LoadedPair, String>| {
        let pair = pair.as_ref().map_err(String::clone)?;
        let matching = together.next().map_or_else(|| matcher.match_pair(&pair.scenes), Ok);
        Ok(pair.answer(matching.map_err(|error| with_advice(&error))?))
    };
    pairs.iter().map(answer).collect()
}
