//! `edsgm learn`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::ModelFlags;
use super::convert::report_problems;
use super::inputs::Inputs;
use super::learning_report::LearningReport;
use crate::annotations::{self, Annotations};
use crate::cli::paths::{is_same_file, prepare_file};
use crate::cli::print;
use crate::files::write_atomically;
use crate::frontend::progress;
use crate::labelling::{Learner, Sources, Template};
use crate::matching::Matcher;
use crate::scene::Limits;

#[derive(clap::Args)]
pub struct Learn {
    /// A label file or a project folder, in any format that is read.
    labels: PathBuf,
    /// The template to write. An earlier template there is replaced.
    #[arg(long, value_name = "TEMPLATE")]
    out: PathBuf,
    /// Print the report as JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    learning: LearningFlags,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(clap::Args)]
pub struct LearningFlags {
    /// The category to learn, if several are labelled.
    #[arg(long, value_name = "NAME")]
    category: Option<String>,
    /// Keep the work in this file (about 45 MB), so that the next run takes time only for the photos
    /// that were added or corrected.
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
}

impl Learn {
    pub fn run(self) -> Result<()> {
        let inputs = Inputs::new(&self.model)?;
        prepare_own_file(&self.out, "template", Template::has_signature)?;
        let (labels, sources) = self.learning.read(&self.labels, &self.model.limits.limits())?;
        let template = self.learning.learn(&inputs.matcher()?, &sources)?;
        let is_cache =
            self.learning.cache.as_ref().is_some_and(|cache| is_same_file(cache, &self.out));
        ensure!(!is_cache, "--cache and --out are the same file; name two");
        write_atomically(&self.out, &template.to_bytes()?)?;
        let report = LearningReport::new(&template, &labels, &sources);
        print(&if self.json { serde_json::to_string_pretty(&report)? } else { report.to_string() })
    }
}

impl LearningFlags {
    pub fn are_given(&self) -> bool {
        self.category.is_some() || self.cache.is_some()
    }

    /// Reads the labels and checks their photos. One that cannot be used is logged, and left out.
    pub fn read(&self, path: &Path, limits: &Limits) -> Result<(Annotations, Sources)> {
        let labels = annotations::read(path)?;
        report_problems(&labels);
        let sources = Sources::read(&labels, self.category.as_deref(), limits)
            .with_context(|| format!("cannot learn from {}", path.display()))?;
        for skipped in &sources.skipped {
            tracing::warn!("left out {}: {}", skipped.file.display(), skipped.error);
        }
        ensure!(
            !sources.sources.is_empty(),
            "none of the photos that {} labels can be used",
            path.display()
        );
        Ok((labels, sources))
    }

    pub fn learn(&self, matcher: &Matcher, sources: &Sources) -> Result<Template> {
        let mut learner = Learner::default();
        if let Some(cache) = &self.cache {
            prepare_own_file(cache, "learning cache", Learner::has_signature)?;
            learner = Learner::from_bytes(&std::fs::read(cache).unwrap_or_default());
        }
        let bar = progress("learning", 100);
        let mut show = |done: f32| {
            bar.set_position((100.0 * done) as u64);
            Ok(())
        };
        let template = learner.learn(matcher, &sources.category, &sources.sources, &mut show)?;
        bar.finish_and_clear();
        if let Some(cache) = &self.cache {
            write_atomically(cache, &learner.to_bytes()?)?;
        }
        Ok(template)
    }
}

/// Enough of a regular file to tell whether it is ours. Anything else gives no bytes.
pub fn first_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(32).read_to_end(&mut bytes)).ok();
    }
    bytes
}

/// Fails if the file cannot be written, or holds anything but the `kind` that is to replace it.
fn prepare_own_file(path: &Path, kind: &str, is_of_kind: fn(&[u8]) -> bool) -> Result<()> {
    let is_regular = prepare_file(path, kind)?;
    let has_contents = path.metadata().is_ok_and(|file| file.len() > 0);
    ensure!(
        !is_regular || !has_contents || is_of_kind(&first_bytes(path)),
        "{} exists and is not a {kind}, so it would be overwritten; write to another file",
        path.display()
    );
    Ok(())
}
