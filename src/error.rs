//! Everything that can go wrong in the library.

use std::fmt;
use std::path::{Path, PathBuf};

/// The result of any call into the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A photo, its keypoints or its box cannot be used.
    #[error("{message}")]
    Input {
        /// What kind of mistake it is.
        fault: Fault,
        /// Which part of the input holds the mistake.
        part: Part,
        /// The cause, and what to do about it.
        message: String,
    },
    /// Labels cannot be read from a file, or cannot be written in a format.
    #[error("{0}")]
    Labels(String),
    /// A template is damaged, comes from a later release, or needs another model.
    #[error("{0}")]
    Template(String),
    /// A model folder or a backbone's weights are missing, damaged or inconsistent.
    #[error("{0}")]
    Model(String),
    /// A backbone is not in the cache and cannot be downloaded.
    #[error("{0}")]
    Download(String),
    /// The device that was asked for cannot be used.
    #[error("{0}")]
    Device(String),
    /// A file cannot be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, such as "open" or "write".
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The operating system's error.
        cause: std::io::Error,
    },
    /// The caller's [`Monitor`](crate::Monitor) stopped the call.
    #[error("the work was cancelled")]
    Cancelled,
    /// A computation failed: the device ran out of memory, or a result is not a number.
    #[error("{0}")]
    Compute(String),
}

/// The kind of mistake in an [`Error::Input`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The bytes are not an image in a format that can be read.
    UnknownFormat,
    /// The image is damaged or cut off.
    DamagedImage,
    /// The photo is past [`Limits::max_megapixels`](crate::scene::Limits::max_megapixels).
    TooManyPixels,
    /// The photo is wider or higher than any setting allows.
    SideTooLong,
    /// The photo is past [`Limits::max_keypoints`](crate::scene::Limits::max_keypoints).
    TooManyKeypoints,
    /// The photo has no keypoints.
    NoKeypoints,
    /// A keypoint lies well outside the photo, or was labelled on a photo of another size.
    OutsidePhoto,
    /// All keypoints lie within 0..1, so they are probably not in pixels.
    Normalised,
    /// The box is empty, inverted, normalised or off the photo.
    BadBox,
    /// Photos that must list the same keypoints list different numbers of them.
    UnequalKeypoints,
    /// The call needs more photos.
    TooFewPhotos,
    /// A set is past [`SetLimits::max_set_images`](crate::matching::SetLimits::max_set_images).
    TooManyPhotos,
    /// A set is past [`SetLimits::max_set_keypoints`](crate::matching::SetLimits::max_set_keypoints).
    TooManySetKeypoints,
}

/// The part of the input that an [`Error::Input`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The photo itself.
    Image,
    /// The list of keypoints as a whole.
    Keypoints,
    /// The keypoint with this index.
    Keypoint(usize),
    /// The box.
    Bbox,
    /// The list of photos as a whole.
    Images,
}

impl Fault {
    pub(crate) fn at(self, part: Part, message: impl Into<String>) -> Error {
        Error::Input { fault: self, part, message: message.into() }
    }
}

impl Error {
    /// The kind of mistake, if the caller's photo, keypoints or box caused this error.
    pub fn fault(&self) -> Option<Fault> {
        if let Self::Input { fault, .. } = self { Some(*fault) } else { None }
    }

    /// For `map_err` on a file operation.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }

    pub(crate) fn not_finite() -> Self {
        Self::Compute("the model gave scores that are not finite".to_owned())
    }

    pub(crate) fn damaged_image(cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        Fault::DamagedImage.at(
            Part::Image,
            format!("the image is damaged or cut off ({}); send the whole file", cause.trim()),
        )
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::Compute(error.to_string())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Image => f.write_str("image"),
            Self::Keypoints => f.write_str("keypoints"),
            Self::Keypoint(index) => write!(f, "keypoints[{index}]"),
            Self::Bbox => f.write_str("bbox"),
            Self::Images => f.write_str("images"),
        }
    }
}
