//! The frame around a saved value: a signature, a format version, a checksum, and the value itself
//! in postcard's encoding.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const CHECKSUM_LENGTH: usize = 32;

pub struct Envelope {
    pub signature: &'static [u8],
    pub version: u32,
}

/// Why bytes could not be opened.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    OtherKind,
    OtherVersion(u32),
    Damaged,
}

impl Envelope {
    pub fn seal(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        let failed = |cause: postcard::SerializerError<_, _>| Error::Compute(cause.to_string());
        let mut bytes =
            [self.signature, &self.version.to_le_bytes(), &[0; CHECKSUM_LENGTH]].concat();
        let header_length = bytes.len();
        bytes.reserve_exact(postcard::serialized_size(value).map_err(failed)?);
        postcard::to_extend(value, &mut bytes).map_err(failed)?;
        let (header, body) = bytes.split_at_mut(header_length);
        header[header_length - CHECKSUM_LENGTH..].copy_from_slice(&Sha256::digest(body));
        Ok(bytes)
    }

    pub fn open<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Refusal> {
        let rest = bytes.strip_prefix(self.signature).ok_or(Refusal::OtherKind)?;
        let (version, rest) = rest.split_first_chunk().ok_or(Refusal::Damaged)?;
        let version = u32::from_le_bytes(*version);
        if version != self.version {
            return Err(Refusal::OtherVersion(version));
        }
        let (checksum, body) =
            rest.split_first_chunk::<CHECKSUM_LENGTH>().ok_or(Refusal::Damaged)?;
        if Sha256::digest(body)[..] != checksum[..] {
            return Err(Refusal::Damaged);
        }
        postcard::from_bytes(body).map_err(|_| Refusal::Damaged)
    }
}
