//! No one client can stop the real server, or take it past its memory.

use std::io::Write;
use std::net::TcpStream;

use image::{DynamicImage, ImageFormat};
use prost::Message;
use serde_json::{Value, json};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic_prost::ProstCodec;

use crate::fixtures::{Example, TRUTH, encode, example_request, examples, random_points, targets};
use crate::grpc::{connect, refusal};
use crate::harness::{Server, send, signal, wait_until};
use crate::operation::{PATIENT, open_request, stalled, status_of};
use crate::proto::{MatchRequest, MatchResponse};

const MOST_BODY_BYTES: usize = 64 << 20;

fn assert_serves(server: &Server) {
    let (status, answer) = send(server.post().json(&example_request()));
    assert_eq!(status, 200, "{answer}");
    assert_eq!(targets(&answer), TRUTH);
}

fn assert_peak_memory_under_500_mb(server: &Server) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kib: u64 = line.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(kib * 1024 < 500_000_000, "the server took {kib} KiB");
}

/// Sends a whole request, and leaves its answer unread.
fn begin(server: &Server, path: &str, body: &Value) -> TcpStream {
    let body = body.to_string();
    let mut stream = open_request(server, path, body.len());
    stream.write_all(body.as_bytes()).unwrap();
    stream
}

/// A legal set that takes minutes.
pub fn begin_long_set(server: &Server) -> TcpStream {
    let photo = |index| examples()[0].with(&random_points(index, if index < 4 { 2040 } else { 1 }));
    let images = Vec::from_iter((0..25).map(|index| photo(index).json()));
    let batches = server.metric("edsgm_batch_size_count");
    let stream = begin(server, "/match/set", &json!({"images": images}));
    wait_until(|| server.metric("edsgm_batch_size_count") > batches);
    stream
}

#[test]
fn uploads_that_send_nothing_take_no_memory_and_no_place() {
    let server = Server::start(PATIENT);
    let lengths = [MOST_BODY_BYTES; 4].into_iter().chain([100; 300]);
    let _uploads = Vec::from_iter(lengths.map(|length| open_request(&server, "/match", length)));

    let (runtime, channel) = connect(&server);
    for _ in 0..128 {
        let mut client = Grpc::new(channel.clone());
        runtime.spawn(async move {
            client.ready().await.unwrap();
            let silence = tonic::Request::new(futures_util::stream::pending());
            let path = PathAndQuery::from_static("/edsgm.v1.Matcher/Match");
            let codec = ProstCodec::<MatchRequest, MatchResponse>::default();
            client.client_streaming(silence, path, codec).await
        });
    }
    wait_until(|| server.metric("edsgm_uploads") == 432.0);
    assert_serves(&server);
    assert_eq!(server.metric("edsgm_uploads"), 432.0);
}

#[test]
fn uploads_that_stall_near_their_end_give_up_their_memory() {
    // Requests may hold 16 MiB in all.
    let server = Server::start(&[PATIENT, &["--memory-mib", "32"]].concat());
    let length = 100 << 10;
    let mut uploads = Vec::new();
    for _ in 0..300 {
        let mut upload = open_request(&server, "/match", length);
        upload.write_all(&vec![b' '; length - 1]).unwrap();
        uploads.push(upload);
    }
    let refused = r#"edsgm_requests_total{endpoint="/match",status="429"}"#;
    wait_until(|| server.metric(refused) + server.metric("edsgm_uploads") == 300.0);
    // An upload counts as stalled only after a quarter of a second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(server.metric(refused) > 100.0);
    assert_serves(&server);
}

#[test]
fn an_upload_that_makes_no_progress_gets_408() {
    let server = Server::start(&["--stall-seconds", "1"]);
    assert_eq!(status_of(open_request(&server, "/match", 100)), "408");
    assert_eq!(server.metric("edsgm_uploads"), 0.0);
}

#[test]
fn requests_pass_a_long_set_which_stops_when_its_client_leaves() {
    let server = Server::start(&[]);
    let set = begin_long_set(&server);
    assert_serves(&server);
    let [source, target] = examples();
    let transfer = json!({"source": source.json(), "target": target.with(&[]).json()});
    assert_eq!(send(server.post_to("/transfer").json(&transfer)).0, 200);
    assert_eq!(server.metric("edsgm_queue_depth"), 1.0);

    // A set that ran on would hold this pair back until its deadline, as it is too large to pass.
    drop(set);
    let large = source.with(&random_points(0, 2048)).json();
    let (status, _) = send(server.post().json(&json!({"source": large, "target": large})));
    assert_eq!(status, 200);
    assert_eq!(server.metric("edsgm_queue_depth"), 0.0);
}

#[test]
fn small_photos_are_decoded_beside_a_set_of_huge_ones() {
    let server = Server::start(PATIENT);
    let bytes = encode(&DynamicImage::new_luma8(8000, 8000), ImageFormat::Png);
    let huge = Example { bytes, points: vec![[100.0, 100.0], [7900.0, 7900.0]] };
    let _set = begin(&server, "/match/set", &json!({"images": vec![huge.json(); 100]}));
    wait_until(|| server.metric("edsgm_queue_depth") == 1.0);
    assert_serves(&server);
    assert_eq!(server.metric("edsgm_batch_size_count"), 1.0);
}

#[test]
fn a_second_signal_exits_at_once() {
    for (second, exit_code) in [("TERM", 143), ("INT", 130)] {
        let mut server = Server::start(PATIENT);
        let _upload = stalled(&server, 100);
        signal(&server.process, "TERM");
        wait_until(|| send(server.get("/readyz")).0 == 503);
        signal(&server.process, second);
        assert_eq!(server.process.wait().unwrap().code(), Some(exit_code));
    }
}

#[test]
fn the_largest_bad_bodies_are_refused_in_little_memory_and_few_words() {
    const JSON: &str = "application/json";
    const FORM: &str = "multipart/form-data; boundary=b";
    let part = |name: &str| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n");
    let empty_part = part("image") + "\r\n\r\n";
    let keypoints_part = part("source_image") + "\r\n\r\n" + &part("source_keypoints") + "\r\n[";
    let typed_part = part("source_image") + "Content-Type: a/b";
    let keypoints = r#"{"source": {"image": "", "keypoints": ["#;
    let one_point = r#"{"source": {"image": "", "keypoints": [["#;
    // The path, the content type, the body's start, what fills it and its end, and the error's code.
    let cases: [(_, _, _, &[u8], _, _); 11] = [
        ("/match", JSON, r#"{"source": ""#, b"\x7f", r#""}"#, "invalid_field"),
        ("/match", JSON, r#"{""#, b"\\n\x7f", r#"": 1}"#, "unknown_field"),
        ("/match", JSON, r#"{"source": ""#, b"\xff", r#""}"#, "malformed_body"),
        ("/match", JSON, "", b"[", "", "malformed_body"),
        ("/match", JSON, keypoints, b"[1,1],", "[1,1]]}}", "too_many_keypoints"),
        ("/match", JSON, one_point, b"1,", "1]]}}", "invalid_field"),
        ("/match/set", JSON, r#"{"images": ["#, br#"["",[],null],"#, "{}]}", "too_many_images"),
        ("/match/set", FORM, "", empty_part.as_bytes(), "--b--", "too_many_images"),
        ("/match", FORM, &keypoints_part, b"[1,1],", "[1,1]]\r\n--b--", "too_many_keypoints"),
        ("/match", FORM, &typed_part, b";a=b", "\r\n\r\n\r\n--b--", "malformed_body"),
        ("/match", FORM, "", b"\x7f", "", "malformed_body"),
    ];
    let server = Server::start(PATIENT);
    for (path, content_type, start, filling, end, code) in cases {
        let filling = filling.repeat((MOST_BODY_BYTES - 1000) / filling.len());
        let body = [start.as_bytes(), &filling, end.as_bytes()].concat();
        let (_, answer) =
            send(server.post_to(path).header("content-type", content_type).body(body));
        assert_eq!(answer["error"]["code"], code, "{answer}");
        assert!(answer.to_string().len() < 600, "{answer}");
        assert_peak_memory_under_500_mb(&server);
    }
}

#[test]
fn millions_of_empty_protobuf_messages_are_refused_in_little_memory() {
    /// As a `MatchSetRequest` it has empty images, and as a `Side` empty keypoints.
    #[derive(Message)]
    struct Empties {
        #[prost(message, repeated, tag = "1")]
        images: Vec<()>,
        #[prost(message, repeated, tag = "2")]
        keypoints: Vec<()>,
    }
    #[derive(Message)]
    struct FirstField {
        #[prost(message, required, tag = "1")]
        side: Empties,
    }
    fn refusal_of(server: &Server, message: impl Message + 'static) -> (String, Option<String>) {
        let (runtime, channel) = connect(server);
        let mut client = Grpc::new(channel);
        let path = PathAndQuery::from_static("/edsgm.v1.Matcher/MatchSet");
        let (_, reason, field) = refusal(runtime.block_on(async {
            client.ready().await.unwrap();
            client.unary(tonic::Request::new(message), path, ProstCodec::<_, ()>::default()).await
        }));
        (reason, field)
    }

    let server = Server::start(PATIENT);
    let many = || vec![(); 30_000_000];
    assert_eq!(
        refusal_of(&server, Empties { images: many(), keypoints: Vec::new() }),
        ("too_many_images".to_owned(), Some("images".to_owned()))
    );
    assert_eq!(
        refusal_of(&server, FirstField { side: Empties { images: Vec::new(), keypoints: many() } }),
        ("too_many_keypoints".to_owned(), Some("images[0].keypoints".to_owned()))
    );
    assert_peak_memory_under_500_mb(&server);
}
