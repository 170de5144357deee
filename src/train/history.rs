//! A run's losses and validation scores, which `fit` writes and `eval --report` draws.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::files;

const FILE: &str = "history.json";

/// A run's loss and validation score at one checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub step: usize,
    /// The mean loss since the previous entry.
    pub loss: Option<f64>,
    /// Accuracy on the validation photos, in percent.
    pub validation: Option<f64>,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "step {}", self.step)?;
        if let Some(loss) = self.loss {
            write!(f, ", loss {loss:.3}")?;
        }
        if let Some(accuracy) = self.validation {
            write!(f, ", validation {accuracy:.2}%")?;
        }
        Ok(())
    }
}

/// The history in a model folder. It is empty if the folder has none.
pub fn read(folder: &Path) -> Result<Vec<Entry>> {
    let path = folder.join(FILE);
    if !path.exists() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&files::read_text(&path)?)
        .with_context(|| format!("cannot read {}", path.display()))
}

pub fn write(folder: &Path, history: &[Entry]) -> Result<()> {
    Ok(files::write_atomically(&folder.join(FILE), &serde_json::to_vec(history)?)?)
}
