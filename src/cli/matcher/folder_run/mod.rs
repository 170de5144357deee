//! Labelling many photos from one template, which `label` and `transfer` both do.
//!
//! Each photo's result goes to a journal at once, so the same command goes on where an interrupted
//! run stopped. The labels themselves are written once, whole, at the end.

mod destination;
mod drawings;
mod journal;
mod run;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::destination::Destination;
use self::drawings::Drawings;
pub use self::journal::{Entry, Journal, Key};
pub use self::run::Labeller;
use crate::annotations::Format;
use crate::cli::paths::check_not_input;
use crate::scene::{FoundPhotos, find_photos};

#[derive(clap::Args)]
pub struct OutputFlags {
    /// Write the labels here, in place of stdout: a file, or a folder for deeplabcut, yolo and labelme.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// coco, cvat, deeplabcut, yolo, tps, labelme, label-studio, csv or wide-csv [default: by the extension
    /// of --out, or else coco].
    #[arg(long, value_name = "NAME", requires = "out")]
    format: Option<Format>,
    /// Replace labels that exist at --out.
    #[arg(long, requires = "out")]
    force: bool,
    /// A point of lower confidence is marked as not labelled, so that nothing trains on it.
    #[arg(long, default_value_t = crate::frontend::DEFAULT_MIN_CONFIDENCE, value_name = "0..1")]
    min_confidence: f32,
    /// How many of the least sure photos to list.
    #[arg(long, default_value_t = 10, value_name = "PHOTOS")]
    review: usize,
    /// Draw each photo's keypoints, into this new or empty folder.
    #[arg(long, value_name = "DIR")]
    pub draw: Option<PathBuf>,
}

/// A run whose photos have been found, and whose outputs can be written.
pub struct FolderRun {
    flags: OutputFlags,
    found: FoundPhotos,
    destination: Destination,
    drawings: Option<Drawings>,
    journal: Journal,
}

impl FolderRun {
    /// Fails now, and not after the work, if an output cannot be written, or would overwrite one of
    /// the photos or of `other_inputs`.
    pub fn prepare(
        flags: OutputFlags,
        targets: &[PathBuf],
        other_inputs: &[PathBuf],
    ) -> Result<Self> {
        ensure!(
            (0.0..=1.0).contains(&flags.min_confidence),
            "--min-confidence must be from 0 to 1"
        );
        let found = find_photos(targets)?;
        if let Some(out) = &flags.out {
            let passed_over = found.passed_over.iter().map(|(path, _)| path);
            check_not_input(out, found.photos.iter().chain(passed_over).chain(other_inputs))?;
        }
        let destination = Destination::new(&flags)?;
        let journal = destination.open_journal()?;
        // Which run this is will be known only once there is a template.
        destination.check_replaceable(&journal, |_| true)?;
        let open = |folder: &PathBuf| Drawings::open(folder, flags.out.as_deref(), &journal);
        let drawings = flags.draw.as_ref().map(open).transpose()?;
        Ok(Self { flags, found, destination, drawings, journal })
    }
}
