//! Finding the photos in folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::decode::{Format, unread_format};
use super::photo::{open_regular_file, read_signature};
use crate::{Fault, Part, Result};

/// The name of an empty file that marks a folder of our own drawings, which are not photos to work on.
pub const DRAWINGS_MARK: &str = ".edsgm-drawings";

/// A file with one of these extensions is taken for a photo, so that damage to it is reported.
const PHOTO_EXTENSIONS: &str = "bmp btf dib gif jfif jpe jpeg jpg mpo png tf8 tif tiff webp";
/// The extensions of pictures that are not read: cameras' raw files, scientific formats and others.
const OTHER_PICTURE_EXTENSIONS: &str = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf raw rw2 srw x3f \
    czi dcm dicom dm3 dm4 fit fits fts ims lif mha mrc nd2 nii nrrd oib oir vsi zvi \
    avif dds emf eps exr hdr heic heif hif ico j2c j2k jp2 jpf jpx jxl jxr pam pbm pcx pfm pgm pnm ppm psb psd qoi \
    sgi svg tga wmf xcf";

/// The pictures that [`find_photos`] found, each once and in the order of their names.
#[derive(Debug, Default)]
pub struct FoundPhotos {
    /// The files to read. Reading some of them may still fail.
    pub photos: Vec<PathBuf>,
    /// The other pictures, each with the reason why it is not to be read.
    pub passed_over: Vec<(PathBuf, String)>,
}

/// The files named, and the photos in and below the folders named. Hidden folders, and folders of
/// our own drawings, are not searched.
pub fn find_photos(paths: &[PathBuf]) -> Result<FoundPhotos> {
    let mut found = FoundPhotos::default();
    for path in paths {
        let before = found.photos.len() + found.passed_over.len();
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| !is_excluded_folder(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if entry.depth() == 0 => found.photos.push(entry.into_path()),
                Ok(entry) => found.add(entry.into_path()),
                // A link back to a parent folder leads only to photos that are found anyway.
                Err(error) if error.loop_ancestor().is_some() => {}
                // Reading it will fail, and be reported.
                Err(error) => found.photos.extend(error.path().map(Path::to_owned)),
            }
        }
        if found.photos.len() + found.passed_over.len() == before {
            let message = format!("{} holds no photos", path.display());
            return Err(Fault::TooFewPhotos.at(Part::Images, message));
        }
    }
    let mut seen = HashSet::new();
    let mut is_new = |path: &Path| seen.insert(path.canonicalize().unwrap_or(path.to_owned()));
    found.photos.retain(|path| is_new(path));
    found.passed_over.retain(|(path, _)| is_new(path));
    Ok(found)
}

impl FoundPhotos {
    /// Judges a file in a folder by its extension, or else by its first bytes.
    fn add(&mut self, path: PathBuf) {
        if has_extension(&path, PHOTO_EXTENSIONS) && !is_hidden(&path) {
            return self.photos.push(path);
        }
        let signature = open_regular_file(&path).and_then(|mut file| read_signature(&mut file));
        let signature = signature.unwrap_or_default();
        let is_photo = Format::of(&signature).is_ok();
        let is_other_picture = has_extension(&path, OTHER_PICTURE_EXTENSIONS) && !is_hidden(&path);
        // A camera's raw file starts as a TIFF does, but its first image is only a preview.
        let may_be_raw = is_other_picture && matches!(Format::of(&signature), Ok(Format::Tiff));
        if is_photo && is_hidden(&path) {
            let reason = "it is a hidden file; name it to have it read".to_owned();
            self.passed_over.push((path, reason));
        } else if is_photo && !may_be_raw {
            self.photos.push(path);
        } else if let Some(name) = unread_format(&signature) {
            self.passed_over.push((path, Format::refusal(name).to_string()));
        } else if is_other_picture {
            let name = path.extension().unwrap_or_default().to_string_lossy().to_uppercase();
            self.passed_over.push((path, Format::refusal(&name).to_string()));
        }
    }
}

/// Whether a file's name is that of a picture, whether or not its format is read.
pub fn has_picture_extension(path: &Path) -> bool {
    has_extension(path, PHOTO_EXTENSIONS) || has_extension(path, OTHER_PICTURE_EXTENSIONS)
}

fn is_excluded_folder(entry: &DirEntry) -> bool {
    entry.depth() > 0
        && entry.file_type().is_dir()
        && (is_hidden(entry.path()) || entry.path().join(DRAWINGS_MARK).exists())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_extension(path: &Path, extensions: &str) -> bool {
    let found = path.extension().unwrap_or_default();
    extensions.split_whitespace().any(|known| found.eq_ignore_ascii_case(known))
}
