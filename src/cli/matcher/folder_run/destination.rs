//! Where a run's labels go.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::OutputFlags;
use super::journal::{Entry, Journal, Key};
use crate::annotations::reading::visible_files;
use crate::annotations::{self, Annotations, Format};
use crate::cli::matcher::convert::write_labels;
use crate::cli::paths::prepare_file;
use crate::cli::print;
use crate::files;

pub struct Destination {
    target: Target,
    format: Format,
    may_replace: bool,
    /// The folder that the photos' paths in the labels start from, with links resolved.
    folder: PathBuf,
}

enum Target {
    Stdout,
    /// A pipe or a device.
    Stream(PathBuf),
    File(PathBuf),
    /// The folder for a format that takes several files.
    Folder(PathBuf),
}

impl Destination {
    /// Creates the labels' folder.
    pub fn new(flags: &OutputFlags) -> Result<Self> {
        let by_extension = flags.out.as_ref().and_then(Format::of_output);
        let format = flags.format.or(by_extension).unwrap_or(Format::Coco);
        let target = match &flags.out {
            Some(path) => Target::prepare(path, format)?,
            None => Target::Stdout,
        };
        let folder = match &target {
            Target::Stdout | Target::Stream(_) => std::env::current_dir()?,
            Target::File(path) => std::path::absolute(path)?.with_file_name("").canonicalize()?,
            Target::Folder(path) => path.canonicalize()?,
        };
        Ok(Self { target, format, may_replace: flags.force, folder })
    }

    /// The journal is a hidden file beside the labels. Creating it also shows that they can be written.
    pub fn open_journal(&self) -> Result<Journal> {
        let Some(out) = self.path_on_disk() else {
            return Ok(Journal::in_cache().unwrap_or_default());
        };
        // 60 characters of any script fit a file name's 255 bytes.
        let name = out.file_name().unwrap_or_default().to_string_lossy();
        Journal::open(&self.folder.join(format!(".{name:.60}.progress")))
            .with_context(|| format!("cannot write {}", out.display()))
    }

    /// Labels that exist may have been corrected by hand. Without `--force`, they are replaced only
    /// if an unfinished run wrote them just as they are, and `is_this_run` knows that run.
    pub fn check_replaceable(
        &self,
        journal: &Journal,
        is_this_run: impl Fn(&Key) -> bool,
    ) -> Result<()> {
        let Some(path) = self.path_on_disk() else { return Ok(()) };
        ensure!(
            self.may_replace || self.is_free(journal, is_this_run),
            "{} exists; write to another file, or replace it with --force",
            path.display()
        );
        Ok(())
    }

    /// Label files are text, so they can name a photo only if the path to it is text.
    pub fn check_can_name(&self, photo: &Path) -> Result<()> {
        let relative = pathdiff::diff_paths(photo, &self.folder);
        ensure!(
            relative.as_deref().unwrap_or(photo).to_str().is_some(),
            "{} needs a name in UTF-8, as does each folder on the way to it; rename it",
            photo.display()
        );
        Ok(())
    }

    pub fn write(&self, labels: &Annotations) -> Result<()> {
        let coco = || annotations::to_coco(labels, &self.folder);
        match &self.target {
            Target::Stdout => print(&coco()?)?,
            Target::Stream(path) if self.format == Format::Coco => {
                files::write_atomically(path, coco()?.as_bytes())?;
            }
            Target::Stream(path) | Target::File(path) | Target::Folder(path) => {
                // A YOLO dataset's new YAML file may lie beside label files that are someone's work.
                let may_replace = self.may_replace || holds_data(path);
                write_labels(labels, path, Some(self.format), may_replace)?;
            }
        }
        Ok(())
    }

    /// Writes the labels of a run that was stopped, unless they would take the place of other
    /// labels, or of files that a later attempt could not tell from a person's.
    pub fn write_unfinished(
        &self,
        labels: &Annotations,
        journal: &Journal,
        run: &Key,
    ) -> Result<()> {
        let is_single_file =
            self.format != Format::Yolo && !matches!(self.target, Target::Folder(_));
        if is_single_file && self.is_free(journal, |_| true) {
            self.write(labels)?;
            self.record_as_replaceable(journal, run)?;
        }
        Ok(())
    }

    /// Lets a later attempt at this run replace the labels that have just been written.
    pub fn record_as_replaceable(&self, journal: &Journal, run: &Key) -> Result<()> {
        if let Some(contents) = self.contents() {
            journal.record(&Entry::Labels { run: run.clone(), contents })?;
        }
        Ok(())
    }

    /// Whether writing would destroy nothing but an unfinished run's labels.
    fn is_free(&self, journal: &Journal, is_this_run: impl Fn(&Key) -> bool) -> bool {
        let run = || journal.earlier.labels.get(&self.contents()?);
        !self.path_on_disk().is_some_and(holds_data) || run().is_some_and(is_this_run)
    }

    /// Stands for the names and contents of the files that are there now.
    fn contents(&self) -> Option<Key> {
        let path = self.path_on_disk()?;
        let mut key = Key::new([]);
        for file in visible_files(path, 0, usize::MAX) {
            let name = file.strip_prefix(path).ok()?.as_os_str().as_encoded_bytes();
            key = key.and(name).and(&std::fs::read(&file).ok()?);
        }
        Some(key)
    }

    fn path_on_disk(&self) -> Option<&Path> {
        match &self.target {
            Target::Stdout | Target::Stream(_) => None,
            Target::File(path) | Target::Folder(path) => Some(path),
        }
    }
}

impl Target {
    fn prepare(path: &Path, format: Format) -> Result<Self> {
        let cannot_write = || format!("cannot write {}", path.display());
        if format.writes_folder(path) {
            std::fs::create_dir_all(path).with_context(cannot_write)?;
            return Ok(Self::Folder(path.to_owned()));
        }
        if prepare_file(path, "labels")? {
            Ok(Self::File(path.to_owned()))
        } else {
            Ok(Self::Stream(path.to_owned()))
        }
    }
}

/// Whether a file is not empty, or a folder holds such a file that is not hidden.
fn holds_data(path: &Path) -> bool {
    let files = visible_files(path, 0, usize::MAX);
    files.iter().any(|file| file.metadata().is_ok_and(|file| file.len() > 0))
}
