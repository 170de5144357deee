//! Requests as forms. A photo is three fields there, such as `source_image`, `source_keypoints` and
//! `source_bbox`, and a list of photos repeats them.

use std::collections::HashMap;

use bytes::Bytes;

use super::json::{Json, PHOTO_PARTS, decode_text};
use super::multipart::Parts;
use crate::serve::calls::{Arguments, Field, Keypoints, Kind, PhotoList, SentPhoto};
use crate::serve::config::ServerLimits;
use crate::serve::error::{ApiError, Code, excerpt};

/// One of a form's inputs.
pub struct Input {
    pub name: String,
    /// The field of the call that it belongs to.
    pub field: &'static Field,
    /// Which of [`PHOTO_PARTS`] it is, if it belongs to a photo.
    pub photo_part: Option<&'static str>,
}

/// The inputs of a call that has these fields.
pub fn inputs(fields: &'static [Field]) -> Vec<Input> {
    let mut inputs = Vec::new();
    for field in fields {
        let keypoints = match field.kind {
            Kind::Photo(keypoints) | Kind::Photos(PhotoList { keypoints, .. }) => keypoints,
            _ => {
                inputs.push(Input { name: field.name.to_owned(), field, photo_part: None });
                continue;
            }
        };
        let parts = PHOTO_PARTS.into_iter();
        for part in parts.filter(|part| *part != "keypoints" || keypoints != Keypoints::Forbidden) {
            inputs.push(Input { name: input_name(field, part), field, photo_part: Some(part) });
        }
    }
    inputs
}

fn input_name(field: &Field, photo_part: &str) -> String {
    match field.kind {
        Kind::Photos(list) => format!("{}{photo_part}", list.form_prefix),
        _ => format!("{}_{photo_part}", field.name),
    }
}

pub fn parse(
    content_type: &str,
    body: Bytes,
    fields: &'static [Field],
    limits: &ServerLimits,
) -> Result<Arguments, ApiError> {
    let form = Form::read(Parts::new(content_type, body)?, &inputs(fields), limits)?;
    let mut arguments = Arguments::default();
    for field in fields {
        match field.kind {
            Kind::Photo(_) | Kind::Photos(_) if !field.required && form.lacks_photo(field) => {}
            Kind::Photo(keypoints) => {
                let photo = form.photo(field, field.name.to_owned(), 0, keypoints)?;
                arguments.photos.insert(field.name, vec![photo]);
            }
            Kind::Photos(list) => {
                let photo = |index| {
                    form.photo(field, format!("{}[{index}]", field.name), index, list.keypoints)
                };
                let photos = (0..form.photo_count(field)?).map(photo);
                arguments.photos.insert(field.name, photos.collect::<Result<_, _>>()?);
            }
            Kind::Flag => {
                arguments.flags.insert(field.name, form.flag(field.name)?);
            }
            Kind::File => {
                let file = form.all(field.name).first().filter(|file| !file.is_empty());
                arguments.files.extend(file.map(|file| (field.name, file.clone())));
            }
            Kind::Name => {
                form.text(field.name, 0, field.name, |name| arguments.add_name(field.name, name))?;
            }
            Kind::Names => {
                form.text(field.name, 0, field.name, |text| {
                    let names = Json::parse(text, field.name, r#"; send the text ["name", ...]"#)?;
                    names.add_names(field.name, &mut arguments, limits)
                })?;
            }
        }
    }
    Ok(arguments)
}

struct Form<'a> {
    /// Each input's values, in the order sent.
    values: HashMap<String, Vec<Bytes>>,
    limits: &'a ServerLimits,
}

impl<'a> Form<'a> {
    fn read(
        mut parts: Parts,
        inputs: &[Input],
        limits: &'a ServerLimits,
    ) -> Result<Self, ApiError> {
        let mut values = HashMap::<_, Vec<_>>::new();
        while let Some(part) = parts.next_part()? {
            let Some(input) = inputs.iter().find(|input| input.name == part.name()) else {
                let names = Vec::from_iter(inputs.iter().map(|input| &*input.name));
                return Err(ApiError::unknown_field(part.name(), &names).at(excerpt(part.name())));
            };
            let sent = values.entry(input.name.clone()).or_default();
            match input.field.kind {
                Kind::Photos(list) => {
                    (list.limit)(limits).check(sent.len() + 1, input.field.name)?
                }
                _ if sent.is_empty() => {}
                _ => return Err(ApiError::sent_twice(&input.name)),
            }
            sent.push(parts.contents(part)?);
        }
        Ok(Self { values, limits })
    }

    fn all(&self, input: &str) -> &[Bytes] {
        self.values.get(input).map_or(&[], Vec::as_slice)
    }

    /// Gives an input's text to `parse`. Forms send blank inputs too, which count as absent.
    fn text<T>(
        &self,
        input: &str,
        index: usize,
        path: &str,
        parse: impl FnOnce(&str) -> Result<T, ApiError>,
    ) -> Result<Option<T>, ApiError> {
        let Some(bytes) = self.all(input).get(index) else { return Ok(None) };
        let text = decode_text(bytes, path)?;
        Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose()
    }

    fn lacks_photo(&self, field: &Field) -> bool {
        PHOTO_PARTS
            .iter()
            .all(|part| self.all(&input_name(field, part)).iter().all(Bytes::is_empty))
    }

    /// The number of photos in a list, whose inputs must be repeated equally often.
    fn photo_count(&self, field: &Field) -> Result<usize, ApiError> {
        let names = PHOTO_PARTS.map(|part| input_name(field, part));
        let [images, point_lists, boxes] = names.each_ref().map(|name| self.all(name).len());
        if point_lists == images && (boxes == images || boxes == 0) {
            return Ok(images);
        }
        let [image, keypoints, bbox] = names;
        let message = format!(
            "the form has {images} `{image}`, {point_lists} `{keypoints}` and {boxes} `{bbox}` fields; send `{keypoints}` for each image, and `{bbox}` for each (blank if need be) or for none"
        );
        Err(Code::InvalidField.because(message).at(field.name))
    }

    /// Photo number `index` of `field`, which errors call `name`.
    fn photo(
        &self,
        field: &Field,
        name: String,
        index: usize,
        keypoints: Keypoints,
    ) -> Result<SentPhoto, ApiError> {
        let [image_input, keypoints_input, bbox_input] =
            PHOTO_PARTS.map(|part| input_name(field, part));
        let [image_path, keypoints_path, bbox_path] =
            PHOTO_PARTS.map(|part| format!("{name}.{part}"));
        let image = self.all(&image_input).get(index).cloned();
        let image = image.ok_or_else(|| ApiError::missing(&image_input).at(image_path))?;
        let points = self.text(&keypoints_input, index, &keypoints_path, |text| {
            let advice = "; send the text [[x, y], ...], or with curl a file of it as @FILE";
            Json::parse(text, &keypoints_path, advice)?.keypoints(keypoints, self.limits)
        })?;
        if points.is_none() && keypoints != Keypoints::Forbidden {
            return Err(ApiError::missing(&keypoints_input).at(keypoints_path));
        }
        let bbox = self.text(&bbox_input, index, &bbox_path, |text| {
            let bbox = Json::parse(text, &bbox_path, "; send the text [x0, y0, x1, y1]")?;
            (!bbox.is_null()).then(|| bbox.bbox()).transpose()
        })?;
        Ok(SentPhoto { name, image, keypoints: points.unwrap_or_default(), bbox: bbox.flatten() })
    }

    fn flag(&self, name: &str) -> Result<bool, ApiError> {
        let value = self.text(name, 0, name, |text| {
            let is_among =
                |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
            if is_among(["true", "1", "on", "yes"]) {
                Ok(true)
            } else if is_among(["false", "0", "off", "no"]) {
                Ok(false)
            } else {
                Err(Code::InvalidField.because(format!("`{name}` must be true or false")).at(name))
            }
        })?;
        Ok(value.unwrap_or(false))
    }
}
