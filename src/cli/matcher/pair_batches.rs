//! `edsgm match --pairs`: matching a list in batches. A pair that fails gets a line that says why,
//! and the rest go on. Each matching goes to a journal, so the same command resumes a stopped run.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use super::folder_run::{Entry, Journal, Key};
use super::inputs::{Answer, Inputs, LoadedPair, SideFiles};
use crate::annotations::reading::json_text;
use crate::cli::pair_list::{self, ListedPair};
use crate::cli::print;
use crate::files;
use crate::frontend::{explain, progress, tell, with_advice};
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

impl<'a> Line<'a> {
    fn new(line: u64, listed: Option<&'a ListedPair>, answer: Result<Answer<'a>, String>) -> Self {
        let pair = listed.map(|pair| PairIdentity {
            id: pair.id.as_ref(),
            source_image: &pair.source_image,
            target_image: &pair.target_image,
        });
        let error = answer.as_ref().err().map(|message| json!({"message": message}));
        Self { line, pair, answer: answer.ok(), error }
    }
}

pub fn match_list(inputs: &Inputs, path: &Path, options: MatchOptions) -> Result<()> {
    let list = pair_list::parse(&files::read_text(path)?)
        .with_context(|| format!("cannot read pairs from {}", path.display()))?;
    let folder = path.parent().unwrap_or(path);
    let mut run = Run::new(inputs, options)?;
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
        for (lines, pairs) in batch.chunks(at_once).zip(loaded.chunks(at_once)) {
            for ((number, listed), answer) in lines.iter().zip(run.answers(pairs)?) {
                failures += usize::from(answer.is_err());
                let line = Line::new(*number, listed.as_ref().ok(), answer);
                bar.suspend(|| print(&serde_json::to_string(&line)?))?;
                bar.inc(1);
            }
        }
    }
    bar.finish_and_clear();
    if run.resumed > 0 {
        tell(&format!("Took {} of the matchings from an earlier run.", run.resumed));
    }
    run.journal.delete()?;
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

/// The model, and the matchings that earlier attempts at this run have made.
struct Run {
    matcher: Matcher,
    journal: Journal,
    /// Stands for everything but the pair that decides a matching.
    key: Key,
    resumed: usize,
}

impl Run {
    fn new(inputs: &Inputs, options: MatchOptions) -> Result<Self> {
        let matcher = inputs.matcher()?;
        let key = inputs.model_key(&matcher)?.and(format!("{options:?}").as_bytes());
        // Soft matchings could fill the cache's disk.
        let journal = if options.return_matrix { None } else { Journal::in_cache() };
        Ok(Self { matcher, journal: journal.unwrap_or_default(), key, resumed: 0 })
    }

    /// An answer or a message for each pair.
    fn answers<'a>(
        &mut self,
        pairs: &'a [Result<LoadedPair, String>],
    ) -> Result<Vec<Result<Answer<'a>, String>>> {
        let keyed = pairs.par_iter().map(|pair| pair.as_ref().map(|it| (self.key_of(it), it)));
        let keyed: Vec<_> = keyed.collect();
        let earlier = &self.journal.earlier.pairs;
        let new = keyed.iter().flatten().filter(|(key, _)| !earlier.contains_key(key));
        let scenes = Vec::from_iter(new.map(|(_, pair)| &pair.scenes));
        let together = self.matcher.match_batch(&scenes).map(|(matchings, _)| matchings);
        let mut together = together.unwrap_or_default().into_iter();

        let mut answers = Vec::new();
        for keyed in keyed {
            answers.push(match keyed {
                Err(message) => Err(message.clone()),
                Ok((key, pair)) if earlier.contains_key(&key) => {
                    self.resumed += 1;
                    Ok(pair.answer(earlier[&key].clone()))
                }
                Ok((key, pair)) => {
                    // If matching them together failed, each is tried alone.
                    let alone = || self.matcher.match_pair(&pair.scenes);
                    let matching = together.next().map_or_else(alone, Ok);
                    if let Ok(matching) = &matching {
                        self.journal.record(&Entry::Pair { key, matching: matching.clone() })?;
                    }
                    matching.map(|it| pair.answer(it)).map_err(|error| with_advice(&error))
                }
            });
        }
        Ok(answers)
    }

    fn key_of(&self, LoadedPair { scenes, .. }: &LoadedPair) -> Key {
        self.key.and_scene(&scenes.source).and_scene(&scenes.target)
    }
}
