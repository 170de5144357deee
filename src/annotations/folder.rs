//! Finding the label files in a project folder.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::parsed::Parsed;
use super::values::{extension, stem};
use super::{Format, deeplabcut, recognise, yolo};
use crate::Result;

/// In the order in which they are preferred, where a folder holds its labels in several formats.
const LABEL_EXTENSIONS: [&str; 7] = ["json", "tps", "xml", "pts", "csv", "tsv", "txt"];
/// How many levels of a folder are searched for label files.
const DEPTH: usize = 4;

/// The files exactly `depth` levels below `folder` that have this extension in any letter case,
/// sorted. Hidden files, such as those that macOS leaves in archives, are passed over.
pub fn files_at_depth(folder: &Path, depth: usize, wanted_extension: &str) -> Vec<PathBuf> {
    let mut files = visible_files(folder, depth, depth);
    files.retain(|file| extension(file) == wanted_extension);
    files
}

/// The files from `min_depth` to `max_depth` levels below `folder`, sorted, that are not hidden.
pub fn visible_files(folder: &Path, min_depth: usize, max_depth: usize) -> Vec<PathBuf> {
    let walk = WalkDir::new(folder).max_depth(max_depth).follow_links(true).sort_by_file_name();
    let visible = walk
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !stem(entry.path()).starts_with('.'));
    let files = visible.flatten().filter(|it| it.depth() >= min_depth && it.file_type().is_file());
    files.map(|entry| entry.into_path()).collect()
}

pub fn parse(folder: &Path, parsed: &mut Parsed) -> Result<()> {
    if deeplabcut::is_project(folder) {
        deeplabcut::parse_project(folder, &deeplabcut::config_of(folder)?, parsed)
    } else if let Some((file, settings)) = yolo::dataset_file(folder) {
        parsed.start_file(&file);
        yolo::parse_dataset(&settings, parsed)
    } else {
        parse_loose_files(folder, parsed)
    }
}

/// Searches `annotations`, and then the folder level by level.
fn parse_loose_files(folder: &Path, parsed: &mut Parsed) -> Result<()> {
    let mut first_error = None;
    let mut levels = vec![(folder.join("annotations"), 1)];
    levels.extend((1..=DEPTH).map(|depth| (folder.to_owned(), depth)));
    for (index, (root, depth)) in levels.iter().enumerate() {
        let mut files = visible_files(root, *depth, *depth);
        files.retain(|file| index == 0 || file.parent() != Some(&levels[0].0));
        for wanted in LABEL_EXTENSIONS {
            let of_kind = files.iter().filter(|file| extension(file) == wanted);
            let known_entries = parsed.entries.len();
            let known_problems = parsed.annotations.problems.len();
            parse_each(of_kind, parsed);
            let new_entries = &parsed.entries[known_entries..];
            if new_entries.is_empty() {
                // These were other files, such as a README or a tool's settings.
                let mut errors = parsed.annotations.problems.drain(known_problems..);
                first_error = first_error.or(errors.next());
            } else if parsed.annotations.format != Some(Format::LabelMe)
                && new_entries.iter().any(|entry| entry.name.is_some())
            {
                // These files list the project's photos, so any others would repeat them.
                return Ok(());
            }
        }
    }
    match first_error {
        _ if !parsed.entries.is_empty() => Ok(()),
        Some(problem) => Err(invalid!("it holds no label file that can be read; {problem}")),
        None => Err(invalid!("it holds no label file")),
    }
}

/// Parses each file. One that cannot be read is recorded as a problem.
pub fn parse_each<'a>(files: impl IntoIterator<Item = &'a PathBuf>, parsed: &mut Parsed) {
    for file in files {
        if let Err(error) = recognise::parse_file(file, parsed) {
            parsed.start_file(file);
            parsed.add_problem(error);
        }
    }
}
