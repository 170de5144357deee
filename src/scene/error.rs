//! What can be wrong with a user's photo, keypoints or box.

use std::fmt;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SceneError {
    pub fault: Fault,
    pub part: Part,
    /// The cause, and what to do about it.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    UnknownFormat,
    DamagedImage,
    TooManyPixels,
    TooManyKeypoints,
    NoKeypoints,
    OutsidePhoto,
    Normalised,
    BadBox,
}

impl Fault {
    pub(super) fn at(self, part: Part, message: impl Into<String>) -> SceneError {
        SceneError { fault: self, part, message: message.into() }
    }
}

/// The input at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Image,
    Keypoints,
    Keypoint(usize),
    Bbox,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Image => f.write_str("image"),
            Self::Keypoints => f.write_str("keypoints"),
            Self::Keypoint(index) => write!(f, "keypoints[{index}]"),
            Self::Bbox => f.write_str("bbox"),
        }
    }
}

pub(super) fn damaged(cause: impl fmt::Display) -> SceneError {
    let cause = cause.to_string();
    Fault::DamagedImage.at(
        Part::Image,
        format!("the image is damaged or cut off ({}); send the whole file", cause.trim()),
    )
}
