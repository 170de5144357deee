//! What `edsgm learn` prints: a template's report, with the names of keypoints and photos.

use std::fmt;

use serde::Serialize;

use crate::annotations::Annotations;
use crate::frontend::printable_line;
use crate::labelling::{ExpectedError, Sources, Suspect, Template};
use crate::scene::Point;

#[derive(Serialize)]
pub struct LearningReport {
    category: String,
    /// The number of labelled objects that were learned, and of those that were left out.
    sources: usize,
    skipped: usize,
    keypoints: Vec<NamedError>,
    suspects: Vec<NamedSuspect>,
}

#[derive(Serialize)]
struct NamedError {
    name: String,
    error: Option<ExpectedError>,
}

#[derive(Serialize)]
struct NamedSuspect {
    photo: String,
    keypoint: String,
    expected: Point,
    distance: f32,
    swapped_with: Option<String>,
}

impl LearningReport {
    pub fn new(template: &Template, labels: &Annotations, sources: &Sources) -> Self {
        let report = template.report();
        let names = sources.category.names_or_indices();
        let suspect = |suspect: &Suspect| NamedSuspect {
            photo: labels.photos[sources.photos[suspect.source]].path.display().to_string(),
            keypoint: names[suspect.keypoint].clone(),
            expected: suspect.expected,
            distance: suspect.distance,
            swapped_with: suspect.swapped_with.map(|other| names[other].clone()),
        };
        let errors = names.iter().cloned().zip(report.errors.iter().copied());
        Self {
            category: sources.category.name.clone(),
            sources: report.sources,
            skipped: sources.skipped.len(),
            keypoints: errors.map(|(name, error)| NamedError { name, error }).collect(),
            suspects: report.suspects.iter().map(suspect).collect(),
        }
    }

    pub fn suspect_count(&self) -> usize {
        self.suspects.len()
    }
}

impl fmt::Display for LearningReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { category, sources, keypoints, suspects, .. } = self;
        let objects = if *sources == 1 { "object" } else { "objects" };
        writeln!(
            f,
            "Learned {} keypoints of {category:?} from {sources} labelled {objects}.",
            keypoints.len()
        )?;
        if keypoints.iter().all(|keypoint| keypoint.error.is_none()) {
            return writeln!(
                f,
                "The errors to expect are measured from two photos on, for up to 256 keypoints."
            );
        }
        writeln!(f, "\nErrors to expect, in pixels, by cross-validation:")?;
        writeln!(f, "{:<24} {:>8} {:>10} {:>7}", "keypoint", "median", "9 in 10", "labels")?;
        for NamedError { name, error } in keypoints {
            write!(f, "{:<24} ", printable_line(name))?;
            match error {
                Some(ExpectedError { median, percentile_90, labels }) => {
                    writeln!(f, "{median:>8.1} {percentile_90:>10.1} {labels:>7}")?;
                }
                None => writeln!(f, "labelled on too few photos")?,
            }
        }
        if !suspects.is_empty() {
            writeln!(f, "\nLabels to look at again:")?;
        }
        for NamedSuspect { photo, keypoint, expected: [x, y], distance, swapped_with } in suspects {
            write!(f, "  {}: {keypoint:?} ", printable_line(photo))?;
            match swapped_with {
                Some(other) => writeln!(f, "and {other:?} look swapped")?,
                None => writeln!(
                    f,
                    "looks misplaced by {distance:.0} px; the other photos suggest [{x:.0}, {y:.0}]"
                )?,
            }
        }
        Ok(())
    }
}
