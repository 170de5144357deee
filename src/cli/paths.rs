//! Checking the paths that a command is to write to.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files;

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Fails if writing `out` would overwrite one of the command's inputs.
pub fn check_not_input<'a>(
    out: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    ensure!(
        !out.exists() || !inputs.into_iter().any(|input| is_same_file(out, input)),
        "{} is one of the inputs, and would be overwritten; write to another file",
        out.display()
    );
    Ok(())
}

/// Creates a file's folder, and fails now, and not after the work, if the file cannot be written.
/// Gives whether it is a regular file, and not a pipe or a device.
pub fn prepare_file(path: &Path, contents: &str) -> Result<bool> {
    ensure!(
        !path.is_dir() && !path.to_string_lossy().ends_with('/'),
        "{} is a folder; name a file for the {contents}",
        path.display()
    );
    let prepare = || {
        std::fs::create_dir_all(std::path::absolute(path)?.with_file_name(""))?;
        let Some(file) = files::replaceable_file(path)? else { return Ok(false) };
        tempfile::tempfile_in(file.with_file_name(""))?;
        if file.exists() {
            File::options().append(true).open(file)?;
        }
        std::io::Result::Ok(true)
    };
    prepare().with_context(|| format!("cannot write {}", path.display()))
}
