//! `edsgm match-set`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::json;

use super::ModelFlags;
use super::inputs::{Inputs, SideFiles};
use crate::cli::print;
use crate::frontend::SetLimitFlags;
use crate::scene::find_photos;

const KEYPOINT_EXTENSIONS: [&str; 8] = ["json", "csv", "tsv", "txt", "JSON", "CSV", "TSV", "TXT"];

#[derive(clap::Args)]
#[command(override_usage = "edsgm match-set <IMAGE|DIR>... [--keypoints <FILE>...] [OPTIONS]")]
pub struct MatchSet {
    /// Photos, or folders of them.
    #[arg(required = true, value_name = "IMAGE|DIR")]
    images: Vec<PathBuf>,
    /// A keypoint file for each photo, in their order, or one COCO file for all [default: the .json, .csv, .tsv or
    /// .txt beside each photo, of the same name].
    #[arg(long, num_args = 1.., value_name = "FILE")]
    keypoints: Vec<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    limits: SetLimitFlags,
}

impl MatchSet {
    pub fn run(self) -> Result<()> {
        let (inputs, images) = (Inputs::new(&self.model)?, find_photos(&self.images)?.photos);
        self.limits.limits().check(images.len(), 0)?;
        let files = match &self.keypoints[..] {
            [] => images.iter().map(|image| beside(image)).collect::<Result<_>>()?,
            [all] => vec![all.clone(); images.len()],
            each => each.to_vec(),
        };
        ensure!(
            files.len() == images.len(),
            "there are {} different photos and {} keypoint files; give one file for each, or one COCO file",
            images.len(),
            files.len()
        );
        let sides = images.par_iter().zip(&files).map(|(image, keypoints)| {
            inputs.side(SideFiles { image, keypoints, object: None, bbox: None })
        });
        let (scenes, keypoints): (Vec<_>, Vec<_>) = sides.collect::<Result<_>>()?;
        ensure!(
            self.keypoints.len() != 1 || keypoints[0].category.is_some(),
            "one keypoint file for several photos must be COCO; else give one for each"
        );
        self.limits
            .limits()
            .check(images.len(), keypoints.iter().map(|side| side.points.len()).sum())?;

        let mut answer = json!(inputs.matcher()?.match_set(&scenes)?);
        answer["images"] = images.iter().map(|image| image.to_string_lossy()).collect();
        if keypoints.iter().any(|side| !side.names.is_empty()) {
            answer["names"] = keypoints.into_iter().map(|side| side.names).collect();
        }
        print(&answer.to_string())
    }
}

fn beside(image: &Path) -> Result<PathBuf> {
    let found = KEYPOINT_EXTENSIONS
        .iter()
        .map(|extension| image.with_extension(extension))
        .find(|file| file.is_file());
    found.with_context(|| {
        format!(
            "{} has no keypoint file of its name beside it; name the files with --keypoints",
            image.display()
        )
    })
}
