//! The record of an unfinished run, from which the same command goes on.
//!
//! The file has a line of JSON for each piece of work, appended as soon as that piece is done. Work
//! is found again by a [`Key`], so it is never used for another photo, template or model.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::matching::Matching;
use crate::scene::{Point, Scene};
use crate::{Error, Result};

/// A line survives the end of the process once it is written, and a power cut after this long.
const SYNC_INTERVAL: Duration = Duration::from_secs(5);

/// A hash of everything that a piece of work depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(String);

impl Key {
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update(part.len().to_le_bytes());
            hash.update(part);
        }
        Self(hex::encode(&hash.finalize()[..16]))
    }

    /// The key of work that also depends on `part`.
    pub fn and(&self, part: &[u8]) -> Self {
        Self::new([self.0.as_bytes(), part])
    }

    /// The key of work that also depends on a scene's pixels and keypoints.
    pub fn and_scene(&self, scene: &Scene) -> Self {
        self.and(format!("{:?}", scene.graph).as_bytes()).and(&scene.pixels)
    }
}

/// A keypoint's position and confidence.
pub type Found = (Point, f32);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The keypoints that were found on a photo.
    Photo { key: Key, keypoints: Vec<Option<Found>> },
    /// The matching of a listed pair.
    Pair { key: Key, matching: Matching },
    /// A drawing that is about to be written. Its key says what it shows.
    Drawing { name: String, key: Key },
    /// Labels that were written before the run was complete, which the run may replace.
    Labels { run: Key, contents: Key },
}

/// What earlier attempts at the run have done.
#[derive(Default)]
pub struct Earlier {
    pub photos: HashMap<Key, Vec<Option<Found>>>,
    pub pairs: HashMap<Key, Matching>,
    pub drawings: HashMap<String, Key>,
    /// For the contents of each label file, the run that wrote it.
    pub labels: HashMap<Key, Key>,
}

#[derive(Default)]
pub struct Journal {
    pub earlier: Earlier,
    /// `None` for a run that has nowhere to keep a journal.
    file: Option<OpenFile>,
}

struct OpenFile {
    path: PathBuf,
    file: File,
    /// When the file was last synced. The lock also keeps threads from mixing their lines.
    synced: Mutex<Instant>,
}

impl Journal {
    /// Opens or creates the file, and keeps other processes from using it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        // Some network file systems have no locks, which is no reason to refuse the run.
        if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::other("another run is writing it"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // A crash or a full disk may have left half a line at the end.
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        file.set_len(whole as u64)?;

        let mut earlier = Earlier::default();
        for line in bytes[..whole].split(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(Entry::Photo { key, keypoints }) => drop(earlier.photos.insert(key, keypoints)),
                Ok(Entry::Pair { key, matching }) => drop(earlier.pairs.insert(key, matching)),
                Ok(Entry::Drawing { name, key }) => drop(earlier.drawings.insert(name, key)),
                Ok(Entry::Labels { run, contents }) => drop(earlier.labels.insert(contents, run)),
                // The work of a damaged line is done again.
                Err(_) => {}
            }
        }
        let synced = Mutex::new(Instant::now());
        Ok(Self { earlier, file: Some(OpenFile { path: path.to_owned(), file, synced }) })
    }

    /// Results that go to stdout have no folder, so their journal goes to the user's cache, under a
    /// name that the same command gives again. A user with no cache gets no journal.
    pub fn in_cache() -> Option<Self> {
        let given = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
        let cache =
            given.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
        let folder = cache.join("edsgm");
        std::fs::create_dir_all(&folder).ok()?;
        let working_folder = std::env::current_dir().ok()?.into_os_string();
        let command = Vec::from_iter(std::env::args_os().skip(1).chain([working_folder]));
        let key = Key::new(command.iter().map(|word| word.as_encoded_bytes()));
        Self::open(&folder.join(format!("{}.progress", key.0))).ok()
    }

    pub fn record(&self, entry: &Entry) -> Result<()> {
        let Some(open) = &self.file else { return Ok(()) };
        open.append(entry).map_err(Error::io("save the progress in", &open.path))
    }

    /// Deletes the file, once the run is complete.
    pub fn delete(self) -> Result<()> {
        let Some(open) = &self.file else { return Ok(()) };
        std::fs::remove_file(&open.path).map_err(Error::io("delete", &open.path))
    }
}

impl OpenFile {
    fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        let mut synced = self.synced.lock().unwrap_or_else(PoisonError::into_inner);
        (&self.file).write_all(&line)?;
        if synced.elapsed() > SYNC_INTERVAL {
            self.file.sync_data()?;
            *synced = Instant::now();
        }
        Ok(())
    }
}

impl Drop for OpenFile {
    /// A run that fails before it has done any work leaves no file behind.
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|file| file.len() == 0) {
            std::fs::remove_file(&self.path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_line_costs_only_its_own_work() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let key = |name: &str| Key::new([name.as_bytes()]);
        let keypoints = vec![Some(([0.1, 1e-7], 1.0 / 3.0)), None];
        let record = |name| {
            let entry = Entry::Photo { key: key(name), keypoints: keypoints.clone() };
            Journal::open(&path).unwrap().record(&entry).unwrap();
        };
        record("first");
        record("cut off");
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(file.metadata().unwrap().len() - 5).unwrap();
        record("third");

        let journal = Journal::open(&path).unwrap();
        let wanted = ["first", "third"].map(|name| (key(name), keypoints.clone()));
        assert_eq!(journal.earlier.photos, HashMap::from(wanted));
        assert!(Journal::open(&path).is_err(), "a second run must be kept out");
    }
}
