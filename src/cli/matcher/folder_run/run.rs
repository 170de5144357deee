//! The loop over the photos, and the end of a run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::FolderRun;
use super::drawings::Subject;
use super::journal::{Entry, Found, Key};
use crate::Error;
use crate::annotations::{Annotations, Keypoint, LabelledPhoto, Object, SkippedPhoto};
use crate::cli::matcher::inputs::blame;
use crate::draw::Panel;
use crate::frontend::{explain, printable_line, progress, stop_flag, tell};
use crate::labelling::Template;
use crate::matching::{Matcher, TransferredPoint};
use crate::ops::in_parallel;
use crate::scene::{Limits, Overview, Photo, Point};

/// The photos for each core that are labelled before they are drawn.
const BATCH_PER_CORE: usize = 8;

/// What labels the photos.
pub struct Labeller<'a> {
    pub matcher: &'a Matcher,
    pub template: &'a Template,
    /// Stands for everything but the photo that decides where keypoints are found.
    pub key: Key,
    /// The place of each of the template's keypoints among the category's.
    pub slots: Vec<usize>,
    pub limits: Limits,
    /// The labels to write, with their categories and description, and with no photos yet.
    pub labels: Annotations,
    /// The template's category among those of `labels`.
    pub category: usize,
    /// The photos that a person labelled, by their canonical paths. Their labels are kept as they are.
    pub given: HashMap<PathBuf, LabelledPhoto>,
    /// The photo to draw beside each other one, if there is just one source.
    pub source: Option<Panel>,
}

/// What became of one photo.
enum Outcome {
    Labelled { photo: LabelledPhoto, key: Key, is_resumed: bool },
    Failed(anyhow::Error),
    NotReached,
}

/// The results so far.
#[derive(Default)]
struct Results {
    labels: Annotations,
    /// For each photo of `labels`, its path as the user gave it, and its key.
    sources: Vec<(PathBuf, Key)>,
    resumed: usize,
    not_reached: usize,
    not_drawn: usize,
}

impl FolderRun {
    pub fn run(self, labeller: &Labeller) -> Result<()> {
        let run = &labeller.key;
        self.destination.check_replaceable(&self.journal, |earlier| earlier == run)?;
        let results = self.label_all(labeller, run, &*stop_flag()?)?;
        let Results { labels, not_reached, not_drawn, .. } = &results;
        if *not_reached > 0 {
            if !labels.photos.is_empty() {
                self.destination.write_unfinished(labels, &self.journal, run)?;
            }
            bail!("stopped with {not_reached} photos left; the same command goes on from here");
        }
        ensure!(!labels.photos.is_empty(), "none of the photos could be read");
        self.destination.write(labels).map_err(|error| {
            anyhow::anyhow!(
                "{}. The work is saved, and the same command will use it",
                explain(&error)
            )
        })?;
        self.summarise(&results);
        if *not_drawn > 0 {
            self.destination.record_as_replaceable(&self.journal, run)?;
            bail!(
                "the labels are written, but {not_drawn} drawings are not; the same command adds them"
            );
        }
        if let Some(drawings) = &self.drawings {
            drawings.delete_others(
                (0..labels.photos.len()).map(|index| results.subject(index)),
                &self.journal,
            );
        }
        Ok(self.journal.delete()?)
    }

    /// Fails only if the journal cannot be written, since work would then be lost.
    fn label_all(&self, labeller: &Labeller, run: &Key, stop: &AtomicBool) -> Result<Results> {
        let bar = progress("labelling", self.found.photos.len());
        let warn = |what: &str, why: &str| bar.suspend(|| tracing::warn!("{what}: {why}"));
        let mut results = Results { labels: labeller.labels.clone(), ..Results::default() };
        for (path, reason) in &self.found.passed_over {
            let error = format!("{}: {reason}", path.display());
            warn("skipped", &error);
            results.skip(path, error);
        }
        for batch in self.found.photos.chunks(BATCH_PER_CORE * rayon::current_num_threads()) {
            let outcomes = in_parallel(batch, |path| {
                if stop.load(Ordering::Relaxed) {
                    return Ok(Outcome::NotReached);
                }
                self.label_one(labeller, run, path).inspect(|_| bar.inc(1))
            })?;
            let first = results.sources.len();
            for (path, outcome) in batch.iter().zip(outcomes) {
                if let Outcome::Failed(error) = &outcome {
                    warn("skipped", &explain(error));
                }
                results.add(path, outcome);
            }
            let Some(drawings) = &self.drawings else { continue };
            let failures = (first..results.sources.len()).into_par_iter().filter_map(|index| {
                drawings.draw(&results.subject(index), labeller, &self.journal).err()
            });
            for error in failures.collect::<Vec<_>>() {
                warn("not drawn", &error.to_string());
                // A photo that has gone since it was labelled fails alone. A full disk fails the run.
                results.not_drawn += usize::from(!is_about_the_photo(&error));
            }
        }
        bar.finish_and_clear();
        Ok(results)
    }

    fn label_one(&self, labeller: &Labeller, run: &Key, path: &Path) -> Result<Outcome> {
        let (real_path, photo) = match self.read(path, &labeller.limits) {
            Ok(read) => read,
            Err(error) => return Ok(Outcome::Failed(error)),
        };
        let key = run.and(&photo.digest());
        let size = Some(photo.bounds().size().map(|side| side as u32));
        if let Some(given) = path.canonicalize().ok().and_then(|path| labeller.given.get(&path)) {
            let key = key.and(format!("{:?}", given.objects).as_bytes());
            let photo = LabelledPhoto { path: real_path, size, ..given.clone() };
            return Ok(Outcome::Labelled { photo, key, is_resumed: false });
        }
        if let objects @ [_, ..] = &labeller.known_objects(&photo)[..] {
            let photo = LabelledPhoto {
                path: real_path,
                size,
                objects: objects.to_vec(),
                ..LabelledPhoto::default()
            };
            return Ok(Outcome::Labelled { photo, key, is_resumed: false });
        }
        let earlier = self.journal.earlier.photos.get(&key);
        let keypoints = match earlier.map_or_else(|| labeller.find(&photo), |it| Ok(it.clone())) {
            Ok(keypoints) => keypoints,
            Err(error) => return Ok(Outcome::Failed(blame(path, &error))),
        };
        let objects = vec![object(&keypoints, labeller.category, self.flags.min_confidence)];
        if earlier.is_none() {
            self.journal.record(&Entry::Photo { key: key.clone(), keypoints })?;
        }
        let photo = LabelledPhoto { path: real_path, size, objects, ..LabelledPhoto::default() };
        Ok(Outcome::Labelled { photo, key, is_resumed: earlier.is_some() })
    }

    /// Reads a photo, and gives its absolute path too. That is worked out now, while its folder
    /// certainly exists. A photo that is a link keeps its own name.
    fn read(&self, path: &Path, limits: &Limits) -> Result<(PathBuf, Photo<'static>)> {
        let photo = Photo::read(path, limits).map_err(|error| blame(path, &error))?;
        let real_path = crate::annotations::resolve_folder(path);
        self.destination.check_can_name(&real_path)?;
        Ok((real_path, photo))
    }

    fn summarise(&self, results: &Results) {
        let Results { labels, sources, resumed, .. } = results;
        let moved = labels.photos.iter().filter(|photo| !photo.path.exists()).count();
        if moved > 0 {
            tracing::warn!(
                "{moved} photos have moved since they were labelled; the labels give their old paths"
            );
        }
        let total = labels.photos.len() + labels.skipped.len();
        let earlier = if *resumed > 0 {
            format!(", {resumed} of them in an earlier run")
        } else {
            String::new()
        };
        tell(&format!(
            "Labelled {} of {total} photos{earlier}. The least sure, to review first:",
            labels.photos.len()
        ));
        let scored = labels.photos.iter().zip(sources);
        let mut scored =
            Vec::from_iter(scored.filter_map(|(photo, (path, _))| Some((photo.score()?, path))));
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (score, path) in scored.into_iter().take(self.flags.review) {
            tell(&format!("  {score:.2}  {}", printable_line(&path.to_string_lossy())));
        }
    }
}

impl Labeller<'_> {
    /// The template's own labels, if it was learned from this very photo.
    fn known_objects(&self, photo: &Photo) -> Vec<Object> {
        let object = |labels: Vec<Option<Point>>| Object {
            category: self.category,
            keypoints: self.in_slots(labels.into_iter().map(|label| label.map(Keypoint::visible))),
            ..Object::default()
        };
        self.template.labels_of(photo).into_iter().map(object).collect()
    }

    /// A keypoint that no source has comes with a confidence of 0, and is left out.
    fn find(&self, photo: &Photo) -> crate::Result<Vec<Option<Found>>> {
        let found = self.matcher.transfer(self.template, &Overview::new(photo, None)?)?.keypoints;
        let taught = |point: &TransferredPoint| {
            (point.confidence > 0.0).then_some((point.position, point.confidence))
        };
        Ok(self.in_slots(found.iter().map(taught)))
    }

    /// From the template's keypoints to the category's.
    fn in_slots<T: Clone>(&self, values: impl Iterator<Item = Option<T>>) -> Vec<Option<T>> {
        let mut keypoints = vec![None; self.labels.categories[self.category].keypoints.len()];
        self.slots.iter().zip(values).for_each(|(&slot, value)| keypoints[slot] = value);
        keypoints
    }
}

impl Results {
    fn add(&mut self, path: &Path, outcome: Outcome) {
        match outcome {
            Outcome::Labelled { photo, key, is_resumed } => {
                self.labels.photos.push(photo);
                self.sources.push((path.to_owned(), key));
                self.resumed += usize::from(is_resumed);
            }
            Outcome::Failed(error) => self.skip(path, explain(&error)),
            Outcome::NotReached => {
                self.skip(path, "the run was stopped before this photo".to_owned());
                self.not_reached += 1;
            }
        }
    }

    fn skip(&mut self, path: &Path, error: String) {
        self.labels.skipped.push(SkippedPhoto { file: path.to_owned(), error });
    }

    fn subject(&self, index: usize) -> Subject<'_> {
        Subject {
            number: index + 1,
            photo: &self.labels.photos[index],
            key: &self.sources[index].1,
        }
    }
}

fn object(found: &[Option<Found>], category: usize, min_confidence: f32) -> Object {
    let keypoint =
        |(position, confidence)| Keypoint::predicted(position, confidence, min_confidence);
    let confidences = Vec::from_iter(found.iter().flatten().map(|(_, confidence)| *confidence));
    let score = confidences.iter().sum::<f32>() / confidences.len().max(1) as f32;
    let keypoints = found.iter().map(|found| found.map(keypoint)).collect();
    Object { category, keypoints, score: Some(score), ..Object::default() }
}

fn is_about_the_photo(error: &Error) -> bool {
    matches!(error, Error::Input { .. } | Error::Io { action: "open" | "read", .. })
}
