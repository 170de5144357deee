//! `edsgm match-set`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde_json::json;

use super::ModelFlags;
use super::inputs::{Inputs, SideFiles};
use crate::cli::keypoint_file::Keypoints;
use crate::cli::print;
use crate::frontend::{SetLimitFlags, explain, printable_line};
use crate::scene::{FoundPhotos, Scene, find_photos};

/// The first of these that is found beside a photo is its keypoint file.
const KEYPOINT_EXTENSIONS: [&str; 6] = ["json", "csv", "tsv", "txt", "pts", "tps"];

#[derive(clap::Args)]
#[command(override_usage = "edsgm match-set <IMAGE|DIR>... [--keypoints <FILE>...] [OPTIONS]")]
pub struct MatchSet {
    /// Photos, or folders of them.
    #[arg(required = true, value_name = "IMAGE|DIR")]
    images: Vec<PathBuf>,
    /// A keypoint file for each photo, in their order, or one file or project for all [default: the
    /// label file beside each photo that has its name].
    #[arg(long, num_args = 1.., value_name = "FILE")]
    keypoints: Vec<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    limits: SetLimitFlags,
}

impl MatchSet {
    pub fn run(self) -> Result<()> {
        let inputs = Inputs::new(&self.model)?;
        let FoundPhotos { photos: images, passed_over } = find_photos(&self.images)?;
        for (path, reason) in passed_over {
            tracing::warn!("passed over {}: {reason}", path.display());
        }
        let limits = self.limits.limits();
        limits.check(images.len(), 0)?;
        let files = self.keypoint_files(&inputs, &images)?;
        let (scenes, keypoints) = read_all(&inputs, &images, &files)?;
        limits.check(images.len(), keypoints.iter().map(|photo| photo.points.len()).sum())?;

        let mut answer = json!(inputs.matcher()?.match_set(&scenes)?);
        answer["images"] = images.iter().map(|image| image.to_string_lossy()).collect();
        if keypoints.iter().any(|photo| !photo.names.is_empty()) {
            answer["names"] = keypoints.into_iter().map(|photo| photo.names).collect();
        }
        print(&answer.to_string())
    }

    /// The keypoint file for each photo.
    fn keypoint_files(&self, inputs: &Inputs, images: &[PathBuf]) -> Result<Vec<PathBuf>> {
        match &self.keypoints[..] {
            [] => images.iter().map(|image| file_beside(image)).collect(),
            [all] => {
                ensure!(
                    !inputs.label_file(all)?.fits_any_photo(),
                    "one keypoint file for several photos must be COCO, or another format that names its photos; else give one for each"
                );
                Ok(vec![all.clone(); images.len()])
            }
            each => {
                ensure!(
                    each.len() == images.len(),
                    "there are {} different photos and {} keypoint files; give one file for each, or one for all",
                    images.len(),
                    each.len()
                );
                Ok(each.to_vec())
            }
        }
    }
}

/// Reads every photo, so that one error can name all those at fault.
fn read_all(
    inputs: &Inputs,
    images: &[PathBuf],
    files: &[PathBuf],
) -> Result<(Vec<Scene>, Vec<Keypoints>)> {
    let results = images.par_iter().zip(files).map(|(image, keypoints)| {
        inputs.side(SideFiles { image, keypoints, object: None, bbox: None })
    });
    let results: Vec<Result<_>> = results.collect();
    let errors = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()));
    if !errors.is_empty() {
        let lines = errors.iter().map(|error| format!("\n  {}", printable_line(&explain(error))));
        let lines = String::from_iter(lines);
        bail!("{} of the {} photos cannot be used:{lines}", errors.len(), images.len());
    }
    results.into_iter().collect()
}

fn file_beside(image: &Path) -> Result<PathBuf> {
    let extensions = KEYPOINT_EXTENSIONS.iter().flat_map(|it| [it.to_string(), it.to_uppercase()]);
    let found = extensions.map(|it| image.with_extension(it)).find(|file| file.is_file());
    found.with_context(|| {
        format!(
            "{} has no keypoint file of its name beside it; name the files with --keypoints",
            image.display()
        )
    })
}
