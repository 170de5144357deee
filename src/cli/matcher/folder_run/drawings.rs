//! A picture of each labelled photo, for reviewing the labels.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Labeller;
use super::journal::{Entry, Journal, Key};
use crate::annotations::{Annotations, LabelledPhoto, Object};
use crate::cli::matcher::inputs::DRAWING_HEIGHT;
use crate::cli::paths::is_same_file;
use crate::draw::{self, Panel};
use crate::files;
use crate::scene::{DRAWINGS_MARK, Photo};

/// The folder of `--draw`.
pub struct Drawings {
    folder: PathBuf,
}

/// What one drawing shows.
pub struct Subject<'a> {
    /// The photo's number in the labels, from 1.
    pub number: usize,
    pub photo: &'a LabelledPhoto,
    /// Stands for the photo's contents, and for everything that decides its keypoints.
    pub key: &'a Key,
}

impl Drawings {
    /// The folder has to be new or empty, apart from the `labels` and an unfinished run's drawings.
    pub fn open(folder: &Path, labels: Option<&Path>, journal: &Journal) -> Result<Self> {
        let cannot_create = || format!("cannot create {}", folder.display());
        std::fs::create_dir_all(folder).with_context(cannot_create)?;
        for entry in folder.read_dir().with_context(cannot_create)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_ours = journal.earlier.drawings.contains_key(&name)
                || labels.is_some_and(|labels| is_same_file(labels, &entry.path()));
            // Hidden files include our mark, and the journal if the labels go to this folder too.
            let is_hidden = name.starts_with('.');
            ensure!(
                is_ours || is_hidden,
                "{} is not empty; draw into a new folder",
                folder.display()
            );
        }
        files::write_atomically(&folder.join(DRAWINGS_MARK), b"")?;
        Ok(Self { folder: folder.to_owned() })
    }

    /// Draws a photo's objects, unless an earlier attempt has. If the labeller has a source, the
    /// photo is drawn beside it, and lines join their keypoints.
    pub fn draw(
        &self,
        subject: &Subject,
        labeller: &Labeller,
        journal: &Journal,
    ) -> crate::Result<()> {
        let name = subject.file_name();
        let path = self.folder.join(&name);
        if journal.earlier.drawings.get(&name) == Some(subject.key) && path.exists() {
            return Ok(());
        }
        // The journal must know every file in the folder, and never vouch for an outdated one.
        std::fs::remove_file(&path).ok();
        journal.record(&Entry::Drawing { name, key: subject.key.clone() })?;

        let objects = &subject.photo.objects;
        let keypoints = || objects.iter().flat_map(|object| object.keypoints.iter().flatten());
        let positions = Vec::from_iter(keypoints().map(|keypoint| keypoint.position));
        let confidences = keypoints().map(|keypoint| keypoint.confidence.unwrap_or(1.0));
        let photo = Photo::read(&subject.photo.path, &labeller.limits)?;
        let mut panel = Panel::new(&photo, photo.bounds(), &positions, DRAWING_HEIGHT)?;
        panel.names = objects.iter().flat_map(|object| names(object, &labeller.labels)).collect();
        let picture = match &labeller.source {
            Some(source) => {
                let links = confidences.enumerate().map(|(index, sure)| ([index; 2], sure));
                draw::matching(&[source.clone(), panel], links)?
            }
            None => draw::labelled(&panel, confidences)?,
        };
        draw::save(&picture, &path)
    }

    /// Deletes what earlier attempts drew of photos that have since gone, or have another number.
    pub fn delete_others<'a>(&self, current: impl Iterator<Item = Subject<'a>>, journal: &Journal) {
        let current = HashSet::<_>::from_iter(current.map(|subject| subject.file_name()));
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if journal.earlier.drawings.contains_key(&name) && !current.contains(&name) {
                std::fs::remove_file(entry.path()).ok();
            }
        }
    }
}

impl Subject<'_> {
    fn file_name(&self) -> String {
        // 60 characters of any script fit a file name's 255 bytes.
        let stem = self.photo.path.file_stem().unwrap_or_default().to_string_lossy();
        format!("{}-{stem:.60}.jpg", self.number)
    }
}

/// The names of the keypoints that an object has.
fn names(object: &Object, labels: &Annotations) -> Vec<String> {
    let named = object.keypoints.iter().zip(&labels.categories[object.category].keypoints);
    named.filter(|(keypoint, _)| keypoint.is_some()).map(|(_, name)| name.clone()).collect()
}
