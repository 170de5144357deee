//! Reading text as people save it, and writing files whole.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use crate::{Error, Result};

/// Decodes UTF-8, or whichever Unicode encoding a byte order mark names.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(Error::io("open", path))?;
    Ok(decode_text(&bytes).into_owned())
}

/// Replaces a file so that a reader, or a crash, sees either all of the old one or all of the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = path.with_added_extension("partial");
    let write = || {
        let mut file = std::fs::File::create(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        std::fs::rename(&partial, path)
    };
    write().map_err(Error::io("write", path))
}
