//! Finding the objects that cannot be used.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Dataset, LEAST_SHARED, Object, Problem};
use crate::annotations::reading::{check_size, grouped};
use crate::scene::{Limits, Photo, checked_crop};

impl Dataset {
    /// Decodes every photo once, and moves the objects that cannot be used to `problems`.
    pub fn check(&mut self) {
        let numbered = Vec::from_iter(self.objects.iter().enumerate());
        let by_photo = grouped(&numbered, |(_, object)| &object.photo);
        let failures = by_photo.par_iter().flat_map_iter(|(_, objects)| {
            let (_, first) = objects[0];
            let photo = first.with_photo(|photo| {
                photo.check_decodes()?;
                Ok(photo.clone().into_owned())
            });
            objects.iter().filter_map(move |&&(index, object)| {
                let message = match &photo {
                    Ok(photo) => {
                        format!("{}: {}", object.photo.display(), object.check(photo).err()?)
                    }
                    Err(error) => format!("{error:#}"),
                };
                Some((index, Problem { file: object.annotation.clone(), message }))
            })
        });
        let failures: BTreeMap<usize, Problem> = failures.collect();
        let mut indices = 0..;
        self.retain(|_| indices.next().is_some_and(|index| !failures.contains_key(&index)));
        self.problems.extend(failures.into_values());
    }
}

impl Object {
    /// Fails if the object has too few keypoints, or does not fit its photo.
    fn check(&self, photo: &Photo) -> Result<()> {
        let count = self.keypoints.len();
        ensure!(
            count >= LEAST_SHARED,
            "an object has {count} keypoints, and a pair needs {LEAST_SHARED}"
        );
        check_size(self.labelled_size, photo)?;
        let bbox = self.crop.bbox(photo.bounds());
        checked_crop(photo.bounds(), &self.points(), bbox, &Limits::default())?;
        Ok(())
    }
}
