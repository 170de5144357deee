//! What must hold for any pair, with the built-in models.

use std::sync::LazyLock;

use edsgm::Error;
use edsgm::matching::{FeaturePair, Matcher, Matching};
use edsgm::scene::Point;
use edsgm::store::{DEFAULT_MODEL, Precision, Runtime};
use rand::seq::SliceRandom;

use crate::fixtures::{Example, MATCHER, TRUTH, examples, pair, random_points, rng};

static PAPER: LazyLock<Matcher> =
    LazyLock::new(|| Matcher::load("edsgm-vgg16", &Runtime::default()).unwrap());

fn run(matcher: &Matcher, sides: [&Example; 2], allow_unmatched: bool) -> Matching {
    matcher.match_pair(&pair(matcher, sides, allow_unmatched)).unwrap()
}

fn links(matching: &Matching) -> Vec<(usize, usize)> {
    matching.matches.iter().map(|found| (found.source, found.target)).collect()
}

fn grid() -> Vec<Point> {
    (0..20).map(|i| [150.0 + 40.0 * (i % 5) as f32, 100.0 + 40.0 * (i / 5) as f32]).collect()
}

#[test]
fn the_example_is_matched_in_both_precisions() {
    let reference =
        Matcher::load(DEFAULT_MODEL, &Runtime { precision: Precision::F32, ..Runtime::default() })
            .unwrap();
    assert_eq!((MATCHER.info().precision, reference.info().precision), ("int8", "f32"));
    for matcher in [&*MATCHER, &reference] {
        assert_eq!(
            links(&run(matcher, examples().each_ref(), false)),
            Vec::from_iter(TRUTH.into_iter().enumerate())
        );
    }
}

#[test]
fn keypoint_order_and_photo_order_change_nothing() {
    let [astronaut, hopper] = examples();
    for (matcher, allow_unmatched) in [(&*MATCHER, false), (&*MATCHER, true), (&*PAPER, false)] {
        for (source, target) in [
            (astronaut.with(&grid()), hopper.with(&grid())),
            (astronaut.with(&random_points(1, 40)), hopper.clone()),
        ] {
            let first = run(matcher, [&source, &target], allow_unmatched);
            let mut order = Vec::from_iter(0..source.points.len());
            order.shuffle(&mut rng(2));
            let shuffled =
                source.with(&Vec::from_iter(order.iter().map(|&index| source.points[index])));
            let second = run(matcher, [&target, &shuffled], allow_unmatched);
            let mut undone =
                Vec::from_iter(second.matches.iter().map(|found| edsgm::matching::Match {
                    source: order[found.target],
                    target: found.source,
                    ..*found
                }));
            undone.sort_by_key(|found| found.source);
            assert_eq!(undone, first.matches);
        }
    }
}

#[test]
fn batch_mates_change_nothing() {
    let [astronaut, hopper] = examples();
    let sizes = [(1, 1), (11, 3), (2, 14), (9, 9), (30, 45), (40, 25), (12, 12), (5, 4)];
    for (matcher, sizes) in [(&*MATCHER, &sizes[..]), (&*PAPER, &sizes[..4])] {
        let sides = sizes.iter().map(|&(n1, n2)| {
            [astronaut.with(&random_points(3, n1)), hopper.with(&random_points(4, n2))]
        });
        let pairs: Vec<_> = sides
            .enumerate()
            .map(|(index, sides)| pair(matcher, sides.each_ref(), index >= 6))
            .collect();
        for (together, pair) in
            matcher.match_batch(&Vec::from_iter(&pairs)).unwrap().0.into_iter().zip(&pairs)
        {
            let alone = matcher.match_pair(pair).unwrap();
            assert_eq!(links(&together), links(&alone));
            let cells = |matching: Matching| matching.matrix.unwrap().concat();
            assert!(cells(together).iter().zip(cells(alone)).all(|(a, b)| (a - b).abs() < 2e-3));
        }
    }
}

#[test]
fn degenerate_point_sets_get_a_whole_answer() {
    let [astronaut, hopper] = examples();
    let line = Vec::from_iter((0..6).map(|i| [100.0 + 30.0 * i as f32, 90.0 + 10.0 * i as f32]));
    let sets = [
        vec![[200.0, 100.0]],
        vec![[200.0, 100.0]; 4],
        line,
        vec![[-20.0, -20.0], [530.0, 530.0]],
        [grid(), grid()].concat(),
    ];
    for (matcher, allow_unmatched) in [(&*MATCHER, false), (&*MATCHER, true), (&*PAPER, false)] {
        for (first, second) in
            [(0, 0), (0, 2), (1, 1), (2, 2), (4, 3), (1, 4)].map(|(a, b)| (&sets[a], &sets[b]))
        {
            let matching =
                run(matcher, [&astronaut.with(first), &hopper.with(second)], allow_unmatched);
            assert!(allow_unmatched || matching.matches.len() == first.len().min(second.len()));
            let (sources, targets): (Vec<_>, Vec<_>) = links(&matching).into_iter().unzip();
            for (mut indices, count) in [
                ([sources, matching.unmatched_source].concat(), first.len()),
                ([targets, matching.unmatched_target].concat(), second.len()),
            ] {
                indices.sort_unstable();
                assert_eq!(indices, Vec::from_iter(0..count));
            }
            let matrix = matching.matrix.unwrap();
            assert!(matrix.concat().iter().all(|cell| (0.0..=1.0).contains(cell)));
            assert!(matching.matches.iter().all(|found| (0.0..=1.0).contains(&found.entropy)
                && found.confidence == matrix[found.source][found.target]));
        }
    }
}

#[test]
fn stray_points_are_left_out_on_both_sides() {
    let [mut astronaut, mut hopper] = examples();
    astronaut.points.push([420.0, 440.0]);
    hopper.points.push([470.0, 60.0]);
    let matching = run(&MATCHER, [&astronaut, &hopper], true);
    assert!(matching.unmatched_source.contains(&11) && matching.unmatched_target.contains(&11));
    assert!(
        matching.matches.len() >= 7
            && matching.matches.iter().all(|found| TRUTH[found.source] == found.target)
    );
}

#[test]
fn the_most_keypoints_are_matched_across_a_turn() {
    let [astronaut, _] = examples();
    let source = astronaut.with(&random_points(5, 2048));
    let (sin, cos) = 0.3f32.sin_cos();
    let turn = |[x, y]: Point, sin: f32, scale: f32| {
        [
            256.0 + scale * (cos * (x - 256.0) - sin * (y - 256.0)),
            256.0 + scale * (sin * (x - 256.0) + cos * (y - 256.0)),
        ]
    };
    let image = astronaut.image().into_rgb8();
    let turned = image::RgbImage::from_fn(512, 512, |x, y| {
        let [u, v] = turn([x as f32 + 0.5, y as f32 + 0.5], -sin, 1.25);
        image::imageops::sample_bilinear(&image, u / 512.0, v / 512.0).unwrap_or(image::Rgb([0; 3]))
    });
    let target = Example {
        bytes: crate::fixtures::encode(&turned.into(), image::ImageFormat::Png),
        points: source.points.iter().map(|&point| turn(point, sin, 0.8)).collect(),
    };
    let right = links(&run(&MATCHER, [&source, &target], false))
        .iter()
        .filter(|(source, target)| source == target)
        .count();
    assert!(right > 1945, "{right} of 2048");
}

#[test]
fn kept_features_give_the_same_matches_and_tracks_but_only_with_their_own_matcher() {
    let pair = pair(&MATCHER, examples().each_ref(), true);
    let source = MATCHER.describe(&pair.source).unwrap();
    let target = MATCHER.describe(&pair.target).unwrap();
    let described = [FeaturePair { source: &source, target: &target, options: pair.options }];
    assert_eq!(
        MATCHER.match_features(&described, &mut ()).unwrap(),
        [MATCHER.match_pair(&pair).unwrap()]
    );
    assert_eq!(
        MATCHER.track_features(&[&source, &target], &mut ()).unwrap(),
        MATCHER.match_set(&[pair.source, pair.target]).unwrap()
    );
    assert!(matches!(PAPER.match_features(&described, &mut ()), Err(Error::Model(_))));
    assert!(matches!(PAPER.track_features(&[&source, &target], &mut ()), Err(Error::Model(_))));
}

#[test]
fn a_large_pair_and_a_set_report_rising_progress_and_stop_when_cancelled() {
    let describe = |count| {
        let example = examples()[0].with(&random_points(6, count));
        MATCHER.describe(&example.scene(MATCHER.info().image_size)).unwrap()
    };
    let large = describe(600);
    let small = describe(20);
    let pair = [FeaturePair { source: &large, target: &small, options: Default::default() }];
    let run = |as_set: bool, monitor: &mut dyn edsgm::Monitor| match as_set {
        true => MATCHER.track_features(&[&small; 13], monitor).map(drop),
        false => MATCHER.match_features(&pair, monitor).map(drop),
    };
    for as_set in [false, true] {
        let mut shares = Vec::new();
        let mut record = |done| {
            shares.push(done);
            Ok(())
        };
        run(as_set, &mut record).unwrap();
        assert!(shares.len() > 9 && shares.is_sorted(), "{shares:?}");
        assert!(shares[0] >= 0.0 && (0.9..=1.0).contains(&shares[shares.len() - 1]), "{shares:?}");

        for last_call in [1, shares.len() / 2, shares.len()] {
            let mut calls = 0;
            let mut cancel = |_| {
                calls += 1;
                if calls < last_call { Ok(()) } else { Err(Error::Cancelled) }
            };
            assert!(matches!(run(as_set, &mut cancel), Err(Error::Cancelled)));
            assert_eq!(calls, last_call);
        }
    }
}
