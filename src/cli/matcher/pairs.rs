//! `edsgm match`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::ModelFlags;
use super::inputs::{Inputs, SideFiles};
use super::pair_batches::match_list;
use crate::cli::pair_list::parse_box;
use crate::cli::paths::check_not_input;
use crate::cli::print;
use crate::draw;
use crate::frontend::MatchFlags;
use crate::matching::MatchOptions;
use crate::scene::Rect;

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
    /// The source's keypoints: JSON such as [[x, y], ...], a table, or a labelling tool's file or project.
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
    /// Which of the source's objects to use: a COCO annotation's id, a LabelMe group's, or an individual.
    #[arg(long, value_name = "ID")]
    source_object: Option<String>,
    /// Which of the target's objects to use.
    #[arg(long, value_name = "ID")]
    target_object: Option<String>,
    /// Draw the matches into this picture.
    #[arg(long, value_name = "FILE.png")]
    draw: Option<PathBuf>,
}

impl Match {
    pub fn run(self) -> Result<()> {
        let inputs = Inputs::new(&self.model)?;
        let options = self.options.options();
        match (&self.one, &self.pairs) {
            (Some(pair), _) => pair.run(&inputs, options),
            (None, list) => {
                match_list(&inputs, list.as_ref().context("name two photos, or --pairs")?, options)
            }
        }
    }
}

impl OnePair {
    fn run(&self, inputs: &Inputs, options: MatchOptions) -> Result<()> {
        let source = SideFiles {
            image: &self.source_image,
            keypoints: &self.source_keypoints,
            object: self.source_object.as_deref(),
            bbox: self.source_bbox,
        };
        let target = SideFiles {
            image: &self.target_image,
            keypoints: &self.target_keypoints,
            object: self.target_object.as_deref(),
            bbox: self.target_bbox,
        };
        let pair = inputs.pair(source, target, options)?;
        let matching = inputs.matcher()?.match_pair(&pair.scenes)?;
        if let Some(path) = &self.draw {
            let own_files = [
                &self.source_image,
                &self.target_image,
                &self.source_keypoints,
                &self.target_keypoints,
            ];
            check_not_input(path, own_files)?;
            let (source, target) = rayon::join(
                || inputs.panel(&self.source_image, &pair.source),
                || inputs.panel(&self.target_image, &pair.target),
            );
            let links = matching.matches.iter().map(|it| ([it.source, it.target], it.confidence));
            draw::save(&draw::matching(&[source?, target?], links)?, path)?;
        }
        print(&serde_json::to_string(&pair.answer(matching))?)
    }
}
