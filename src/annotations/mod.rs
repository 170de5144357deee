//! Labelled photos, and the files that other tools keep them in.
//!
//! [`read`] opens a file or a project folder in any [`Format`], and [`write()`] saves
//! [`Annotations`] in one. Positions are always pixels of the photo as a viewer shows it, from its
//! top left corner. A format that counts otherwise is converted as it is read or written.
//!
//! ```no_run
//! use edsgm::annotations::{self, Format};
//!
//! let labels = annotations::read("mouse-project")?;
//! for note in annotations::write(&labels, "labels.json", Some(Format::Coco))? {
//!     eprintln!("{note}");
//! }
//! # Ok::<(), edsgm::Error>(())
//! ```

/// An [`Error::Labels`](crate::Error::Labels) with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Error::Labels(format!($($message)*))
    };
}

mod coco;
mod deeplabcut;
mod dlib;
mod folder;
mod format;
mod label_file;
mod label_studio;
mod labelme;
mod labels;
mod list;
mod locate;
mod losses;
mod merge;
mod output;
mod parsed;
mod pixels;
mod pts;
mod recognise;
mod shapes;
mod table;
#[cfg(test)]
mod tests;
mod tps;
mod values;
mod yolo;

use std::path::Path;

pub use format::Format;
pub use label_file::LabelFile;
pub use labels::{
    Annotations, Category, Keypoint, LabelledPhoto, Object, Problem, SkippedPhoto, Visibility,
};
#[cfg(feature = "cli")]
pub(crate) use locate::resolve_folder;
pub use output::{to_coco, write, write_new};

/// What the command line and the trainer use to read their own lists and layouts.
#[cfg(feature = "cli")]
pub(crate) mod reading {
    pub use super::dlib::children;
    pub use super::folder::{files_at_depth, visible_files};
    pub use super::pixels::check_size;
    pub use super::table::{SEPARATORS, split_at};
    pub use super::values::{grouped, json_text, stem};
}

use crate::Result;

/// Reads a label file or a project folder, and finds each photo that it names.
///
/// A part that cannot be read is listed in [`Annotations::problems`], and the rest is kept.
pub fn read(path: impl AsRef<Path>) -> Result<Annotations> {
    let mut annotations = LabelFile::open(path)?.annotations();
    merge::repeated_photos(&mut annotations);
    Ok(annotations)
}
