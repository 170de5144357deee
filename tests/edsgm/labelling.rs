//! Learning and finding through the library, on turned, mirrored and scaled copies of one portrait.

use edsgm::annotations::Category;
use edsgm::labelling::{Learner, Source, Template};
use edsgm::matching::Matcher;
use edsgm::scene::{Limits, Overview, Photo, Point, distance};
use edsgm::{Error, Fault};
use image::{DynamicImage, ImageFormat, Rgb, RgbImage, imageops};
use rand::RngExt;
use sha2::{Digest, Sha256};

use crate::fixtures::{Example, MATCHER, TRUTH, encode, examples, rng, write};
use crate::harness::repository;

/// The names of the astronaut's keypoints.
pub const NAMES: [&str; 11] = [
    "right eye",
    "left eye",
    "nose",
    "mouth_r",
    "mouth_l",
    "chin",
    "forehead",
    "earR",
    "earL",
    "Right Shoulder",
    "Left Shoulder",
];
/// For each of those, the one that it becomes in a mirror.
const TWINS: [usize; 11] = [1, 0, 2, 4, 3, 5, 6, 8, 7, 10, 9];

fn category() -> Category {
    Category::new("person", NAMES.map(String::from).to_vec())
}

fn photo(example: &Example) -> Photo<'static> {
    Photo::open(&example.bytes, &Limits::default()).unwrap().into_owned()
}

pub fn source(example: &Example) -> Source {
    let points = Vec::from_iter(example.points.iter().copied().map(Some));
    Source::new(photo(example), &points, None, &Limits::default()).unwrap()
}

fn learn(sources: &[Example]) -> Template {
    MATCHER.learn(&category(), &Vec::from_iter(sources.iter().map(source)), &mut ()).unwrap()
}

fn find(template: &Template, target: &Example) -> Vec<Point> {
    let found = MATCHER.transfer(template, &Overview::new(&photo(target), None).unwrap()).unwrap();
    found.keypoints.iter().map(|point| point.position).collect()
}

fn median_distance(found: &[Point], truths: &[Point]) -> f32 {
    let mut distances = Vec::from_iter(found.iter().zip(truths).map(|(a, b)| distance(*a, *b)));
    distances.sort_by(f32::total_cmp);
    distances[distances.len() / 2]
}

fn changed(image: DynamicImage, from: &Example, map: impl Fn(Point) -> Point) -> Example {
    let points = from.points.iter().copied().map(map).collect();
    Example { bytes: encode(&image, ImageFormat::Png), points }
}

/// The astronaut at `side` pixels, with her corner at `corner` on a plain photo of `size`.
fn pasted(side: u32, corner: [u32; 2], size: [u32; 2]) -> Example {
    let [astronaut, _] = examples();
    let small = astronaut.image().resize(side, side, imageops::CatmullRom).into_rgb8();
    let mut canvas = RgbImage::from_pixel(size[0], size[1], Rgb([120, 130, 110]));
    imageops::replace(&mut canvas, &small, corner[0].into(), corner[1].into());
    let scale = side as f32 / 512.0;
    changed(canvas.into(), &astronaut, |point| {
        [0, 1].map(|axis| point[axis] * scale + corner[axis] as f32)
    })
}

/// Photos of the astronaut that differ in size and place.
pub fn portraits(count: u32) -> Vec<Example> {
    (0..count)
        .map(|index| pasted(300 + 11 * index, [90 - 13 * index, 7 * index], [420, 400]))
        .collect()
}

#[test]
fn keypoints_are_found_at_any_angle_and_change_sides_in_a_mirror() {
    let [astronaut, _] = examples();
    let template = learn(std::slice::from_ref(&astronaut));
    let image = astronaut.image();
    let mut mirrored = changed(image.fliph(), &astronaut, |[x, y]| [512.0 - x, y]);
    mirrored.points = TWINS.map(|twin| mirrored.points[twin]).to_vec();
    for (name, target, reach) in [
        ("quarter turn", changed(image.rotate90(), &astronaut, |[x, y]| [512.0 - y, x]), 2.0),
        ("three quarters", changed(image.rotate270(), &astronaut, |[x, y]| [y, 512.0 - x]), 2.0),
        ("half turn", changed(image.rotate180(), &astronaut, |[x, y]| [512.0 - x, 512.0 - y]), 2.0),
        ("mirror", mirrored, 4.0),
    ] {
        let error = median_distance(&find(&template, &target), &target.points);
        assert!(error < reach, "{name}: {error}");
    }
}

#[test]
fn a_small_object_on_a_large_photo_is_labelled_more_finely_than_the_overview_shows_it() {
    let template = learn(&portraits(2));
    // A pixel of the overview is about 3 of the photo's.
    let target = pasted(900, [1900, 700], [3000, 2000]);
    let error = median_distance(&find(&template, &target), &target.points);
    assert!(error < 2.9, "{error}");
}

#[test]
fn moving_a_label_moves_the_result_by_about_as_much() {
    let [astronaut, _] = examples();
    let target = pasted(512, [30, 20], [600, 560]);
    let mut moved = astronaut.clone();
    moved.points[2][0] += 2.0;
    let [before, after] = [astronaut, moved].map(|source| find(&learn(&[source]), &target));
    let step = after[2][0] - before[2][0];
    assert!((1.0..3.0).contains(&step), "{step}");
    assert!(median_distance(&before, &after) < 0.5);
}

#[test]
fn a_keypoint_that_no_source_has_gets_no_confidence() {
    let [astronaut, hopper] = examples();
    let mut points = Vec::from_iter(astronaut.points.iter().copied().map(Some));
    points[6] = None;
    let source = Source::new(photo(&astronaut), &points, None, &Limits::default()).unwrap();
    let template = MATCHER.learn(&category(), &[source], &mut ()).unwrap();
    let found =
        MATCHER.transfer(&template, &Overview::new(&photo(&hopper), None).unwrap()).unwrap();
    assert_eq!(found.keypoints[6].confidence, 0.0);
    assert!(found.keypoints[2].confidence > 0.5);
    assert_eq!(template.labels_of(&photo(&astronaut)), [points]);
    assert!(template.labels_of(&photo(&hopper)).is_empty());
}

#[test]
fn the_report_gives_errors_and_finds_swapped_and_misplaced_labels() {
    let mut sources = portraits(6);
    sources[1].points.swap(2, 6);
    sources[4].points[5][0] += 45.0;
    let template = learn(&sources);
    let report = template.report();
    let slips = report.suspects.iter().map(|slip| (slip.source, slip.keypoint, slip.swapped_with));
    assert_eq!(Vec::from_iter(slips), [(1, 2, Some(6)), (4, 5, None)]);
    assert!((report.suspects[1].distance - 45.0).abs() < 5.0);
    let eye = report.errors[0].unwrap();
    assert!(eye.labels == 6 && 0.0 < eye.median && eye.median < 2.0, "{eye:?}");
}

#[test]
fn adding_and_correcting_a_source_reads_no_other_photo() {
    let folder = tempfile::tempdir().unwrap();
    let path = |index: usize| folder.path().join(format!("{index}.png"));
    let on_disk = |index: usize, example: &Example| {
        write(&path(index), &example.bytes);
        source(example).kept_on_disk(path(index), &Limits::default())
    };
    let right = portraits(5);
    let mut wrong = right[0].clone();
    wrong.points[5][1] += 20.0;
    let mut sources = vec![on_disk(0, &wrong), on_disk(1, &right[1]), on_disk(2, &right[2])];
    let mut learner = Learner::default();
    learner.learn(&MATCHER, &category(), &sources, &mut ()).unwrap();

    (0..3).for_each(|index| std::fs::remove_file(path(index)).unwrap());
    sources[0] = on_disk(0, &right[0]);
    sources.push(on_disk(3, &right[3]));
    let mut learner = Learner::from_bytes(&learner.to_bytes().unwrap());
    let template = learner.learn(&MATCHER, &category(), &sources, &mut ()).unwrap();
    assert_eq!(template.report().sources, 4);
    assert!(distance(find(&template, &right[4])[5], right[4].points[5]) < 2.0);
    assert!(MATCHER.learn(&category(), &sources, &mut ()).is_err(), "this needs the other photos");
}

#[test]
fn learning_refuses_unequal_sources_and_can_be_cancelled() {
    let [astronaut, _] = examples();
    let sources = [source(&astronaut), source(&astronaut.with(&astronaut.points[1..]))];
    let fault = |sources| {
        MATCHER.learn(&category(), sources, &mut ()).err().and_then(|error| error.fault())
    };
    assert_eq!(fault(&sources), Some(Fault::UnequalKeypoints));
    assert_eq!(fault(&[]), Some(Fault::TooFewPhotos));
    let cancelled = MATCHER.learn(&category(), &sources[..1], &mut |_| Err(Error::Cancelled));
    assert!(matches!(cancelled, Err(Error::Cancelled)));
}

/// This file was written by the first release of `edsgm learn`, and is never written again.
fn first_version() -> Vec<u8> {
    std::fs::read(repository("tests/format-1/face.template")).unwrap()
}

#[test]
fn a_template_of_the_first_version_opens_whole() {
    let [astronaut, hopper] = examples();
    let template = Template::from_bytes(&first_version(), &Limits::default()).unwrap();
    assert_eq!(template.category().keypoints, ["right eye", "left eye", "chin"]);
    assert_eq!(template.report().errors[2].unwrap().labels, 2);
    let labels = [0, 1, 5].map(|keypoint| Some(astronaut.points[keypoint]));
    assert_eq!(template.labels_of(&photo(&astronaut)), [labels]);
    let hopper = hopper.with(&[0, 1, 5].map(|keypoint| hopper.points[TRUTH[keypoint]]));
    let smaller = hopper.image().resize_exact(384, 450, imageops::CatmullRom);
    let smaller = changed(smaller, &hopper, |point| point.map(|value| 0.75 * value));
    assert!(median_distance(&find(&template, &smaller), &smaller.points) < 1.0);

    let other = Matcher::load("edsgm-vgg16", &Default::default()).unwrap();
    assert!(template.check_model(&other).unwrap_err().to_string().contains("edsgm-dinov2"));
}

#[test]
fn damaged_templates_are_refused_and_altered_ones_do_no_harm() {
    const VERSION_AT: usize = "edsgm template\n".len();
    const BODY_AT: usize = VERSION_AT + 4 + 32;
    let bytes = first_version();
    let open = |bytes: &[u8]| Template::from_bytes(bytes, &Limits::default());
    let refusal = |bytes: &[u8]| open(bytes).err().unwrap().to_string();
    let with_byte =
        |index: usize, value: u8| [&bytes[..index], &[value], &bytes[index + 1..]].concat();
    assert!(refusal(b"{}").contains("not a template"));
    assert!(refusal(&bytes[..bytes.len() - 1]).contains("damaged"));
    assert!(refusal(&with_byte(5000, !bytes[5000])).contains("damaged"));
    assert!(refusal(&with_byte(VERSION_AT, 2)).contains("upgrade edsgm"));

    // Anyone can compute the checksum. The lengths, the shape and the settings lie at the body's ends.
    let [_, hopper] = examples();
    let target = Overview::new(&photo(&hopper), None).unwrap();
    let rng = &mut rng(1);
    let mut opened = 0;
    for _ in 0..60 {
        let index = match rng.random_bool(0.6) {
            true => rng.random_range(BODY_AT + 350..BODY_AT + 600),
            false => bytes.len() - rng.random_range(1..200),
        };
        let mut altered = with_byte(index, [0, 0x7f, 0xff, rng.random()][rng.random_range(0..4)]);
        let checksum = Sha256::digest(&altered[BODY_AT..]);
        altered[VERSION_AT + 4..BODY_AT].copy_from_slice(&checksum);
        let Ok(template) = open(&altered) else { continue };
        opened += 1;
        match MATCHER.transfer(&template, &target) {
            Ok(found) => assert!(
                found
                    .keypoints
                    .iter()
                    .all(|point| photo(&hopper).bounds().contains(point.position))
            ),
            Err(error) => assert!(matches!(error, Error::Template(_)), "byte {index}: {error}"),
        }
    }
    assert!((1..60).contains(&opened), "{opened}");
}
