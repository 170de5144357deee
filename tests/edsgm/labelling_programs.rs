//! Learning and labelling through the command line, the trainer, HTTP and gRPC.

use std::path::Path;

use edsgm::matching::Transfer;
use edsgm::scene::distance;
use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use crate::fixtures::{Example, base64, toy_coco, write};
use crate::grpc::{connect, side};
use crate::harness::{Run, Server, edsgm, repository, send, trainer};
use crate::labelling::{NAMES, portraits};
use crate::proto::matcher_client::MatcherClient;
use crate::proto::{LearnRequest, TransferRequest};

/// Writes four photos, and a table that labels the first three and one that is missing. The first
/// photo's nose is not labelled.
fn project(folder: &Path) -> Vec<Example> {
    let photos = portraits(4);
    let mut table = "image,name,x,y\n".to_owned();
    for (index, photo) in photos.iter().enumerate() {
        write(&folder.join(format!("photos/{index}.png")), &photo.bytes);
        let file = if index == 3 { "missing".to_owned() } else { index.to_string() };
        for (name, [x, y]) in NAMES.iter().zip(&photo.points) {
            table += &match (index, *name) {
                (0, "nose") => format!("photos/{file}.png,{name},,\n"),
                _ => format!("photos/{file}.png,{name},{x},{y}\n"),
            };
        }
    }
    write(&folder.join("labels.csv"), table);
    photos
}

fn triples(coco: &Value, annotation: usize) -> Vec<[f32; 3]> {
    let values: Vec<f32> =
        serde_json::from_value(coco["annotations"][annotation]["keypoints"].clone()).unwrap();
    values.as_chunks().0.to_vec()
}

#[test]
fn labels_and_their_template_label_a_folder_alike_and_keep_what_a_person_labelled() {
    let folder = tempfile::tempdir().unwrap();
    let photos = project(folder.path());
    let run = |subcommand: &str, arguments: &str| {
        let mut command = edsgm(subcommand);
        command.current_dir(&folder).args(arguments.split(' '));
        command
    };
    let report = run("learn", "labels.csv --out person.template --json --cache work").json();
    assert_eq!((&report["sources"], &report["skipped"]), (&json!(3), &json!(1)));
    assert_eq!(
        (&report["keypoints"][2]["name"], &report["keypoints"][2]["error"]["labels"]),
        (&json!("nose"), &json!(2))
    );
    assert!(
        run("learn", "labels.csv --out person.template --cache work")
            .succeeds()
            .contains("left eye")
    );
    run("learn", "labels.csv --out labels.csv").fails_with("is not a template");
    run("learn", "labels.csv --out person.template --cache labels.csv")
        .fails_with("would be overwritten");
    run("learn", "labels.csv --out person.template --category cat")
        .fails_with("labelled categories");
    run("label", "photos --from labels.csv --out labels.csv --force")
        .fails_with("would be overwritten");
    run("label", "photos --from person.template --model edsgm-vgg16")
        .fails_with("learn the template again");

    let results = ["labels.csv", "person.template"]
        .map(|from| run("label", &format!("photos --from {from}")).json());
    for coco in &results {
        assert_eq!(coco["categories"][0]["keypoints"], json!(NAMES));
        assert_eq!(triples(coco, 0)[2][2], 0.0, "an absent point stays absent");
        let kept = triples(coco, 1).into_iter().zip(&photos[1].points);
        assert!(
            kept.into_iter()
                .all(|([x, y, shown], label)| distance([x, y], *label) < 0.01 && shown == 2.0)
        );
        let found = triples(coco, 3).into_iter().zip(&photos[3].points);
        assert!(
            found
                .into_iter()
                .all(|([x, y, shown], truth)| distance([x, y], *truth) < 4.0 && shown == 2.0)
        );
    }
    assert_eq!(triples(&results[0], 3), triples(&results[1], 3));
}

#[test]
fn the_trainer_scores_labelling_and_fits_its_confidence() {
    let folder = tempfile::tempdir().unwrap();
    toy_coco(folder.path(), "train", 0..6);
    toy_coco(folder.path(), "test", 6..9);
    let scores = |photos: &str| {
        let mut command = trainer("eval");
        command
            .flag("--data", folder.path())
            .args(["--task", "label", "--json", "--draws", "1", "--photos", photos]);
        command
    };
    let result = scores("4").json();
    assert_eq!(result["categories"][0]["photos"], 3);
    assert!(
        result["mean"].as_f64() > Some(60.0)
            && result["mean"].as_f64() >= result["pck02_mean"].as_f64(),
        "{result}"
    );
    scores("7").fails_with("lower --photos");

    let model = folder.path().join("model");
    for file in ["config.json", "model.safetensors"] {
        write(
            &model.join(file),
            std::fs::read(repository("models/edsgm-dinov2").join(file)).unwrap(),
        );
    }
    let weights = || {
        serde_json::from_slice::<Value>(&std::fs::read(model.join("config.json")).unwrap()).unwrap()
            ["label_confidence"]
            .take()
    };
    let before = weights();
    trainer("calibrate")
        .flag("--model", &model)
        .flag("--data", folder.path())
        .flag("--templates", "2")
        .succeeds();
    assert!(weights().is_array() && weights() != before);
}

#[test]
fn every_way_to_send_sources_or_a_template_gives_the_same_keypoints() {
    let photos = portraits(3);
    let mut sources = json!([photos[0].json(), photos[1].json()]);
    sources[0]["keypoints"][2] = Value::Null;
    let learning = json!({"sources": sources, "names": NAMES});
    let template = Server::start(&[]).post_to("/learn").json(&learning).send().unwrap();
    assert_eq!(template.headers()["content-type"], "application/octet-stream");
    let template = template.bytes().unwrap().to_vec();

    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), &template);
    let server = Server::start(&["--template", &format!("person={}", file.path().display())]);
    let target = json!({"image": base64(&photos[2].bytes)});
    let transfer = |mut body: Value| {
        body["target"] = target.clone();
        send(server.post_to("/transfer").json(&body))
    };
    let (_, expected) = transfer(learning);
    let found: Transfer = serde_json::from_value(expected.clone()).unwrap();
    assert!(
        found
            .keypoints
            .iter()
            .zip(&photos[2].points)
            .all(|(found, truth)| distance(found.position, *truth) < 4.0)
    );
    assert_eq!(transfer(json!({"template": base64(&template)})).1, expected);
    assert_eq!(transfer(json!({"template_name": "person"})).1, expected);

    let form = || Form::new().part("target_image", Part::bytes(photos[2].bytes.clone()));
    let with_sources =
        (0..2).fold(form().text("names", json!(NAMES).to_string()), |form, index| {
            form.part("sources_image", Part::bytes(photos[index].bytes.clone()))
                .text("sources_keypoints", sources[index]["keypoints"].to_string())
        });
    for form in [
        with_sources,
        form().part("template", Part::bytes(template.clone())),
        form().text("template_name", "person"),
    ] {
        assert_eq!(send(server.post_to("/transfer").multipart(form)).1, expected);
    }

    let (runtime, channel) = connect(&server);
    let mut client = MatcherClient::new(channel);
    let mut sides = vec![side(&photos[0]), side(&photos[1])];
    sides[0].keypoints[2] = crate::proto::Point { x: f32::NAN, y: f32::NAN };
    let request = LearnRequest { sources: sides, names: NAMES.map(String::from).to_vec() };
    let learned = runtime.block_on(client.learn(request)).unwrap().into_inner().template;
    assert!(learned[..] == template[..]);
    let request = TransferRequest {
        template: learned,
        target: Some(side(&photos[2].with(&[]))),
        ..Default::default()
    };
    let over_grpc = runtime.block_on(client.transfer(request)).unwrap().into_inner().keypoints;
    assert_eq!(over_grpc[5].confidence, found.keypoints[5].confidence);

    let mut shorter = sources.clone();
    shorter[1]["keypoints"].as_array_mut().unwrap().pop();
    let mut outside = sources.clone();
    outside[0]["keypoints"][4] = json!([9000, 1]);
    let mut cut_off = sources.clone();
    cut_off[1]["image"] = json!(base64(&photos[1].bytes[..2000]));
    for (body, status, field) in [
        (json!({}), 422, "source"),
        (json!({"sources": []}), 422, "sources"),
        (json!({"sources": shorter}), 422, "sources[1].keypoints"),
        (json!({"sources": outside}), 422, "sources[0].keypoints[4]"),
        (json!({"sources": cut_off}), 422, "sources[1].image"),
        (json!({"sources": vec![json!({}); 101]}), 413, "sources"),
        (json!({"sources": sources, "names": ["nose"]}), 422, "names"),
        (json!({"sources": sources, "template_name": "person"}), 422, "template_name"),
        (json!({"template_name": "../person"}), 422, "template_name"),
        (json!({"template": base64(&template[..9000])}), 422, "template"),
    ] {
        let (found, answer) = transfer(body);
        assert_eq!((found, &answer["error"]["field"]), (status, &json!(field)), "{answer}");
    }
}
