//! The real server, over HTTP.

use std::io::Read;

use image::{DynamicImage, ImageFormat};
use reqwest::blocking::multipart::{Form, Part};
use reqwest::blocking::{Body, RequestBuilder};
use serde_json::{Value, json};

use crate::fixtures::{TRUTH, base64, encode, example_request, examples, random_points, targets};
use crate::harness::{Server, send};

fn example_form() -> Form {
    ["source", "target"].into_iter().zip(examples()).fold(Form::new(), |form, (side, example)| {
        form.part(format!("{side}_image"), Part::bytes(example.bytes).file_name("photo.jpg"))
            .text(format!("{side}_keypoints"), json!(example.points).to_string())
    })
}

fn assert_refused(request: RequestBuilder, status: u16, code: &str, field: Option<&str>) {
    let (found, body) = send(request);
    let error = &body["error"];
    assert_eq!(
        (found, error["code"].as_str(), error["field"].as_str()),
        (status, Some(code), field),
        "{body}"
    );
    assert!((10..500).contains(&error["message"].as_str().unwrap().len()), "{body}");
}

#[test]
fn json_data_urls_and_forms_give_the_same_answer() {
    let server = Server::start(&[]);
    let response = server.post().json(&example_request()).send().unwrap();
    assert!(response.headers()["server-timing"].to_str().unwrap().contains("backbone;dur="));
    let answer: Value = response.json().unwrap();
    assert_eq!(
        (targets(&answer), &answer["model"], answer.get("matrix")),
        (TRUTH.to_vec(), &json!("edsgm-dinov2"), None)
    );

    let mut wrapped = example_request();
    let lines: Vec<_> = wrapped["source"]["image"]
        .as_str()
        .unwrap()
        .as_bytes()
        .chunks(76)
        .map(String::from_utf8_lossy)
        .collect();
    wrapped["source"]["image"] = json!(format!("data:image/jpeg;base64,{}\n", lines.join("\r\n")));
    assert_eq!(send(server.post().json(&wrapped)), (200, answer.clone()));
    assert_eq!(
        send(server.post().multipart(example_form().text("source_bbox", ""))),
        (200, answer.clone())
    );

    let mut full = example_request();
    (full["allow_unmatched"], full["return_matrix"], full["target"]["bbox"]) =
        (json!(true), json!(true), json!([0, 0, 512, 600]));
    let (_, other) = send(server.post().json(&full));
    assert_eq!(other["matrix"].as_array().unwrap().len(), TRUTH.len());
    assert_ne!(other["matches"], answer["matches"]);
    let form = example_form()
        .text("allow_unmatched", "True")
        .text("return_matrix", "1")
        .text("target_bbox", "[0, 0, 512, 600]");
    assert_eq!(send(server.post().multipart(form)), (200, other));

    let (_, info) = send(server.get("/info"));
    assert_eq!(
        (&info["device"], &info["precision"], &info["limits"]["max_keypoints"]),
        (&json!("cpu"), &json!("int8"), &json!(2048))
    );
    assert_eq!(server.metric(r#"edsgm_requests_total{endpoint="/match",status="200"}"#), 5.0);
    assert_eq!(server.metric("edsgm_batch_size_count"), 5.0);
}

#[test]
fn bad_input_gets_the_contracts_errors() {
    let server = Server::start(&["--max-body-mib", "1", "--max-megapixels", "1"]);
    let jpeg = &examples()[1].bytes;
    let cases = [
        ("image", json!("https://example.com/a.jpg"), 400, "malformed_body", "image"),
        ("image", json!(base64(b"plain text")), 415, "unsupported_image_format", "image"),
        (
            "image",
            json!(base64(b"\0\0\0\x18ftypheic\0\0\0\0")),
            415,
            "unsupported_image_format",
            "image",
        ),
        ("image", json!(base64(&jpeg[..jpeg.len() / 2])), 422, "damaged_image", "image"),
        (
            "image",
            json!(base64(&encode(&DynamicImage::new_luma8(1001, 1000), ImageFormat::Png))),
            413,
            "image_too_large",
            "image",
        ),
        ("keypoints", json!(random_points(0, 2049)), 413, "too_many_keypoints", "keypoints"),
        ("keypoints", json!([]), 422, "no_keypoints", "keypoints"),
        ("keypoints", json!([[5, 5], [539, 5]]), 422, "keypoint_outside_image", "keypoints[1]"),
        ("keypoints", json!([[5, 1e30]]), 422, "keypoint_outside_image", "keypoints[0]"),
        ("keypoints", json!([[0.2, 0.3], [1, 0.5]]), 422, "normalised_keypoints", "keypoints"),
        ("keypoints", json!([[5, 5], [5, 5, 2]]), 422, "invalid_field", "keypoints[1]"),
        ("keypoints", json!("x".repeat(9000)), 422, "invalid_field", "keypoints"),
        ("bbox", json!([300, 10, 20, 240]), 422, "invalid_bbox", "bbox"),
        ("bbox", json!([600, 10, 700, 240]), 422, "invalid_bbox", "bbox"),
        ("bbox", json!([0, 0, 1, 1]), 422, "invalid_bbox", "bbox"),
        ("box", json!([0, 0, 9, 9]), 422, "unknown_field", "box"),
    ];
    for (key, value, status, code, field) in cases {
        let mut request = example_request();
        request["target"][key] = value;
        assert_refused(
            server.post().json(&request),
            status,
            code,
            Some(&format!("target.{field}")),
        );
    }
    let raw = |kind: &str, body: Body| server.post().header("content-type", kind).body(body);
    assert_refused(
        server.post().json(&json!({"source": {"image": ""}})),
        422,
        "missing_field",
        Some("source.keypoints"),
    );
    assert_refused(raw("application/json", "{\"source\":".into()), 400, "malformed_body", None);
    assert_refused(
        raw("multipart/form-data; boundary=x", "--x\r\n".into()),
        400,
        "malformed_body",
        None,
    );
    assert_refused(raw("text/plain", "{}".into()), 415, "unsupported_content_type", None);
    assert_refused(
        raw("application/json", vec![b' '; 9 << 20].into()),
        413,
        "body_too_large",
        None,
    );
    assert_refused(
        raw("application/json", Body::new(std::io::repeat(b' ').take(2 << 20))),
        413,
        "body_too_large",
        None,
    );
    assert_refused(
        server.post().multipart(example_form().text("colour", "red")),
        422,
        "unknown_field",
        Some("colour"),
    );
    assert_refused(
        server.post().multipart(example_form().text("source_bbox", "[1, 2]")),
        422,
        "invalid_field",
        Some("source.bbox"),
    );
    assert_refused(
        server.post().multipart(Form::new().text("return_matrix", "1")),
        422,
        "missing_field",
        Some("source.image"),
    );
    assert_refused(
        server.post_to("/match?allow_unmatched=1").json(&example_request()),
        422,
        "unknown_field",
        Some("allow_unmatched"),
    );
    assert_refused(server.get("/match"), 405, "method_not_allowed", None);
    assert_refused(server.get("/nowhere"), 404, "not_found", None);
    assert_eq!(server.metric(r#"edsgm_requests_total{endpoint="other",status="404"}"#), 1.0);
    assert_eq!(targets(&send(server.post().json(&example_request())).1), TRUTH);
}

#[test]
fn concurrent_requests_are_batched_and_each_gets_its_own_answer() {
    let server = Server::start(&["--max-batch", "8"]);
    std::thread::scope(|scope| {
        for shift in 0..TRUTH.len() {
            let server = &server;
            let mut request = example_request();
            let mut truth = TRUTH;
            scope.spawn(move || {
                request["source"]["keypoints"].as_array_mut().unwrap().rotate_left(shift);
                truth.rotate_left(shift);
                (0..3).for_each(|_| {
                    assert_eq!(targets(&send(server.post().json(&request)).1), truth)
                });
            });
        }
    });
    assert_eq!(server.metric("edsgm_batch_size_sum"), 33.0);
    assert!(server.metric("edsgm_batch_size_count") < 33.0);
}

#[test]
fn an_api_key_guards_all_but_the_probes() {
    let server = Server::start(&["--api-key", "sesame"]);
    assert_refused(server.post().json(&example_request()), 401, "unauthorized", None);
    assert_refused(server.get("/info").bearer_auth("sesam"), 401, "unauthorized", None);
    assert_eq!(send(server.post().bearer_auth("sesame").json(&example_request())).0, 200);
}
