//! Text as people save it.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result};

/// Decodes UTF-8, or whichever Unicode encoding a byte order mark names.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(decode(&bytes).into_owned())
}
