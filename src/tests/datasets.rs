//! The dataset readers, on the real files where they are present and on small trees in their layouts.

use std::path::Path;

use super::data::{test_data, toy_coco, toy_spair, toy_voc, write};
use crate::train::dataset::{Crop, Dataset, Object, Split};

fn counts(dataset: &Dataset) -> [usize; 3] {
    [Split::Train, Split::Validation, Split::Test]
        .map(|split| dataset.objects.iter().filter(|object| object.split == split).count())
}

#[test]
fn spair_and_voc_trees_are_read() {
    for (build, splits) in [(toy_spair as fn(&Path), [4, 4, 4]), (toy_voc, [6, 0, 4])] {
        let folder = tempfile::tempdir().unwrap();
        build(folder.path());
        let dataset = Dataset::read(folder.path()).unwrap();
        assert_eq!((counts(&dataset), dataset.problems.len()), (splits, 0));
        assert_eq!(dataset.objects[0].crop, Crop::Box([1.0, 2.0, 95.0, 94.0].into()));

        // A label must stand for a disc of the same colour on every photo.
        let colours = |object: &Object| {
            let photo = image::open(&object.photo).unwrap().into_rgb8();
            Vec::from_iter(object.keypoints.iter().map(|(&label, &[x, y])| {
                (label, photo.get_pixel(x as u32, y as u32).0.map(|level| level > 127))
            }))
        };
        assert!(
            dataset.objects.iter().all(|object| colours(object) == colours(&dataset.objects[0]))
        );
    }
}

#[test]
fn coco_splits_follow_file_names_and_never_leak() {
    let folder = tempfile::tempdir().unwrap();
    toy_coco(folder.path(), "all", 0..6);
    toy_coco(folder.path(), "Test2024", 4..6);
    let dataset = Dataset::read(folder.path()).unwrap();
    assert_eq!((counts(&dataset), dataset.problems.len()), ([4, 0, 2], 2));
}

#[test]
fn the_real_datasets_have_their_documented_splits() {
    for (name, splits, problems) in [
        ("WILLOW-ObjectClass", [100, 0, 204], 1),
        ("PF-dataset-PASCAL", [796, 0, 555], 0),
        ("cub-coco", [240, 0, 233], 0),
    ] {
        let Some(path) = test_data(name) else { return };
        let mut dataset = Dataset::read(&path).unwrap();
        assert_eq!((counts(&dataset), dataset.problems.len()), (splits, problems), "{name}");
        dataset.set_aside(0.2);
        let photos = |split| {
            dataset
                .objects
                .iter()
                .filter(move |object| object.split == split)
                .map(|object| &object.photo)
        };
        assert!(photos(Split::Validation).count() >= splits[0] / 6);
        assert!(photos(Split::Train).all(|photo| {
            !photos(Split::Validation).chain(photos(Split::Test)).any(|other| other == photo)
        }));
    }
}

/// The samples have the full lists but only a few annotations, so the rest show up as problems.
#[test]
fn the_real_spair_and_voc_samples_are_read() {
    let Some(samples) = test_data("format-samples") else { return };
    let spair = Dataset::read(&samples.join("SPair-71k")).unwrap();
    assert_eq!(
        (spair.objects.len() + spair.problems.len(), counts(&spair), spair.listed_pairs.len()),
        (1800, [0, 0, 2], 2)
    );
    let [source, target] = spair.listed_pairs[0].map(|index| &spair.objects[index]);
    assert_eq!(
        (source.shared_labels(target), target.keypoints[&7]),
        (vec![0, 7, 11], [364.0, 171.0])
    );

    // The one sample is truncated, which the protocol leaves out; a copy says that it is not.
    let (voc, copy) = (samples.join("PascalVOC"), tempfile::tempdir().unwrap());
    assert!(Dataset::read(&voc).unwrap().objects.is_empty());
    for name in ["voc2011_pairs.npz", "annotations/aeroplane/2008_000585_1.xml"] {
        write(&copy.path().join(name), std::fs::read(voc.join(name)).unwrap());
    }
    let name = "VOC2011/Annotations/2008_000585.xml";
    write(
        &copy.path().join(name),
        std::fs::read_to_string(voc.join(name)).unwrap().replace("<truncated>1", "<truncated>0"),
    );
    let voc = Dataset::read(copy.path()).unwrap();
    assert_eq!(
        (voc.objects[0].keypoints[&0], voc.objects[0].crop),
        ([173.18, 11.32], Crop::Box([1.0, 5.0, 499.0, 375.0].into()))
    );
    // Every listed file is either read or reported missing.
    assert_eq!(voc.objects.len() + voc.problems.len(), 23198);
}
