//! Random labels read back the same from each format, apart from what it says that it cannot hold.

use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::{Project, SIZE, to_hundredths};
use crate::annotations::{
    Annotations, Category, Format, Keypoint, LabelledPhoto, Object, Visibility, read, write,
    write_new,
};
use crate::scene::Rect;

/// Names that a careless reader or writer would trip on.
const NAMES: [&str; 16] = [
    "nose",
    "left eye",
    "x",
    "y",
    "no",
    "7",
    "=1+1",
    "-tail",
    "#2",
    "a,b",
    "say \"hi\"",
    "a;b",
    "鼻",
    "<b>&",
    "tip (left)",
    "'@x",
];
const PHOTOS: [&str; 5] = ["a.png", "b c.png", "=d.png", "é,%41.png", "e.1.png"];

fn random_labels(rng: &mut ChaCha8Rng, project: &Project) -> Annotations {
    let mut names = NAMES.map(String::from);
    names.shuffle(rng);
    let name = *[Category::DEFAULT_NAME, "mouse", "+1"].choose(rng).unwrap();
    let mut category = Category::new(name, names[..rng.random_range(1..6)].to_vec());
    if category.keypoints.len() > 1 && rng.random() {
        category.skeleton = vec![[0, 1]];
    }
    let is_predicted = rng.random_bool(0.3);
    let has_tracks = rng.random_bool(0.3);
    let most_objects = rng.random_range(1..4);
    let mut photos = Vec::new();
    for (index, name) in PHOTOS.iter().enumerate().take(rng.random_range(1..=PHOTOS.len())) {
        let count = rng.random_range(usize::from(index == 0)..=most_objects);
        let objects = (0..count).map(|index| Object {
            track: has_tracks.then(|| format!("animal {index}")),
            ..random_object(rng, category.keypoints.len(), is_predicted)
        });
        let objects = objects.collect();
        let path = project.photo(&format!("photos/{name}"));
        let size = rng.random::<bool>().then_some(SIZE);
        let scale = rng.random_bool(0.2).then_some(0.0125);
        photos.push(LabelledPhoto { path, size, scale, objects, ..LabelledPhoto::default() });
    }
    Annotations { categories: vec![category], photos, ..Annotations::default() }
}

fn random_object(rng: &mut ChaCha8Rng, count: usize, is_predicted: bool) -> Object {
    let labelled = rng.random_range(0..count);
    let keypoint = |slot| {
        let position = SIZE.map(|side| rng.random_range(60..side * 4 - 40) as f32 / 4.0);
        let visibilities = [Visibility::Visible, Visibility::Occluded, Visibility::Unlabelled];
        let choices = &visibilities[..if slot == labelled { 2 } else { 3 }];
        let visibility = *choices.choose(rng).unwrap();
        let confidence = is_predicted.then(|| rng.random_range(1..8) as f32 / 8.0);
        let keypoint = Keypoint { position, visibility, confidence };
        (slot == labelled || rng.random_bool(0.8)).then_some(keypoint)
    };
    Object {
        keypoints: (0..count).map(keypoint).collect(),
        bbox: rng.random_bool(0.3).then_some(Rect::from([2.0, 3.0, 197.5, 98.0])),
        score: is_predicted.then_some(0.5),
        ..Object::default()
    }
}

/// Everything about the labels that `notes` does not say is lost, by photo.
fn kept(
    labels: &Annotations,
    original: &Annotations,
    notes: &[String],
) -> BTreeMap<String, Vec<String>> {
    let holds =
        |detail: &str| !notes.iter().any(|it| it.contains("cannot hold") && it.contains(detail));
    let mut photos = BTreeMap::new();
    for photo in labels.photos.iter().filter(|photo| !photo.objects.is_empty()) {
        let name = photo.path.file_name().unwrap().to_str().unwrap().to_owned();
        assert!(photo.path.is_file() && photo.size.is_none_or(|size| size == SIZE), "{photo:?}");
        let source = original.photos.iter().find(|it| it.path.ends_with(&name)).unwrap();
        let mut lines = vec![format!("{:?}", photo.scale.filter(|_| holds("scales")))];
        for (index, object) in photo.objects.iter().enumerate() {
            let category = &labels.categories[object.category];
            // A format that needs a box or an identity makes one up where there is none.
            let source = source.objects.get(index).cloned().unwrap_or_default();
            let bbox = object.bbox.filter(|_| holds("boxes") && source.bbox.is_some());
            lines.push(format!(
                "{:?} {:?} {:?} {:?} {:?}",
                holds("category names").then_some(&category.name),
                holds("skeleton").then_some(&category.skeleton),
                bbox.map(|bbox| [bbox.min, bbox.max].map(to_hundredths)),
                object.track.as_ref().filter(|_| holds("identities") && source.track.is_some()),
                object.score.filter(|_| holds("scores")),
            ));
            let mut keypoints = Vec::new();
            for (slot, keypoint) in object.keypoints.iter().enumerate() {
                let Some(keypoint) = keypoint.filter(|it| it.label().is_some() || holds("guessed"))
                else {
                    continue;
                };
                let name = if holds("keypoint names") {
                    category.keypoints[slot].clone()
                } else {
                    slot.to_string()
                };
                let visibility = match keypoint.visibility {
                    Visibility::Occluded if !holds("occluded") => Visibility::Visible,
                    other => other,
                };
                let confidence = keypoint.confidence.filter(|_| holds("confidences"));
                keypoints.push(format!(
                    "{name} {:?} {visibility:?} {confidence:?}",
                    to_hundredths(keypoint.position)
                ));
            }
            keypoints.sort();
            lines.append(&mut keypoints);
        }
        photos.insert(name, lines);
    }
    photos
}

#[test]
fn each_written_format_reads_back_the_same() {
    let outputs = [
        (Format::Coco, "out/labels.json"),
        (Format::Cvat, "out/cvat.json"),
        (Format::DeepLabCut, "project"),
        (Format::DeepLabCut, "photos/CollectedData_me.csv"),
        (Format::DeepLabCut, "CollectedData_me.csv"),
        (Format::Yolo, "yolo"),
        (Format::Tps, "out/labels.tps"),
        (Format::LabelMe, "labelme"),
        (Format::LabelStudio, "out/tasks.json"),
        (Format::LongCsv, "out/long.csv"),
        (Format::LongCsv, "photos/long.tsv"),
        (Format::WideCsv, "photos/wide.csv"),
    ];
    assert!(Format::WRITABLE.iter().all(|format| outputs.iter().any(|(it, _)| it == format)));
    for seed in 0..40 {
        let project = Project::new();
        let labels = random_labels(&mut ChaCha8Rng::seed_from_u64(seed), &project);
        for (format, name) in outputs {
            let path = project.path(name);
            let notes = write_new(&labels, &path, Some(format)).unwrap();
            let context = format!(
                "seed {seed}, {name}:\n{}",
                std::fs::read_to_string(&path).unwrap_or_default()
            );
            let again = read(&path).unwrap_or_else(|error| panic!("{context}: {error}"));
            assert_eq!(again.problems, [], "{context}");
            assert_eq!(kept(&again, &labels, &notes), kept(&labels, &labels, &notes), "{context}");
            assert!(write_new(&labels, &path, Some(format)).is_err());
            if format == Format::Coco {
                assert_eq!(notes, [""; 0]);
            }
        }
    }
}

#[test]
fn the_frames_of_a_video_read_back_in_order() {
    let project = Project::new();
    let frame = |frame: u64| {
        let keypoints = vec![Some(Keypoint::predicted([60.0, frame as f32], 0.5, 0.25)), None];
        let object = Object { keypoints, track: Some("fly".to_owned()), ..Object::default() };
        let path = project.path("video.mp4");
        LabelledPhoto {
            path,
            size: Some(SIZE),
            frame: Some(frame),
            objects: vec![object],
            ..Default::default()
        }
    };
    let category =
        Category::new(Category::DEFAULT_NAME, vec!["head".to_owned(), "tail".to_owned()]);
    let labels = Annotations {
        categories: vec![category],
        photos: (0..3).map(frame).collect(),
        ..Default::default()
    };
    let summary = |labels: &Annotations| {
        let frames = labels
            .photos
            .iter()
            .map(|it| (it.frame, it.objects[0].keypoints.clone(), it.objects[0].track.clone()));
        Vec::from_iter(frames)
    };
    for format in [Format::Coco, Format::DeepLabCut, Format::LongCsv, Format::WideCsv] {
        assert_eq!(write(&labels, project.path("out.csv"), Some(format)).unwrap(), [""; 0]);
        assert_eq!(summary(&read(project.path("out.csv")).unwrap()), summary(&labels), "{format}");
    }
    assert!(
        write(&labels, project.path("out.tps"), None).unwrap_err().to_string().contains("video")
    );
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let project = Project::new();
    let object =
        Object { keypoints: vec![Some(Keypoint::visible([-1.5, 2.0]))], ..Object::default() };
    let photo = LabelledPhoto {
        path: project.photo("@a.png"),
        objects: vec![object],
        ..Default::default()
    };
    let category = Category::new("+cat", vec!["=A1".to_owned()]);
    let labels =
        Annotations { categories: vec![category], photos: vec![photo], ..Default::default() };
    write(&labels, project.path("out.csv"), None).unwrap();
    assert_eq!(
        std::fs::read_to_string(project.path("out.csv")).unwrap(),
        "image,object,category,name,x,y\n'@a.png,1,'+cat,'=A1,-1.5,2\n"
    );
}
