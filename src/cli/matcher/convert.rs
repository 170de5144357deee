//! `edsgm convert`.

use std::io::ErrorKind;
use std::path::PathBuf;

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

        let written = if self.force {
            annotations::write(&labels, &self.output, self.format)
        } else {
            annotations::write_new(&labels, &self.output, self.format)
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
        tell(&format!(
            "Read {objects} objects on {} photos, and wrote {}.",
            labels.photos.len(),
            self.output.display()
        ));
        Ok(())
    }
}

fn report_problems(labels: &Annotations) {
    for problem in labels.problems.iter().take(MOST_LISTED) {
        tracing::warn!("left out of {problem}");
    }
    if let Some(rest @ 1..) = labels.problems.len().checked_sub(MOST_LISTED) {
        tracing::warn!("left out {rest} more, which `edsgm-train inspect` lists");
    }
}
