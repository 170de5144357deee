//! `edsgm match-set`. A photo that cannot be used is left out, and fails the command at its end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::ModelFlags;
use super::inputs::{Inputs, SideFiles};
use crate::cli::keypoint_file::Keypoints;
use crate::cli::print;
use crate::frontend::{SetLimitFlags, explain, printable_line};
use crate::scene::{FoundPhotos, Scene, find_photos};

/// The first of these that is found beside a photo is its keypoint file.
const KEYPOINT_EXTENSIONS: [&str; 6] = ["json", "csv", "tsv", "txt", "pts", "tps"];
/// A set of fewer photos has no tracks.
const LEAST_PHOTOS: usize = 2;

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
        let set = Set::read(&inputs, &images, &files);
        if set.failures.is_empty() || set.scenes.len() >= LEAST_PHOTOS {
            limits.check(set.scenes.len(), set.keypoints.iter().map(|it| it.points.len()).sum())?;
            print(&set.answer(&inputs)?.to_string())?;
        }
        let lines = set.failures.iter().map(|(_, error)| format!("\n  {}", printable_line(error)));
        ensure!(
            set.failures.is_empty(),
            "{} of the {} photos cannot be used:{}",
            set.failures.len(),
            images.len(),
            String::from_iter(lines)
        );
        Ok(())
    }

    /// The keypoint file for each photo. `None` stands for the one beside it.
    fn keypoint_files(&self, inputs: &Inputs, images: &[PathBuf]) -> Result<Vec<Option<&Path>>> {
        match &self.keypoints[..] {
            [] => Ok(vec![None; images.len()]),
            [all] => {
                ensure!(
                    !inputs.label_file(all)?.fits_any_photo(),
                    "one keypoint file for several photos must be COCO, or another format that names its photos; else give one for each"
                );
                Ok(vec![Some(all.as_path()); images.len()])
            }
            each => {
                ensure!(
                    each.len() == images.len(),
                    "there are {} different photos and {} keypoint files; give one file for each, or one for all",
                    images.len(),
                    each.len()
                );
                Ok(each.iter().map(|file| Some(file.as_path())).collect())
            }
        }
    }
}

/// The photos that can be used, each with its scene and keypoints, and why the others cannot.
#[derive(Default)]
struct Set<'a> {
    images: Vec<&'a Path>,
    scenes: Vec<Scene>,
    keypoints: Vec<Keypoints>,
    failures: Vec<(&'a Path, String)>,
}

impl<'a> Set<'a> {
    fn read(inputs: &Inputs, images: &'a [PathBuf], files: &[Option<&Path>]) -> Self {
        let sides = images.par_iter().zip(files).map(|(image, file)| {
            let keypoints = &file.map_or_else(|| file_beside(image), |file| Ok(file.to_owned()))?;
            inputs.side(SideFiles { image, keypoints, object: None, bbox: None })
        });
        let mut set = Self::default();
        for (image, side) in images.iter().zip(sides.collect::<Vec<_>>()) {
            match side {
                Ok((scene, keypoints)) => {
                    set.images.push(image);
                    set.scenes.push(scene);
                    set.keypoints.push(keypoints);
                }
                Err(error) => set.failures.push((image, explain(&error))),
            }
        }
        set
    }

    fn answer(&self, inputs: &Inputs) -> Result<Value> {
        let mut answer = json!(inputs.matcher()?.match_set(&self.scenes)?);
        answer["images"] = self.images.iter().map(|image| image.to_string_lossy()).collect();
        if self.keypoints.iter().any(|photo| !photo.names.is_empty()) {
            answer["names"] = self.keypoints.iter().map(|photo| json!(photo.names)).collect();
        }
        if !self.failures.is_empty() {
            let failures = self.failures.iter();
            answer["skipped"] = failures
                .map(|(image, error)| json!({"file": image.to_string_lossy(), "error": error}))
                .collect();
        }
        Ok(answer)
    }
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
