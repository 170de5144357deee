//! Telling a file's format by its own marks.

use std::path::Path;

use super::coco;
use super::parsed::Parsed;
use super::values::parse_json;
use crate::{Error, Result, files};

pub fn parse_file(path: &Path, parsed: &mut Parsed) -> Result<()> {
    parse_bytes(&std::fs::read(path).map_err(Error::io("open", path))?, path, parsed)
}

pub fn parse_bytes(bytes: &[u8], path: &Path, parsed: &mut Parsed) -> Result<()> {
    parsed.start_file(path);
    coco::parse(&parse_json(&files::decode_text(bytes).map_err(Error::io("read", path))?)?, parsed)
}
