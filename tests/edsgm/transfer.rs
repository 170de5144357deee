//! Label transfer, through the library, the server and the command line.

use edsgm::annotations::Category;
use edsgm::matching::{Matcher, TransferredPoint};
use edsgm::scene::{Limits, Overview, Photo, Point, Rect, distance};
use image::{DynamicImage, ImageFormat, Rgb, RgbImage, imageops};
use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use crate::fixtures::{Example, MATCHER, TRUTH, encode, examples, random_points, write};
use crate::harness::{Run, Server, edsgm, repository, send, trainer};

fn transfer(matcher: &Matcher, source: &Example, target: &[u8]) -> Vec<TransferredPoint> {
    let target = Overview::new(&Photo::open(target, &Limits::default()).unwrap(), None).unwrap();
    let sources = [crate::labelling::source(source)];
    let template = matcher.learn(&Category::unnamed(source.points.len()), &sources, &mut ());
    matcher.transfer(&template.unwrap(), &target).unwrap().keypoints
}

/// How many lie within a share of the truths' extent.
fn near(found: &[TransferredPoint], truths: &[Point], share: f32) -> usize {
    let reach = share * Rect::extent(truths).longest_side();
    found
        .iter()
        .zip(truths)
        .filter(|(found, truth)| distance(found.position, **truth) <= reach)
        .count()
}

fn confidence(found: &[TransferredPoint]) -> f32 {
    found.iter().map(|point| point.confidence).sum::<f32>() / found.len() as f32
}

fn blank() -> Vec<u8> {
    encode(
        &RgbImage::from_fn(300, 200, |x, y| Rgb([x as u8, y as u8, 90])).into(),
        ImageFormat::Png,
    )
}

#[test]
fn parts_are_found_on_another_person_even_where_the_person_is_small() {
    let [astronaut, hopper] = examples();
    let truths = TRUTH.map(|index| hopper.points[index]);
    assert!(near(&transfer(&MATCHER, &astronaut, &hopper.bytes), &truths, 0.1) >= 9);

    let mut wide = RgbImage::from_pixel(2000, 1500, Rgb([120, 130, 110]));
    imageops::replace(&mut wide, &hopper.image().into_rgb8(), 1300, 200);
    let found = transfer(&MATCHER, &astronaut, &encode(&wide.into(), ImageFormat::Jpeg));
    assert!(near(&found, &truths.map(|[x, y]| [x + 1300.0, y + 200.0]), 0.1) >= 9);
}

#[test]
fn any_number_of_points_is_found_on_a_smaller_copy_below_the_patch_size() {
    let [astronaut, _] = examples();
    let copy = encode(&astronaut.image().resize(256, 256, imageops::CatmullRom), ImageFormat::Png);
    for points in
        [vec![[203.0, 101.0]], vec![[203.0, 101.0]; 3], random_points(1, 2), random_points(2, 2048)]
    {
        let found = transfer(&MATCHER, &astronaut.with(&points), &copy);
        // A patch is 16 pixels here. Points all over the photo give both sides the very same crop.
        let reach = if points.len() > 100 { 2.5 } else { 5.0 };
        let close = found
            .iter()
            .zip(&points)
            .filter(|(found, [x, y])| distance(found.position, [x / 2.0, y / 2.0]) < reach);
        assert!(
            close.count() * 10 >= points.len() * 9,
            "{} points: {:?}",
            points.len(),
            &found[..1]
        );
    }
}

#[test]
fn absent_and_hidden_points_get_a_low_confidence() {
    let [astronaut, hopper] = examples();
    assert!(confidence(&transfer(&MATCHER, &astronaut, &hopper.bytes)) > 0.6);
    assert!(confidence(&transfer(&MATCHER, &astronaut, &blank())) < 0.15);

    let (mut covered, line) = (astronaut.image().into_rgb8(), 130);
    imageops::replace(&mut covered, &RgbImage::from_pixel(512, 512, Rgb([60, 90, 60])), 0, line);
    let found =
        transfer(&MATCHER, &astronaut, &encode(&DynamicImage::from(covered), ImageFormat::Png));
    let within = |range: std::ops::Range<f32>| {
        confidence(&Vec::from_iter(
            found
                .iter()
                .zip(&astronaut.points)
                .filter(|(_, [_, y])| range.contains(&(y - line as f32)))
                .map(|(found, _)| *found),
        ))
    };
    // A point hidden by less than PCK's tolerance is right when it is put at the cover's edge.
    let tolerance = 0.1 * Rect::extent(&astronaut.points).longest_side();
    assert!(within(-500.0..-10.0) > 0.6 && within(tolerance..500.0) < 0.3, "{found:?}");
}

#[test]
fn a_scene_serves_as_a_source() {
    let [astronaut, hopper] = examples();
    let template = MATCHER.template(&astronaut.scene(MATCHER.info().image_size)).unwrap();
    let target = Overview::new(&Photo::open(&hopper.bytes, &Limits::default()).unwrap(), None);
    let found = MATCHER.transfer(&template, &target.unwrap()).unwrap().keypoints;
    assert!(near(&found, &TRUTH.map(|index| hopper.points[index]), 0.1) >= 9);
}

#[test]
fn a_model_with_no_locator_transfers_too() {
    let ([astronaut, _], old) =
        (examples(), Matcher::load(repository("tests/format-1"), &Default::default()).unwrap());
    assert!(near(&transfer(&old, &astronaut, &astronaut.bytes), &astronaut.points, 0.1) >= 10);
}

#[test]
fn json_and_forms_give_what_the_library_does() {
    let (server, [astronaut, hopper]) = (Server::start(&[]), examples());
    let expected = transfer(&MATCHER, &astronaut, &hopper.bytes);
    let form = Form::new()
        .part("source_image", Part::bytes(astronaut.bytes.clone()))
        .text("source_keypoints", json!(astronaut.points).to_string())
        .part("target_image", Part::bytes(hopper.bytes.clone()));
    let body = json!({"source": astronaut.json(), "target": {"image": hopper.json()["image"]}});
    for request in
        [server.post_to("/transfer").multipart(form), server.post_to("/transfer").json(&body)]
    {
        assert_eq!(
            serde_json::from_value::<Vec<TransferredPoint>>(send(request).1["keypoints"].take())
                .unwrap(),
            expected
        );
    }
    let (status, answer) =
        send(server.post_to("/transfer").json(&crate::fixtures::example_request()));
    assert_eq!((status, &answer["error"]["field"]), (422, &json!("target.keypoints")));
}

#[test]
fn a_folder_is_labelled_past_a_bad_file_and_the_trainer_reads_the_result() {
    let (folder, [astronaut, hopper]) = (tempfile::tempdir().unwrap(), examples());
    let path = |name: &str| folder.path().join(name);
    let rows = astronaut
        .points
        .iter()
        .enumerate()
        .map(|(index, [x, y])| format!("part {index};{x};{y}\n"));
    write(&path("source.csv"), String::from_iter(rows));
    for (name, bytes) in [
        ("source.jpg", &astronaut.bytes[..]),
        ("more/Hopper.JPG", &hopper.bytes),
        ("blank.png", &blank()),
        ("cut.jpg", &hopper.bytes[..900]),
        ("._source.jpg", b""),
        ("notes.txt", b""),
    ] {
        write(&path("photos").join(name), bytes);
    }
    let run = |out: &str| {
        let mut command = edsgm("transfer");
        command.current_dir(&folder).args([
            "photos/source.jpg",
            "photos",
            "--source-keypoints",
            "source.csv",
            "--out",
            out,
        ]);
        command
    };
    run("./source.csv").fails_with("would be overwritten");
    let output = run("out/labels.json").flag("--draw", "photos/drawn").output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success()
            && log.contains("cut.jpg (image): the image is damaged")
            && log.contains("Labelled 3 of 4"),
        "{log}"
    );

    let labels: Value =
        serde_json::from_slice(&std::fs::read(path("out/labels.json")).unwrap()).unwrap();
    assert_eq!(
        labels["review"],
        json!(["../photos/blank.png", "../photos/more/Hopper.JPG", "../photos/source.jpg"])
    );
    assert_eq!(
        (&labels["categories"][0]["keypoints"][10], &labels["annotations"][0]["num_keypoints"]),
        (&json!("part 10"), &json!(0))
    );
    assert!(path("photos/drawn/2-Hopper.jpg").exists());
    run("out/labels.json").fails_with("--force");
    run("new/").fails_with("is a folder");
    run("out/labels.json").arg("--force").succeeds();
    let again: Value =
        serde_json::from_slice(&std::fs::read(path("out/labels.json")).unwrap()).unwrap();
    assert_eq!(again["images"], labels["images"], "drawings are not photos");
    for (command, flag, own) in
        [("eval", "--report", "out/labels.json"), ("inspect", "--sheet", "photos/source.jpg")]
    {
        trainer(command)
            .flag("--data", path("out/labels.json"))
            .flag(flag, path(own))
            .fails_with("would be overwritten");
    }
    let summary = trainer("inspect").flag("--data", path("out/labels.json")).succeeds();
    assert!(summary.contains("object") && !summary.contains("Hopper"), "{summary}");
    write(&path("fit.toml"), "start_from = 'edsgm-dinov2'\nviews.count = 2\ntraining.steps = 2");
    crate::training::fit(&path("fit.toml"), &path("out/labels.json"), &path("run")).succeeds();
}
