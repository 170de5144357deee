//! Requests as protobuf.
//!
//! Decoding a whole message with prost could take many times its size, as an empty photo is two
//! bytes on the wire. So the message is split into its fields here, within the limits on each list,
//! and prost decodes one photo at a time.

use bytes::Bytes;
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::proto;
use crate::scene::Rect;
use crate::serve::calls::{Arguments, CountLimit, Field, Kind, SentPhoto};
use crate::serve::config::ServerLimits;
use crate::serve::error::{ApiError, Code};

/// The number of the field `keypoints` in the message `Side`.
const KEYPOINTS_TAG: u32 = 2;

/// Parses a body that holds one uncompressed message. Unknown fields are skipped, as is usual.
pub fn parse(body: Bytes, fields: &[Field], limits: &ServerLimits) -> Result<Arguments, ApiError> {
    let mut message = unframed(&body)?;
    let mut arguments = Arguments::default();
    while !message.is_empty() {
        let (tag, wire_type) = encoding::decode_key(&mut message)?;
        let value = WireValue { wire_type, message: &mut message };
        let Some(&Field { name, kind, .. }) = fields.get(tag as usize - 1) else {
            value.skip(tag)?;
            continue;
        };
        match kind {
            Kind::Photo(_) => {
                let photo = photo(name.to_owned(), value.bytes()?, limits)?;
                if arguments.photos.insert(name, vec![photo]).is_some() {
                    return Err(ApiError::sent_twice(name));
                }
            }
            Kind::Photos(list) => {
                let photos = arguments.photos.entry(name).or_default();
                (list.limit)(limits).check(photos.len() + 1, name)?;
                photos.push(photo(format!("{name}[{}]", photos.len()), value.bytes()?, limits)?);
            }
            Kind::Flag => {
                arguments.flags.insert(name, value.flag()?);
            }
            Kind::File => {
                arguments.files.insert(name, value.bytes()?);
            }
            Kind::Name | Kind::Names => {
                let count = arguments.names.get(name).map_or(0, Vec::len);
                CountLimit::keypoints(limits).check(count + 1, name)?;
                let bytes = value.bytes()?;
                let text = str::from_utf8(&bytes)
                    .map_err(|error| Code::MalformedBody.because(error).at(name))?;
                arguments.add_name(name, text)?;
            }
        }
    }
    Ok(arguments)
}

/// A message follows a byte that says whether it is compressed, and four that give its length.
fn unframed(body: &Bytes) -> Result<Bytes, ApiError> {
    match body.split_first_chunk::<5>() {
        Some(([0, length @ ..], message))
            if u32::from_be_bytes(*length) as usize == message.len() =>
        {
            Ok(body.slice_ref(message))
        }
        _ => Err(Code::MalformedBody.because("this is not one whole gRPC message; send it again")),
    }
}

fn photo(name: String, encoded: Bytes, limits: &ServerLimits) -> Result<SentPhoto, ApiError> {
    let limit = CountLimit::keypoints(limits);
    let mut rest = encoded.clone();
    let mut count = 0;
    while !rest.is_empty() && count <= limit.most {
        let (tag, wire_type) = encoding::decode_key(&mut rest)?;
        WireValue { wire_type, message: &mut rest }.skip(tag)?;
        count += usize::from(tag == KEYPOINTS_TAG);
    }
    limit.check(count, &format!("{name}.keypoints"))?;
    let proto::Side { image, keypoints, bbox } = proto::Side::decode(encoded)?;
    Ok(SentPhoto {
        name,
        image,
        keypoints: keypoints.into_iter().map(|point| [point.x, point.y]).collect(),
        bbox: bbox.map(|bbox| Rect::from([bbox.x0, bbox.y0, bbox.x1, bbox.y1])),
    })
}

/// The value at the front of a message. Reading it advances the message.
struct WireValue<'a> {
    wire_type: WireType,
    message: &'a mut Bytes,
}

impl WireValue<'_> {
    fn skip(self, tag: u32) -> Result<(), DecodeError> {
        encoding::skip_field(self.wire_type, tag, self.message, DecodeContext::default())
    }

    fn bytes(self) -> Result<Bytes, DecodeError> {
        let mut value = Bytes::new();
        encoding::bytes::merge(self.wire_type, &mut value, self.message, DecodeContext::default())?;
        Ok(value)
    }

    fn flag(self) -> Result<bool, DecodeError> {
        let mut value = false;
        encoding::bool::merge(self.wire_type, &mut value, self.message, DecodeContext::default())?;
        Ok(value)
    }
}

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        Code::MalformedBody
            .because(format!("{error}; generate the client from this server's .proto file"))
    }
}
