//! Telling an image's format from its first bytes.

use crate::{Error, Fault, Part, Result};

const FORMATS: &str = "JPEG, PNG, WebP, TIFF, BMP or GIF";

/// The formats that are read.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    Tiff,
    Bmp,
    Gif,
}

impl Format {
    /// This many of a file's first bytes tell its format. DICOM's signature lies farthest in.
    pub const SIGNATURE_LENGTH: u64 = 132;

    pub fn of(bytes: &[u8]) -> Result<Self> {
        match bytes {
            [0xff, 0xd8, 0xff, ..] => Ok(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Ok(Self::WebP),
            // 43 marks a BigTIFF.
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Ok(Self::Tiff),
            // The zeros are the high bytes of the header's length. Text that starts with "BM" has none.
            [b'B', b'M', ..] if bytes.get(16..18) == Some(&[0, 0]) => Ok(Self::Bmp),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Ok(Self::Gif),
            [] => Err(unknown("the image is empty")),
            _ => match unread_format(bytes) {
                Some(name) => Err(Self::refusal(name)),
                None => Err(unknown("this is not an image in a known format")),
            },
        }
    }

    /// The error for images of a kind that is not read, such as "DICOM".
    pub fn refusal(kind: &str) -> Error {
        let message = format!("{kind} images are not read; save it as ordinary {FORMATS}");
        Fault::UnknownFormat.at(Part::Image, message)
    }
}

/// The name of a well-known image format that is not read.
pub fn unread_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes.get(4..12)? {
        b"ftypavif" | b"ftypavis" => Some("AVIF"),
        b"ftypheic" | b"ftypheix" | b"ftyphevc" | b"ftypmif1" | b"ftypmsf1" => Some("HEIC"),
        b"jP  \r\n\x87\n" => Some("JPEG 2000"),
        b"JXL \r\n\x87\n" => Some("JPEG XL"),
        _ if bytes.get(128..132) == Some(b"DICM") => Some("DICOM"),
        _ => None,
    }
}

fn unknown(cause: &str) -> Error {
    Fault::UnknownFormat.at(Part::Image, format!("{cause}; send {FORMATS}"))
}
