//! Requests as JSON.
//!
//! serde_json checks the syntax, and then each value is read one level at a time, as a slice of the
//! body. That way a list is never longer in memory than its limit, and each mistake is found here,
//! with its field and its error code.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::files;
use crate::scene::{Point, Rect};
use crate::serve::calls::{ABSENT, Arguments, CountLimit, Field, Keypoints, Kind, SentPhoto};
use crate::serve::config::ServerLimits;
use crate::serve::error::{ApiError, Code, excerpt};

/// The members of a photo's object. A form's fields end in the same words.
pub const PHOTO_PARTS: [&str; 3] = ["image", "keypoints", "bbox"];

pub fn parse(body: &[u8], fields: &[Field], limits: &ServerLimits) -> Result<Arguments, ApiError> {
    let text = decode_text(body, "")?;
    let names = Vec::from_iter(fields.iter().map(|field| field.name));
    let mut members = Json::parse(&text, "", "")?.object(&names)?;
    let mut arguments = Arguments::default();
    for &Field { name, kind, .. } in fields {
        let Some(value) = members.take(name) else { continue };
        match kind {
            Kind::Photo(keypoints) => {
                arguments.photos.insert(name, vec![value.photo(keypoints, limits)?]);
            }
            Kind::Photos(list) => {
                let items = value.list((list.limit)(limits), "a list of photos")?;
                let photos = items.iter().map(|item| item.photo(list.keypoints, limits));
                arguments.photos.insert(name, photos.collect::<Result<_, _>>()?);
            }
            Kind::Flag => {
                arguments.flags.insert(name, value.flag()?);
            }
            Kind::File => {
                arguments.files.insert(name, value.file()?);
            }
            Kind::Name => arguments.add_name(name, &value.string()?)?,
            Kind::Names => value.add_names(name, &mut arguments, limits)?,
        }
    }
    Ok(arguments)
}

/// UTF-8, or the Unicode encoding that a byte order mark names. `path` names the field in an error.
pub fn decode_text<'a>(bytes: &'a [u8], path: &str) -> Result<Cow<'a, str>, ApiError> {
    files::decode_text(bytes).map_err(|error| Code::MalformedBody.because(error).at(path))
}

/// A value whose syntax is valid, and where it stands in the request.
pub struct Json<'a> {
    raw: &'a RawValue,
    /// Such as `source.keypoints[3]`. It is empty for the whole body.
    path: String,
}

/// An object's members, by name.
struct Members<'a> {
    of_object: String,
    values: Vec<(&'static str, Json<'a>)>,
}

impl<'a> Json<'a> {
    /// `advice` follows the message for a syntax error.
    pub fn parse(text: &'a str, path: &str, advice: &str) -> Result<Self, ApiError> {
        let raw = serde_json::from_str(text).map_err(|error| {
            Code::MalformedBody.because(format!("this is not valid JSON: {error}{advice}")).at(path)
        })?;
        Ok(Self { raw, path: path.to_owned() })
    }

    pub fn is_null(&self) -> bool {
        self.raw.get() == "null"
    }

    pub fn keypoints(
        &self,
        rule: Keypoints,
        limits: &ServerLimits,
    ) -> Result<Vec<Point>, ApiError> {
        let items = self.list(CountLimit::keypoints(limits), "[[x, y], ...]")?;
        let is_absent = |item: &Self| rule == Keypoints::MayBeAbsent && item.is_null();
        items
            .iter()
            .map(|item| if is_absent(item) { Ok(ABSENT) } else { item.numbers("[x, y]") })
            .collect()
    }

    /// Reads a list of names into the arguments' `field`.
    pub fn add_names(
        &self,
        field: &'static str,
        arguments: &mut Arguments,
        limits: &ServerLimits,
    ) -> Result<(), ApiError> {
        let items = self.list(CountLimit::keypoints(limits), "a list of names")?;
        items.iter().try_for_each(|item| arguments.add_name(field, &item.string()?))
    }

    pub fn bbox(&self) -> Result<Rect, ApiError> {
        self.numbers::<4>("[x0, y0, x1, y1]").map(Rect::from)
    }

    fn photo(&self, keypoints: Keypoints, limits: &ServerLimits) -> Result<SentPhoto, ApiError> {
        let mut members = self.object(&PHOTO_PARTS)?;
        let image = members.require("image")?;
        let points = match keypoints {
            Keypoints::Forbidden => members.take("keypoints"),
            _ => Some(members.require("keypoints")?),
        };
        Ok(SentPhoto {
            name: self.path.clone(),
            keypoints: points
                .map_or(Ok(Vec::new()), |points| points.keypoints(keypoints, limits))?,
            bbox: members.take("bbox").map(|bbox| bbox.bbox()).transpose()?,
            image: image.file()?,
        })
    }

    fn file(&self) -> Result<Bytes, ApiError> {
        let text = self.string()?;
        let data_url = text.trim_start().strip_prefix("data:").and_then(|url| url.split_once(','));
        let payload = data_url.map_or(&*text, |(_, payload)| payload);
        let bytes = base64_simd::forgiving_decode_to_vec(payload.as_bytes()).map_err(|_| {
            let message = "this is not base64 or a base64 data: URL; send the file's bytes, as the server opens no URL or path";
            Code::MalformedBody.because(message).at(&self.path)
        })?;
        Ok(bytes.into())
    }

    fn flag(&self) -> Result<bool, ApiError> {
        self.raw.get().parse().map_err(|_| self.invalid("true or false"))
    }

    fn string(&self) -> Result<Cow<'a, str>, ApiError> {
        #[derive(Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

        let Borrowed(text) =
            serde_json::from_str(self.raw.get()).map_err(|_| self.invalid("a string"))?;
        Ok(text)
    }

    fn numbers<const N: usize>(&self, expected: &str) -> Result<[f32; N], ApiError> {
        let number =
            |item: &RawValue| item.get().parse().ok().filter(|number: &f32| number.is_finite());
        let numbers: Option<Vec<f32>> =
            self.children('[', N + 1, expected)?.into_iter().map(number).collect();
        numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| self.invalid(expected))
    }

    fn list(&self, limit: CountLimit, expected: &str) -> Result<Vec<Self>, ApiError> {
        let items = self.children('[', limit.most.saturating_add(1), expected)?;
        limit.check(items.len(), &self.path)?;
        let item = |(index, raw)| Self { raw, path: format!("{}[{index}]", self.path) };
        Ok(items.into_iter().enumerate().map(item).collect())
    }

    fn object(&self, names: &[&'static str]) -> Result<Members<'a>, ApiError> {
        let expected = format!("an object with the fields {}", names.join(", "));
        // Among one member more than there are names, one must be unknown or repeated.
        let children = self.children('{', 2 * (names.len() + 1), &expected)?;
        let mut members = Members { of_object: self.path.clone(), values: Vec::new() };
        for &[key, raw] in children.as_chunks().0 {
            let key = Self { raw: key, path: self.path.clone() }.string()?;
            let path = members.path_of(&excerpt(&key));
            let Some(&name) = names.iter().find(|name| **name == key) else {
                return Err(ApiError::unknown_field(&key, names).at(path));
            };
            if members.values.iter().any(|(seen, _)| *seen == name) {
                return Err(ApiError::sent_twice(&path));
            }
            members.values.push((name, Self { raw, path }));
        }
        Ok(members)
    }

    /// At most the first `most` items of a list, or keys and values of an object, by its `opening`.
    fn children(
        &self,
        opening: char,
        most: usize,
        expected: &str,
    ) -> Result<Vec<&'a RawValue>, ApiError> {
        if !self.raw.get().starts_with(opening) {
            return Err(self.invalid(expected));
        }
        let mut children = Vec::new();
        let outcome = self.raw.deserialize_any(Children { found: &mut children, most });
        // Stopping before the closing bracket is an error to serde_json.
        if outcome.is_err() && children.len() < most {
            return Err(self.invalid(expected));
        }
        Ok(children)
    }

    fn invalid(&self, expected: &str) -> ApiError {
        let found = excerpt(self.raw.get());
        Code::InvalidField.because(format!("expected {expected}, but got {found}")).at(&self.path)
    }
}

impl<'a> Members<'a> {
    fn path_of(&self, name: &str) -> String {
        if self.of_object.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.of_object)
        }
    }

    /// `null` counts as absent.
    fn take(&mut self, name: &str) -> Option<Json<'a>> {
        let index = self.values.iter().position(|(given, _)| *given == name)?;
        Some(self.values.swap_remove(index).1).filter(|value| !value.is_null())
    }

    fn require(&mut self, name: &str) -> Result<Json<'a>, ApiError> {
        self.take(name).ok_or_else(|| ApiError::missing(&self.path_of(name)))
    }
}

/// Collects what a list or an object holds, without looking inside it.
struct Children<'list, 'a> {
    found: &'list mut Vec<&'a RawValue>,
    most: usize,
}

impl<'a> Visitor<'a> for Children<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        while self.found.len() < self.most
            && let Some(item) = items.next_element()?
        {
            self.found.push(item);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while self.found.len() < self.most
            && let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()?
        {
            self.found.extend([key, value]);
        }
        Ok(())
    }
}
