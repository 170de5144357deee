//! The flags that can help with the library's errors, which themselves name none.

use crate::{Error, Fault};

/// What can follow the error's message, which ends with a remedy of its own.
fn advice(error: &Error) -> &'static str {
    match (error, error.fault()) {
        (_, Some(Fault::TooManyPixels)) => ", or raise --max-megapixels",
        (_, Some(Fault::TooManyKeypoints)) => ", or raise --max-keypoints",
        (_, Some(Fault::TooManyPhotos)) => ", or raise --max-set-images",
        (_, Some(Fault::TooManySetKeypoints)) => ", or raise --max-set-keypoints",
        (Error::Download(_), _) => ", or name a copy of its model.safetensors with --backbone-file",
        (Error::Device(_), _) => ", or use `--device cpu`",
        _ => "",
    }
}

/// The error's message, and the flag that can help.
pub fn with_advice(error: &Error) -> String {
    format!("{error}{}", advice(error))
}

/// An error's whole chain of causes, and the flag that can help if the library raised it.
pub fn explain(error: &anyhow::Error) -> String {
    format!("{error:#}{}", error.downcast_ref().map_or("", advice))
}
