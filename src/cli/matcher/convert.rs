//! `edsgm convert`.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::Error;
use crate::annotations::{self, Annotations, Format};
use crate::cli::paths::check_not_input;
use crate::frontend::tell;

/// At most this many problems are listed.
const MOST_LISTED: usize = 10;

#[derive(clap::Args)]
pub struct Convert {
    /// A label file or a project folder, in any format that is read.
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, or the folder for deeplabcut, yolo and labelme.
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// coco, cvat, deeplabcut, yolo, tps, labelme, label-studio, csv or wide-csv [default: by the
    /// extension of OUT].
    #[arg(long, value_name = "NAME")]
    format: Option<Format>,
    /// Replace files that exist.
    #[arg(long)]
    force: bool,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let labels = annotations::read(&self.input)?;
        let objects: usize = labels.photos.iter().map(|photo| photo.objects.len()).sum();
        report_problems(&labels);
        if objects == 0 {
            bail!("{} has no object with keypoints", self.input.display());
        }
        if self.format.or(Format::of_output(&self.output)).is_none() {
            bail!(
                "the name {} does not say which format to write; choose one with --format",
                self.output.display()
            );
        }
        let own_files = labels.photos.iter().flat_map(|photo| [&photo.path, &photo.label_file]);
        check_not_input(
            &self.output,
            own_files.chain([&self.input].into_iter().filter(|it| it.is_file())),
        )?;

        write_labels(&labels, &self.output, self.format, self.force)?;
        tell(&format!(
            "Read {objects} objects on {} photos, and wrote {}.",
            labels.photos.len(),
            self.output.display()
        ));
        Ok(())
    }
}

/// Saves labels, and logs what the format cannot hold.
pub fn write_labels(
    labels: &Annotations,
    path: &Path,
    format: Option<Format>,
    may_replace: bool,
) -> Result<()> {
    let written = if may_replace {
        annotations::write(labels, path, format)
    } else {
        annotations::write_new(labels, path, format)
    };
    let notes = match written {
        Err(Error::Io { action: "write", path, cause })
            if cause.kind() == ErrorKind::AlreadyExists =>
        {
            bail!("{} exists; write elsewhere, or replace it with --force", path.display())
        }
        other => other?,
    };
    for note in notes {
        tracing::warn!("{note}");
    }
    Ok(())
}

pub fn report_problems(labels: &Annotations) {
    for problem in labels.problems.iter().take(MOST_LISTED) {
        tracing::warn!("left out of {problem}");
    }
    if let Some(rest @ 1..) = labels.problems.len().checked_sub(MOST_LISTED) {
        tracing::warn!("left out {rest} more, which `edsgm-train inspect` lists");
    }
    let named = labels.photos.iter().map(|photo| &photo.path).filter(|it| it.file_name().is_some());
    let missing = BTreeSet::from_iter(named.filter(|path| !path.exists()));
    if let Some(first) = missing.first() {
        tracing::warn!("{} photos were not found, such as {}", missing.len(), first.display());
    }
}
