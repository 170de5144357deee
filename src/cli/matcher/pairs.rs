//! `edsgm match`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use super::ModelFlags;
use super::inputs::{Inputs, SideFiles};
use crate::cli::keypoint_file::Keypoints;
use crate::cli::pair_list::{self, ListedPair, parse_box};
use crate::cli::paths::check_not_input;
use crate::cli::print;
use crate::frontend::{MatchFlags, progress};
use crate::matching::{Matching, Pair};
use crate::scene::Rect;
use crate::train::dataset::coco::key;
use crate::{draw, files};

/// Pairs of a list that are decoded and matched together, and the most cells in their soft matchings.
const BATCH: usize = 64;
const BATCH_CELLS: usize = 1 << 23;

#[derive(clap::Args)]
#[command(
    override_usage = "edsgm match [OPTIONS] <SOURCE_IMAGE> <TARGET_IMAGE> --source-keypoints <FILE> --target-keypoints <FILE>\n       edsgm match [OPTIONS] --pairs <FILE>"
)]
pub struct Match {
    #[command(flatten)]
    one: Option<OnePair>,
    /// Match every pair in this list, and print a line of JSON for each. It is JSON Lines or a table, with the
    /// fields source_image, source_keypoints, target_image and target_keypoints. Paths start from its folder.
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "OnePair",
        required_unless_present = "OnePair"
    )]
    pairs: Option<PathBuf>,
    #[command(flatten)]
    options: MatchFlags,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(clap::Args)]
struct OnePair {
    source_image: PathBuf,
    target_image: PathBuf,
    /// The source's keypoints in pixels: JSON such as [[x, y], ...], a CSV or TSV table, LabelMe or COCO.
    #[arg(long, value_name = "FILE")]
    source_keypoints: PathBuf,
    /// The target's keypoints.
    #[arg(long, value_name = "FILE")]
    target_keypoints: PathBuf,
    /// The source's crop [default: the file's box, or else the keypoints' extent plus a margin].
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    source_bbox: Option<Rect>,
    /// The target's crop.
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    target_bbox: Option<Rect>,
    /// Which of the source's objects to use: a COCO annotation's id, or a LabelMe group's.
    #[arg(long, value_name = "ID")]
    source_object: Option<String>,
    /// Which of the target's objects to use.
    #[arg(long, value_name = "ID")]
    target_object: Option<String>,
    /// Draw the matches into this picture.
    #[arg(long, value_name = "FILE.png")]
    draw: Option<PathBuf>,
}

/// The server's answer, with the names of keypoints where the files give them.
#[derive(Serialize)]
struct Named<'a> {
    #[serde(flatten)]
    matching: &'a Matching,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    source_names: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    target_names: &'a [String],
}

#[derive(Default, Serialize)]
struct Line<'a> {
    line: u64,
    #[serde(flatten)]
    pair: Option<Echo<'a>>,
    #[serde(flatten)]
    answer: Option<Named<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Value>,
}

#[derive(Serialize)]
struct Echo<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    source_image: &'a Path,
    target_image: &'a Path,
}

impl<'a> Named<'a> {
    fn new(matching: &'a Matching, [source, target]: &'a [Keypoints; 2]) -> Self {
        Self { matching, source_names: &source.names, target_names: &target.names }
    }
}

impl Match {
    pub fn run(self) -> Result<()> {
        let inputs = Inputs::new(&self.model)?;
        match (&self.one, &self.pairs) {
            (Some(pair), _) => self.match_one(&inputs, pair),
            (None, list) => {
                self.match_list(&inputs, list.as_ref().context("name two photos, or --pairs")?)
            }
        }
    }

    fn read(
        &self,
        inputs: &Inputs,
        [source, target]: [SideFiles; 2],
    ) -> Result<(Pair, [Keypoints; 2])> {
        let (source, target) = rayon::join(|| inputs.side(source), || inputs.side(target));
        let (source, target) = (source?, target?);
        Ok((
            Pair { source: source.0, target: target.0, options: self.options.options() },
            [source.1, target.1],
        ))
    }

    fn match_one(&self, inputs: &Inputs, one: &OnePair) -> Result<()> {
        let (pair, keypoints) = self.read(
            inputs,
            [
                SideFiles {
                    image: &one.source_image,
                    keypoints: &one.source_keypoints,
                    object: one.source_object.as_deref(),
                    bbox: one.source_bbox,
                },
                SideFiles {
                    image: &one.target_image,
                    keypoints: &one.target_keypoints,
                    object: one.target_object.as_deref(),
                    bbox: one.target_bbox,
                },
            ],
        )?;
        let matching = inputs.matcher()?.match_pair(&pair)?;
        if let Some(path) = &one.draw {
            check_not_input(path, [&one.source_image, &one.target_image])?;
            let (source, target) = rayon::join(
                || inputs.panel(&one.source_image, &keypoints[0]),
                || inputs.panel(&one.target_image, &keypoints[1]),
            );
            let links = matching
                .matches
                .iter()
                .map(|found| ([found.source, found.target], found.confidence));
            draw::save(&draw::matching(&[source?, target?], links)?, path)?;
        }
        print(&serde_json::to_string(&Named::new(&matching, &keypoints))?)
    }

    fn read_listed(
        &self,
        inputs: &Inputs,
        folder: &Path,
        pair: &ListedPair,
    ) -> Result<(Pair, [Keypoints; 2])> {
        let paths = [
            &pair.source_image,
            &pair.source_keypoints,
            &pair.target_image,
            &pair.target_keypoints,
        ]
        .map(|path| folder.join(path));
        let objects = [&pair.source_object, &pair.target_object].map(|id| id.as_ref().map(key));
        self.read(
            inputs,
            [
                SideFiles {
                    image: &paths[0],
                    keypoints: &paths[1],
                    object: objects[0].as_deref(),
                    bbox: pair.source_bbox,
                },
                SideFiles {
                    image: &paths[2],
                    keypoints: &paths[3],
                    object: objects[1].as_deref(),
                    bbox: pair.target_bbox,
                },
            ],
        )
    }

    /// A pair that fails gets a line that says why, and the rest go on.
    fn match_list(&self, inputs: &Inputs, path: &Path) -> Result<()> {
        let list = pair_list::parse(&files::read_text(path)?)
            .with_context(|| format!("cannot read pairs from {}", path.display()))?;
        let (matcher, bar, folder) =
            (inputs.matcher()?, progress("matching", list.len()), path.parent().unwrap_or(path));
        let mut failures = 0;
        for listed in list.chunks(BATCH) {
            let read = listed.par_iter().map(|(_, pair)| {
                let pair = pair.as_ref().map_err(|error| format!("{error:#}"))?;
                self.read_listed(inputs, folder, pair).map_err(|error| format!("{error:#}"))
            });
            let read: Vec<Result<_, String>> = read.collect();
            let most_nodes = read
                .iter()
                .flatten()
                .flat_map(|(_, sides)| sides)
                .map(|side| side.points.len())
                .max()
                .unwrap_or(1);
            let at_once = (BATCH_CELLS / most_nodes.pow(2)).max(1);
            for (listed, read) in listed.chunks(at_once).zip(read.chunks(at_once)) {
                let (matchings, _) = matcher
                    .match_batch(&Vec::from_iter(read.iter().flatten().map(|(pair, _)| pair)))?;
                let mut matchings = matchings.iter();
                for ((line, pair), read) in listed.iter().zip(read) {
                    let pair = pair.as_ref().ok().map(|pair| Echo {
                        id: pair.id.as_ref(),
                        source_image: &pair.source_image,
                        target_image: &pair.target_image,
                    });
                    let answer = read
                        .as_ref()
                        .ok()
                        .and_then(|(_, keypoints)| Some(Named::new(matchings.next()?, keypoints)));
                    let error =
                        read.as_ref().err().map(|message| serde_json::json!({"message": message}));
                    failures += usize::from(error.is_some());
                    bar.suspend(|| {
                        print(&serde_json::to_string(&Line { line: *line, pair, answer, error })?)
                    })?;
                    bar.inc(1);
                }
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
}
