//! Learning a template, and learning it again after a few of its sources have changed.

use serde::{Deserialize, Serialize};

use super::envelope::Envelope;
use super::folds::Folds;
use super::report::Report;
use super::source::Source;
use super::template::{Description, ModelIdentity, Template};
use super::validation::{HeldOut, Readout};
use crate::annotations::Category;
use crate::matching::Matcher;
use crate::monitor::Portion;
use crate::{Fault, Monitor, Part, Result};

/// The most sources of one template.
pub const MOST_SOURCES: usize = 5000;

/// Saved work is only a cache, so the version may rise with any change to what it holds or means.
const ENVELOPE: Envelope = Envelope { signature: b"edsgm learning cache\n", version: 1 };

/// Learns templates, and keeps its work from one call to the next. A source that is added or
/// corrected then costs only its own time.
///
/// The mean shape is fitted to the sources of the first call, and again whenever their number has
/// doubled. So a template that grew is nearly, but not exactly, the one learned at once.
#[derive(Default)]
pub struct Learner {
    work: Option<Work>,
}

#[derive(Serialize, Deserialize)]
struct Work {
    model: ModelIdentity,
    /// The backbone's arithmetic. Views must be taken out in the one in which they were added.
    arithmetic: String,
    names: Vec<String>,
    /// The number of sources that the mean shape was fitted to.
    shaped_by: usize,
    folds: Folds,
}

impl Learner {
    /// Learns `category`'s keypoints from all of `sources`, repeating no work on those that the last
    /// call had too. After an error, the next call starts afresh.
    pub fn learn(
        &mut self,
        matcher: &Matcher,
        category: &Category,
        sources: &[Source],
        monitor: &mut dyn Monitor,
    ) -> Result<Template> {
        check(category, sources)?;
        let model = &matcher.model;
        let identity = ModelIdentity::of(matcher);
        let arithmetic =
            format!("{} {:?}", model.backbone.precision(), model.backbone.int8_kernel());
        let kept = self.work.take().filter(|work| {
            (&work.model, &work.arithmetic, &work.names)
                == (&identity, &arithmetic, &category.keypoints)
                && work.can_become(sources)
        });
        let mut work = kept.unwrap_or_else(|| Work {
            model: identity.clone(),
            arithmetic,
            names: category.keypoints.clone(),
            shaped_by: sources.len(),
            folds: Folds::new(&category.keypoints, sources),
        });
        let folds = &mut work.folds;

        let partners = partners(folds, sources);
        let outdated = (0..partners.len()).filter(|&record| partners[record].is_none());
        let outdated =
            outdated.filter_map(|record| Some((record, same_photo(folds, record, sources)?)));
        folds.remove(model, &Vec::from_iter(outdated), &mut Portion::new(monitor, 0.0..0.0))?;
        // From here on, this has each record's index among the sources.
        let mut order = Vec::from_iter(partners.into_iter().flatten());
        let new = Vec::from_iter((0..sources.len()).filter(|source| !order.contains(source)));
        order.extend(&new);
        let chosen =
            |indices: &[usize]| Vec::from_iter(indices.iter().map(|&index| &sources[index]));
        folds.add(model, &chosen(&new), sources.len(), &mut Portion::new(monitor, 0.0..0.7))?;
        folds.cross_validate(model, &chosen(&order), &mut Portion::new(monitor, 0.7..0.95))?;
        let finder = folds.solve(None, &mut Portion::new(monitor, 0.95..1.0))?;

        let held_out = folds.records.iter().zip(order).filter_map(|(record, source)| {
            Some(HeldOut { source, labels: &record.labels, found: record.found.as_ref()? })
        });
        let mut held_out = Vec::from_iter(held_out);
        held_out.sort_by_key(|held_out| held_out.source);
        let readout = Readout::new(&held_out, &model.config.label_confidence)?;
        let report = Report::new(sources.len(), category.keypoints.len(), &held_out, &readout);
        self.work = Some(work);
        Ok(Template::new(Description::new(identity, category, report), finder, readout, sources))
    }

    /// The work so far, about 45 MB, for [`Self::from_bytes`] in another process.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        ENVELOPE.seal(&self.work)
    }

    /// Whether `bytes` start as those of [`Self::to_bytes`] do.
    pub fn has_signature(bytes: &[u8]) -> bool {
        bytes.starts_with(ENVELOPE.signature)
    }

    /// Bytes that are damaged, or from a release that learns differently, give a new learner.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self { work: ENVELOPE.open(bytes).ok().flatten() }
    }
}

impl Work {
    /// Whether adding and taking out sources can lead to `sources`, with a shape that still suits them.
    fn can_become(&self, sources: &[Source]) -> bool {
        let Folds { shape, twins, records, .. } = &self.folds;
        let fits_shape = |source: &Source| {
            let placed = shape.place(&source.labels, twins).keypoints;
            placed.iter().zip(&shape.presence).all(|(point, share)| point.is_none() || *share > 0.0)
        };
        let unchanged = partners(&self.folds, sources).into_iter().flatten().count();
        sources.len() < 2 * self.shaped_by
            && 2 * unchanged >= records.len()
            && (0..records.len()).all(|record| same_photo(&self.folds, record, sources).is_some())
            && sources.iter().all(fits_shape)
    }
}

/// For each record, the source that has the very same photo and labels. No source is given twice.
fn partners(folds: &Folds, sources: &[Source]) -> Vec<Option<usize>> {
    let mut free = Vec::from_iter(0..sources.len());
    let partners = folds.records.iter().map(|record| {
        let nth = free.iter().position(|&source| sources[source].labels == record.labels)?;
        Some(free.remove(nth))
    });
    partners.collect()
}

fn same_photo<'a>(folds: &Folds, record: usize, sources: &'a [Source]) -> Option<&'a Source> {
    sources.iter().find(|source| source.labels.digest == folds.records[record].labels.digest)
}

fn check(category: &Category, sources: &[Source]) -> Result<()> {
    if sources.is_empty() {
        return Err(
            Fault::TooFewPhotos.at(Part::Images, "there is no labelled photo to learn from")
        );
    }
    if sources.len() > MOST_SOURCES {
        let message = format!(
            "{} labelled objects is past the limit of {MOST_SOURCES}; learn from fewer",
            sources.len()
        );
        return Err(Fault::TooManyPhotos.at(Part::Images, message));
    }
    let expected = category.keypoints.len();
    match sources.iter().position(|source| source.labels.keypoints.len() != expected) {
        Some(index) => Err(Fault::UnequalKeypoints.at(
            Part::Images,
            format!(
                "source {index} lists {} keypoints, and not {expected}; list the same ones in each, and mark those that are absent",
                sources[index].labels.keypoints.len()
            ),
        )),
        None => Ok(()),
    }
}
