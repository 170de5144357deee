//! The fields of a request, and their values once an edge has parsed them.

use std::collections::HashMap;

use super::SentPhoto;
use crate::serve::config::ServerLimits;
use crate::serve::error::{ApiError, Code};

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
}

/// Which keypoints a photo comes with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keypoints {
    /// At least one.
    Required,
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

    /// A flag that was not sent is off.
    pub fn flag(&self, name: &str) -> bool {
        self.flags.get(name) == Some(&true)
    }
}
