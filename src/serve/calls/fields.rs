//! The fields of a request, and their values once an edge has parsed them.

use std::collections::HashMap;

use bytes::Bytes;

use super::SentPhoto;
use crate::serve::config::ServerLimits;
use crate::serve::error::{ApiError, Code};

/// The most bytes in a name.
const LONGEST_NAME: usize = 256;

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    /// For the OpenAPI document.
    pub description: &'static str,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Photo(Keypoints),
    Photos(PhotoList),
    Flag,
    /// A file's bytes.
    File,
    /// A name.
    Name,
    /// A name for each keypoint.
    Names,
}

/// Which keypoints a photo comes with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keypoints {
    /// At least one.
    Required,
    /// At least one, among others that are marked as absent.
    MayBeAbsent,
    /// None: the call finds them.
    Forbidden,
}

#[derive(Clone, Copy)]
pub struct PhotoList {
    pub keypoints: Keypoints,
    /// What comes before `image`, `keypoints` and `bbox` in the names of a form's repeated fields.
    pub form_prefix: &'static str,
    pub least: usize,
    pub limit: fn(&ServerLimits) -> CountLimit,
}

/// The most items in a list. Parsers apply it as they go, so that a body of millions of tiny items
/// never becomes millions of values in memory.
#[derive(Clone, Copy)]
pub struct CountLimit {
    pub most: usize,
    pub code: Code,
    /// What is counted, in the plural.
    pub items: &'static str,
    /// The flag that sets the limit.
    pub flag: &'static str,
}

/// The values that a request gave, by the names of their fields.
#[derive(Default)]
pub struct Arguments {
    /// A field of one photo has a list of one.
    pub photos: HashMap<&'static str, Vec<SentPhoto>>,
    pub flags: HashMap<&'static str, bool>,
    pub files: HashMap<&'static str, Bytes>,
    /// A field of one name has a list of one.
    pub names: HashMap<&'static str, Vec<String>>,
}

impl Field {
    pub const fn required(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self { name, kind, required: true, description }
    }

    pub const fn optional(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self { name, kind, required: false, description }
    }
}

impl CountLimit {
    pub fn keypoints(limits: &ServerLimits) -> Self {
        let most = limits.scene.limits().max_keypoints;
        Self { most, code: Code::TooManyKeypoints, items: "keypoints", flag: "--max-keypoints" }
    }

    /// Refuses a list, named `field`, in which `count` items have been seen so far.
    pub fn check(self, count: usize, field: &str) -> Result<(), ApiError> {
        let Self { most, code, items, flag } = self;
        if count <= most {
            return Ok(());
        }
        let message =
            format!("the {items} are past the limit of {most}; send fewer, or raise {flag}");
        Err(code.because(message).at(field))
    }
}

impl Arguments {
    pub fn photo(&mut self, name: &str) -> Result<SentPhoto, ApiError> {
        self.photos(name)?.pop().ok_or_else(|| ApiError::missing(name))
    }

    pub fn photos(&mut self, name: &str) -> Result<Vec<SentPhoto>, ApiError> {
        self.photos.remove(name).ok_or_else(|| ApiError::missing(name))
    }

    /// Adds a name to a field's list.
    pub fn add_name(&mut self, field: &'static str, name: &str) -> Result<(), ApiError> {
        if name.len() > LONGEST_NAME {
            let message = format!("a name is past the limit of {LONGEST_NAME} bytes; shorten it");
            return Err(Code::InvalidField.because(message).at(field));
        }
        self.names.entry(field).or_default().push(name.to_owned());
        Ok(())
    }

    /// Whether a field other than a flag was sent.
    pub fn has(&self, name: &str) -> bool {
        self.photos.contains_key(name)
            || self.files.contains_key(name)
            || self.names.contains_key(name)
    }

    /// A flag that was not sent is off.
    pub fn flag(&self, name: &str) -> bool {
        self.flags.get(name) == Some(&true)
    }
}
