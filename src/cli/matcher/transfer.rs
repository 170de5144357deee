//! `edsgm transfer`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::ModelFlags;
use super::inputs::{Inputs, SideFiles};
use super::labels::{Labelled, Labels};
use crate::cli::keypoint_file::Keypoints;
use crate::cli::pair_list::parse_box;
use crate::cli::paths::{check_not_input, is_same_file};
use crate::cli::print;
use crate::draw::{self, Panel};
use crate::frontend::progress;
use crate::matching::TransferredPoint;
use crate::ops::each;
use crate::scene::{DRAWINGS_MARK, Overview, Rect, Scene, find_photos};

/// Photos decoded at once, for each core.
const CHUNK: usize = 8;

#[derive(clap::Args)]
pub struct Transfer {
    source_image: PathBuf,
    /// Photos, or folders of them.
    #[arg(required = true, value_name = "TARGET_IMAGE|DIR")]
    targets: Vec<PathBuf>,
    /// The source's keypoints in pixels: JSON such as [[x, y], ...], a CSV or TSV table, LabelMe or COCO.
    #[arg(long, value_name = "FILE")]
    source_keypoints: PathBuf,
    /// The object on the source, which matters only with one or two keypoints.
    #[arg(long, value_name = "X0,Y0,X1,Y1", value_parser = parse_box, allow_hyphen_values = true)]
    source_bbox: Option<Rect>,
    /// Which of the source's objects to use: a COCO annotation's id, or a LabelMe group's.
    #[arg(long, value_name = "ID")]
    source_object: Option<String>,
    /// Write the labels here, in place of stdout.
    #[arg(long, value_name = "FILE.json")]
    out: Option<PathBuf>,
    /// Replace the file of --out if it exists.
    #[arg(long, requires = "out")]
    force: bool,
    /// The category's name [default: the source's in COCO, or else "object"].
    #[arg(long, value_name = "NAME")]
    category: Option<String>,
    /// A point of lower confidence is marked as not labelled, so that nothing trains on it.
    #[arg(long, default_value_t = 0.25, value_name = "0..1")]
    min_confidence: f32,
    /// How many of the least sure photos to list.
    #[arg(long, default_value_t = 10, value_name = "PHOTOS")]
    review: usize,
    /// Draw each photo beside the source, into this new or empty folder.
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
}

impl Transfer {
    pub fn run(self) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.min_confidence), "--min-confidence must be from 0 to 1");
        let (inputs, targets) = (Inputs::new(&self.model)?, find_photos(&self.targets)?.photos);
        let files = SideFiles {
            image: &self.source_image,
            keypoints: &self.source_keypoints,
            object: self.source_object.as_deref(),
            bbox: self.source_bbox,
        };
        let (scene, keypoints) = inputs.framed(files, Scene::to_transfer)?;
        let matcher = inputs.matcher()?;
        let folder = self.prepare_outputs(&targets)?;
        let panel =
            self.draw.as_ref().map(|_| inputs.panel(&self.source_image, &keypoints)).transpose()?;

        let (template, bar) = (matcher.template(&scene)?, progress("labelling", targets.len()));
        let warn = |what: &str, error: &anyhow::Error| {
            let cause = format!("{error:#}").replace(char::is_control, " ");
            bar.suspend(|| tracing::warn!("{what}: {cause}"));
        };
        let mut labels =
            Labels::new(&keypoints, self.category.as_deref(), self.min_confidence, folder);
        for chunk in targets.chunks(CHUNK * rayon::current_num_threads()) {
            let decoded = chunk.par_iter().map(|path| {
                ensure!(path.to_str().is_some(), "{} needs a name in UTF-8", path.display());
                inputs.with_photo(path, |photo| Ok(Overview::new(photo, None)?))
            });
            let (decoded, mut readable): (Vec<_>, _) = (decoded.collect(), Vec::new());
            for (path, overview) in chunk.iter().zip(decoded) {
                match overview {
                    Ok(overview) => readable.push((path, overview)),
                    Err(error) => {
                        warn("skipped", &error);
                        labels.skip(path, &error);
                        bar.inc(1);
                    }
                }
            }
            let labelled = each(matcher.model.backbone.device(), &readable, |(path, overview)| {
                let points = if is_same_file(path, &self.source_image) {
                    keypoints
                        .points
                        .iter()
                        .map(|&position| TransferredPoint { position, confidence: 1.0 })
                        .collect()
                } else {
                    matcher.transfer(&template, overview)?.keypoints
                };
                bar.inc(1);
                anyhow::Ok(Labelled { path: path.to_path_buf(), bounds: overview.area, points })
            })?;
            if let Some((folder, source)) = self.draw.as_ref().zip(panel.as_ref()) {
                let ids = labelled.par_iter().zip(labels.photos.len() + 1..usize::MAX);
                ids.filter_map(|(photo, id)| draw_photo(&inputs, source, photo, folder, id).err())
                    .for_each(|error| warn("not drawn", &error));
            }
            labels.photos.extend(labelled);
        }
        bar.finish_and_clear();
        ensure!(!labels.photos.is_empty(), "none of the photos could be read");

        let coco = labels.to_coco(&matcher.info().model)?.to_string();
        match &self.out {
            Some(path) => crate::files::write_atomically(path, coco.as_bytes())?,
            None => print(&coco)?,
        }
        eprintln!(
            "Labelled {} of {} photos. The least sure, to review first:",
            labels.photos.len(),
            targets.len()
        );
        for photo in labels.least_sure_first().into_iter().take(self.review) {
            eprintln!(
                "  {:.2}  {}",
                photo.confidence(),
                photo.path.to_string_lossy().replace(char::is_control, " ")
            );
        }
        Ok(())
    }

    /// Fails now, and not after the work, if they cannot be written. Gives the labels' folder.
    fn prepare_outputs(&self, targets: &[PathBuf]) -> Result<PathBuf> {
        let labels = self.out.as_ref().map(|out| self.prepare_labels(out, targets)).transpose()?;
        if let Some(folder) = &self.draw {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            let mark = folder.join(DRAWINGS_MARK);
            ensure!(
                folder.read_dir()?.all(|entry| entry.is_ok_and(|entry| entry.path() == mark)),
                "{} is not empty; draw into a new folder",
                folder.display()
            );
            File::create(mark).with_context(|| format!("cannot write in {}", folder.display()))?;
        }
        Ok(labels.map_or_else(std::env::current_dir, Ok)?)
    }

    fn prepare_labels(&self, out: &Path, targets: &[PathBuf]) -> Result<PathBuf> {
        check_not_input(out, targets.iter().chain([&self.source_image, &self.source_keypoints]))?;
        ensure!(
            !out.is_dir() && !out.to_string_lossy().ends_with('/'),
            "{} is a folder; name a file for the labels",
            out.display()
        );
        // It may hold labels that have been corrected since.
        ensure!(
            self.force || !out.metadata().is_ok_and(|file| file.len() > 0),
            "{} exists; write to another file, or replace it with --force",
            out.display()
        );
        let open = || {
            let folder = std::path::absolute(out)?.with_file_name("");
            std::fs::create_dir_all(&folder)?;
            if out.exists() {
                File::options().append(true).open(out)?
            } else {
                tempfile::tempfile_in(&folder)?
            };
            folder.canonicalize()
        };
        open().with_context(|| format!("cannot write {}", out.display()))
    }
}

fn draw_photo(
    inputs: &Inputs,
    source: &Panel,
    photo: &Labelled,
    folder: &Path,
    id: usize,
) -> Result<()> {
    let keypoints = Keypoints {
        points: photo.points.iter().map(|point| point.position).collect(),
        names: source.names.clone(),
        ..Keypoints::default()
    };
    let links =
        photo.points.iter().enumerate().map(|(index, point)| ([index; 2], point.confidence));
    // 60 characters of any script fit a file name's 255 bytes.
    let stem = photo.path.file_stem().unwrap_or_default().to_string_lossy();
    let path = folder.join(format!("{id}-{stem:.60}.jpg"));
    let picture = draw::matching(&[source.clone(), inputs.panel(&photo.path, &keypoints)?], links)?;
    Ok(draw::save(&picture, &path)?)
}
