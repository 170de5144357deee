//! The formats and their names.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::deeplabcut::{self, COLLECTED_DATA};
use super::values::{extension, quoted, stem};
use super::{labelme, yolo};
use crate::{Error, Result};

/// A way of keeping labels in files. All can be read, and those in [`Format::WRITABLE`] written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// COCO keypoints. Each `file_name` is the path from the label file to the photo.
    Coco,
    /// COCO keypoints whose `file_name`s start from the photos' own folder, as CVAT needs them.
    Cvat,
    /// DeepLabCut's CSV file, or its project folder.
    DeepLabCut,
    /// A YOLO-pose dataset: a YAML file, and a text file for each photo.
    Yolo,
    /// tpsDig's landmark file.
    Tps,
    /// LabelMe's JSON file for each photo.
    LabelMe,
    /// Label Studio's JSON tasks.
    LabelStudio,
    /// A table with a row for each keypoint. ImageJ and napari write such tables.
    LongCsv,
    /// A table with a row for each object.
    WideCsv,
    /// The XML file of dlib's imglab.
    Dlib,
    /// An ibug `.pts` file.
    Pts,
    /// A JSON list of one object's keypoints.
    JsonList,
}

impl Format {
    /// The formats that can be written.
    pub const WRITABLE: [Self; 9] = [
        Self::Coco,
        Self::Cvat,
        Self::DeepLabCut,
        Self::Yolo,
        Self::Tps,
        Self::LabelMe,
        Self::LabelStudio,
        Self::LongCsv,
        Self::WideCsv,
    ];

    /// The name by which a user chooses it, such as "deeplabcut". `parse` takes these names.
    pub fn name(self) -> &'static str {
        self.name_and_title().0
    }

    /// The name in a sentence, such as "DeepLabCut".
    pub fn title(self) -> &'static str {
        self.name_and_title().1
    }

    fn name_and_title(self) -> (&'static str, &'static str) {
        match self {
            Self::Coco => ("coco", "COCO"),
            Self::Cvat => ("cvat", "COCO for CVAT"),
            Self::DeepLabCut => ("deeplabcut", "DeepLabCut"),
            Self::Yolo => ("yolo", "YOLO-pose"),
            Self::Tps => ("tps", "TPS"),
            Self::LabelMe => ("labelme", "LabelMe"),
            Self::LabelStudio => ("label-studio", "Label Studio"),
            Self::LongCsv => ("csv", "long CSV"),
            Self::WideCsv => ("wide-csv", "wide CSV"),
            Self::Dlib => ("dlib", "dlib XML"),
            Self::Pts => ("pts", "ibug .pts"),
            Self::JsonList => ("list", "JSON list"),
        }
    }

    /// The format that a file of this name is written in, unless another is chosen.
    pub fn of_output(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        match extension(path).as_str() {
            "json" => Some(Self::Coco),
            "csv" if stem(path).starts_with(COLLECTED_DATA) => Some(Self::DeepLabCut),
            "csv" | "tsv" => Some(Self::LongCsv),
            "tps" => Some(Self::Tps),
            "yaml" | "yml" => Some(Self::Yolo),
            _ => None,
        }
    }

    /// Whether writing this format at `path` fills a folder of that name, and not a file.
    pub fn writes_folder(self, path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        match self {
            Self::DeepLabCut => !deeplabcut::is_one_file(path),
            Self::Yolo => !yolo::is_yaml(path),
            Self::LabelMe => !labelme::is_one_file(path),
            _ => false,
        }
    }

    pub(super) fn writable_names() -> String {
        Self::WRITABLE.map(Self::name).join(", ")
    }
}

impl FromStr for Format {
    type Err = Error;

    /// Takes the name of a format that can be written, in any letter case.
    fn from_str(name: &str) -> Result<Self> {
        let found = Self::WRITABLE.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let names = Self::writable_names();
            invalid!("{} is not a format that can be written; choose one of {names}", quoted(name))
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.title())
    }
}
