//! The template, and its file.

use std::path::Path;

use glam::Vec2;
use serde::{Deserialize, Serialize};

use super::envelope::{Envelope, Refusal};
use super::finder::Finder;
use super::report::Report;
use super::sides::mirror_twins;
use super::source::Source;
use super::validation::Readout;
use crate::annotations::Category;
use crate::matching::Matcher;
use crate::model::BackboneKind;
use crate::scene::{Limits, Photo, Point};
use crate::{Error, Result};

/// Postcard's encoding has no field names. Any change to [`Stored`], or to a type within it, needs a
/// new version and a reader for the old one.
const ENVELOPE: Envelope = Envelope { signature: b"edsgm template\n", version: 1 };
/// Parsing JSON can take many times its length in memory.
const MOST_DESCRIPTION_BYTES: usize = 4 << 20;

/// What was learned from labelled photos: all that is needed to find their keypoints in others.
#[derive(Clone)]
pub struct Template {
    description: Description,
    pub(super) twins: Vec<usize>,
    pub(super) learned: Learned,
}

/// The file's body.
type Stored = (String, Learned);

/// The part of a template that is stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Description {
    model: ModelIdentity,
    category: String,
    category_id: Option<u64>,
    keypoints: Vec<String>,
    skeleton: Vec<[usize; 2]>,
    report: Report,
}

/// The numbers. No list in here holds lists, so they take no more memory than their file does.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Learned {
    pub finder: Finder,
    pub readout: Readout,
    /// The hash of each source's photo.
    digests: Vec<[u8; 32]>,
    /// Each source's keypoints in turn, with NaN where one is absent.
    labels: Vec<Vec2>,
}

/// What a template needs of a model. It holds only the backbone's features, so any head will do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ModelIdentity {
    /// The name of the model that it was learned with, for messages.
    name: String,
    backbone: BackboneKind,
    image_size: u32,
    /// The hash of the backbone's fine-tuned weights, if it has any.
    tuning: Option<String>,
}

impl ModelIdentity {
    pub fn of(matcher: &Matcher) -> Self {
        let config = &matcher.model.config;
        Self {
            name: config.name.clone(),
            backbone: config.backbone,
            image_size: config.image_size,
            tuning: matcher.backbone_tuning.clone(),
        }
    }
}

impl Description {
    pub fn new(model: ModelIdentity, category: &Category, report: Report) -> Self {
        let Category { name, keypoints, skeleton, id } = category.clone();
        Self { model, category: name, category_id: id, keypoints, skeleton, report }
    }
}

impl Template {
    pub(super) fn new(
        description: Description,
        finder: Finder,
        readout: Readout,
        sources: &[Source],
    ) -> Self {
        let digests = sources.iter().map(|source| source.labels.digest).collect();
        let labels = sources.iter().flat_map(|source| &source.labels.keypoints);
        let labels = labels.map(|label| label.unwrap_or(Vec2::NAN)).collect();
        let learned = Learned { finder, readout, digests, labels };
        Self { twins: mirror_twins(&description.keypoints), description, learned }
    }

    /// The kind of object, with its keypoints' names.
    pub fn category(&self) -> Category {
        let Description { category, category_id, keypoints, skeleton, .. } =
            self.description.clone();
        Category { name: category, keypoints, skeleton, id: category_id }
    }

    /// The number of keypoints that it finds.
    pub fn keypoint_count(&self) -> usize {
        self.twins.len()
    }

    /// The errors to expect, and the labels that look like slips.
    pub fn report(&self) -> &Report {
        &self.description.report
    }

    /// The labels of each source that has this very photo. They are a person's, so use them in place
    /// of a guess.
    pub fn labels_of(&self, photo: &Photo) -> Vec<Vec<Option<Point>>> {
        let digest = photo.digest();
        let Learned { digests, labels, .. } = &self.learned;
        let sources = digests.iter().zip(labels.chunks(self.keypoint_count()));
        let present = |label: &Vec2| label.is_finite().then(|| label.to_array());
        let own = sources.filter(|(known, _)| **known == digest);
        own.map(|(_, labels)| labels.iter().map(present).collect()).collect()
    }

    /// Refuses a matcher whose backbone is not the one that this was learned with.
    pub fn check_model(&self, matcher: &Matcher) -> Result<()> {
        let needed = &self.description.model;
        let ModelIdentity { name, backbone, image_size, tuning } = ModelIdentity::of(matcher);
        if (needed.backbone, needed.image_size, &needed.tuning) == (backbone, image_size, &tuning) {
            return Ok(());
        }
        let learned_with = String::from_iter(needed.name.chars().take(80));
        Err(Error::Template(format!(
            "the template was learned with the model {learned_with:?}, whose backbone is not that of {name:?}; use that model, or learn the template again"
        )))
    }

    /// The template's file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let description = serde_json::to_string(&self.description)
            .map_err(|cause| Error::Template(cause.to_string()))?;
        if description.len() > MOST_DESCRIPTION_BYTES {
            return Err(Error::Template("the keypoints' names are too long to save".to_owned()));
        }
        ENVELOPE.seal(&(description, &self.learned))
    }

    /// Whether `bytes` start as a template's file does. The first 32 are enough.
    pub fn has_signature(bytes: &[u8]) -> bool {
        bytes.starts_with(ENVELOPE.signature)
    }

    /// Reads a template's file from disk. See [`Self::from_bytes`].
    pub fn read(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::io("open", path))?;
        Self::from_bytes(&bytes, limits).map_err(|error| match error {
            Error::Template(cause) => Error::Template(format!("{}: {cause}", path.display())),
            other => other,
        })
    }

    /// Opens a template's file, and checks all of it, so that it may come from anyone.
    pub fn from_bytes(bytes: &[u8], limits: &Limits) -> Result<Self> {
        let refuse = |refusal| {
            Error::Template(match refusal {
                Refusal::OtherKind => {
                    "it is not a template; learn one from labelled photos".to_owned()
                }
                Refusal::OtherVersion(version) => format!(
                    "the template has format version {version}, and this release reads {}; upgrade edsgm",
                    ENVELOPE.version
                ),
                Refusal::Damaged => "the template is damaged or cut off; learn it again".to_owned(),
            })
        };
        let (description, learned): Stored = ENVELOPE.open(bytes).map_err(refuse)?;
        let description = Some(description).filter(|text| text.len() <= MOST_DESCRIPTION_BYTES);
        let description =
            description.and_then(|text| serde_json::from_str::<Description>(&text).ok());
        let description = description.ok_or_else(|| refuse(Refusal::Damaged))?;
        let count = description.keypoints.len();
        limits.check_keypoint_count(count)?;
        let is_valid = learned.finder.is_valid(description.model.backbone, count)
            && learned.readout.is_valid()
            && learned.labels.len() == learned.digests.len() * count
            && description.report.is_valid(count)
            && description.skeleton.as_flattened().iter().all(|&keypoint| keypoint < count);
        if !is_valid {
            return Err(refuse(Refusal::Damaged));
        }
        Ok(Self { twins: mirror_twins(&description.keypoints), description, learned })
    }
}
