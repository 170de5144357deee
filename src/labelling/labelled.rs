//! The sources in a label file.

use rayon::prelude::*;

use super::Source;
use crate::annotations::{Annotations, Category, LabelledPhoto, Object, SkippedPhoto};
use crate::scene::{Limits, Photo};
use crate::{Error, Result};

/// The objects of one category in [`Annotations`], ready to learn from.
pub struct Sources {
    /// The category that they belong to.
    pub category: Category,
    /// That category's index in the annotations.
    pub category_index: usize,
    /// Each object that has a labelled keypoint. Their photos stay on disk.
    pub sources: Vec<Source>,
    /// For each source, its photo's index in the annotations.
    pub photos: Vec<usize>,
    /// The objects that are left out, because their photo cannot be read or they do not fit it.
    pub skipped: Vec<SkippedPhoto>,
}

impl Sources {
    /// Reads and checks each photo. The category's name may be left out if only one has labels.
    pub fn read(labels: &Annotations, category: Option<&str>, limits: &Limits) -> Result<Self> {
        let category_index = choose_category(labels, category)?;
        let read = labels.photos.par_iter().enumerate().flat_map_iter(|(index, photo)| {
            let objects = Vec::from_iter(labelled_objects(photo, category_index));
            sources_on(photo, &objects, limits).into_iter().map(move |source| (index, source))
        });
        let category = labels.categories[category_index].clone();
        let mut all =
            Self { category, category_index, sources: vec![], photos: vec![], skipped: vec![] };
        for (index, source) in read.collect::<Vec<_>>() {
            match source {
                Ok(source) => {
                    all.sources.push(source);
                    all.photos.push(index);
                }
                Err(error) => {
                    let file = labels.photos[index].path.clone();
                    all.skipped.push(SkippedPhoto { file, error: error.to_string() });
                }
            }
        }
        Ok(all)
    }
}

fn labelled_objects(photo: &LabelledPhoto, category: usize) -> impl Iterator<Item = &Object> {
    photo
        .objects
        .iter()
        .filter(move |object| object.category == category && !object.points().is_empty())
}

fn sources_on(
    labelled: &LabelledPhoto,
    objects: &[&Object],
    limits: &Limits,
) -> Vec<Result<Source>> {
    if objects.is_empty() {
        return Vec::new();
    }
    let open = || {
        let photo = Photo::read(&labelled.path, limits)?;
        labelled.check_size(&photo)?;
        photo.check_decodes().map(|()| photo)
    };
    let source = |photo: &Photo<'static>, object: &Object| {
        let source = Source::new(photo.clone(), &object.labels(), object.crop(), limits)?;
        Ok(source.kept_on_disk(&labelled.path, limits))
    };
    match open() {
        Ok(photo) => objects.iter().map(|object| source(&photo, object)).collect(),
        Err(error) => vec![Err(error)],
    }
}

fn choose_category(labels: &Annotations, name: Option<&str>) -> Result<usize> {
    let has_labels = |&category: &usize| {
        labels.photos.iter().any(|photo| labelled_objects(photo, category).next().is_some())
    };
    let labelled = Vec::from_iter((0..labels.categories.len()).filter(has_labels));
    let name_of = |category: usize| &labels.categories[category].name;
    let is_wanted = |&category: &usize| {
        name.is_none_or(|name| name.to_lowercase() == name_of(category).to_lowercase())
    };
    if let [only] = Vec::from_iter(labelled.iter().copied().filter(is_wanted))[..] {
        return Ok(only);
    }
    let names = Vec::from_iter(labelled.into_iter().map(name_of));
    Err(Error::Labels(match name {
        _ if names.is_empty() => "no object has a labelled keypoint".to_owned(),
        Some(name) => {
            format!("{name:?} is not exactly one of the labelled categories, which are {names:?}")
        }
        None => format!("several categories are labelled, {names:?}; name the category to learn"),
    }))
}
