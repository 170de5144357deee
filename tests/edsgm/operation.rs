//! The real server under overload and signals, and what it tells its operator.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};

use edsgm::store::SavedModel;
use serde_json::{Value, json};

use crate::fixtures::{TRUTH, example_request, targets, write};
use crate::harness::{Run, Server, edsgm, send, signal, wait_until};
use crate::isolation::begin_long_set;

const GONE: &str = r#"edsgm_requests_total{endpoint="/match",status="499"}"#;

/// Flags for a server that waits for a stalled upload or a long job as long as a test may take.
pub const PATIENT: &[&str] = &["--stall-seconds", "600", "--timeout-seconds", "600"];

/// Sends the head of a request, and none of its body.
pub fn open_request(server: &Server, path: &str, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(&server.address).unwrap();
    write!(stream, "POST {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n").unwrap();
    write!(stream, "Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n").unwrap();
    stream
}

/// A request whose body the server is waiting for.
pub fn stalled(server: &Server, length: usize) -> TcpStream {
    let before = server.metric("edsgm_uploads");
    let stream = open_request(server, "/match", length);
    wait_until(|| server.metric("edsgm_uploads") > before);
    stream
}

pub fn status_of(mut stream: TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

#[test]
fn a_full_queue_or_memory_gives_429_while_probes_answer() {
    for flag in ["--max-queue", "--memory-mib"] {
        let server = Server::start(&[PATIENT, &[flag, "1"]].concat());
        let holder = begin_long_set(&server);
        let response = server.post().json(&example_request()).send().unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()),
            (429, "1")
        );
        assert_eq!((send(server.get("/healthz")).0, send(server.get("/readyz")).0), (200, 200));
        drop(holder);
        wait_until(|| server.metric("edsgm_queue_depth") == 0.0);
        assert_eq!(send(server.post().json(&example_request())).0, 200);
    }
}

#[test]
fn the_deadline_includes_the_upload() {
    let server = Server::start(&["--timeout-seconds", "2", "--stall-seconds", "600"]);
    assert_eq!(status_of(stalled(&server, 100)), "504");
}

#[test]
fn a_client_that_leaves_is_counted_and_gives_up_its_place() {
    let mut request = example_request();
    for side in ["source", "target"] {
        request[side]["keypoints"] = json!(crate::fixtures::random_points(0, 2000));
    }
    let server = Server::start(PATIENT);
    let body = request.to_string();
    stalled(&server, body.len()).write_all(body.as_bytes()).unwrap();
    wait_until(|| server.metric(GONE) == 1.0 && server.metric("edsgm_queue_depth") == 0.0);
    assert_eq!(server.metric("edsgm_match_entropy_count"), 0.0);
}

#[test]
fn sigterm_answers_what_was_accepted_and_exits_cleanly() {
    let mut server = Server::start(PATIENT);
    let body = example_request().to_string();
    let mut stream = stalled(&server, body.len());
    signal(&server.process, "TERM");
    wait_until(|| send(server.get("/readyz")).0 == 503);
    wait_until(|| send(server.post().json(&example_request())).0 == 503);
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(status_of(stream), "200");
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn requests_are_still_taken_while_load_balancers_notice_but_connections_are_not_kept() {
    let server = Server::start(&["--drain-seconds", "600"]);
    let call = || {
        let response = server.post().json(&example_request()).send().unwrap();
        (
            response.status().as_u16(),
            response.headers().get("connection").is_some_and(|value| value == "close"),
        )
    };
    assert_eq!(call(), (200, false));
    signal(&server.process, "TERM");
    wait_until(|| send(server.get("/readyz")).0 == 503);
    assert_eq!((call(), send(server.get("/healthz")).0), ((200, true), 200));
}

#[test]
fn sighup_swaps_the_model_under_load_and_keeps_it_if_the_folder_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    SavedModel::open("edsgm-dinov2").unwrap().save(folder.path()).unwrap();
    let server = Server::start(&["--model", folder.path().to_str().unwrap()]);
    let done = AtomicBool::new(false);
    let model = || {
        let (status, answer) = send(server.post().json(&example_request()));
        assert_eq!((status, targets(&answer)), (200, TRUTH.to_vec()));
        answer["model"].clone()
    };
    let reload = |outcome| {
        signal(&server.process, "HUP");
        wait_until(|| {
            server.metric(&format!("edsgm_reloads_total{{outcome=\"{outcome}\"}}")) == 1.0
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(|| wait_until(|| model().is_string() && done.load(Ordering::SeqCst)));
        let config = folder.path().join("config.json");
        write(&config, std::fs::read_to_string(&config).unwrap().replace("edsgm-dinov2", "second"));
        reload("ok");
        write(&folder.path().join("model.safetensors"), "cut off");
        reload("failed");
        done.store(true, Ordering::SeqCst);
    });
    assert_eq!(
        (model(), send(server.get("/info")).1["model"].clone()),
        (json!("second"), json!("second"))
    );
}

#[test]
fn a_server_that_cannot_load_its_model_exits_and_says_why() {
    edsgm("serve")
        .args(["--listen", "127.0.0.1:0", "--model", "nowhere"])
        .fails_with("neither a model folder nor a built-in");
    edsgm("serve").args(["--listen", "127.0.0.1:0", "--device", "cuda:99"]).fails_with("CUDA");
}

#[test]
fn json_logs_hold_the_request_id_and_no_key_or_photo() {
    let server = Server::start(&["--log-format", "json", "--log-requests", "--api-key", "sesame"]);
    let call = |id: &str| {
        let response = server
            .post()
            .bearer_auth("sesame")
            .header("x-request-id", id)
            .json(&example_request())
            .send();
        response.unwrap().headers()["x-request-id"].to_str().unwrap().to_owned()
    };
    assert_eq!((call("job-7"), call("a \"forged\" line").len()), ("job-7".to_owned(), 32));
    wait_until(|| server.log().matches("answered").count() == 2);
    let log = server.log();
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(
        lines
            .iter()
            .any(|line| line["spans"][0]["id"] == "job-7" && line["spans"][0]["status"] == 200),
        "{log}"
    );
    assert!(!log.contains("sesame") && !log.contains("forged") && log.len() < 4000, "{log}");
}

#[test]
fn traces_reach_a_collector_under_the_callers_trace() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let server =
        Server::start(&["--otlp-endpoint", &format!("http://{}", collector.local_addr().unwrap())]);
    let parent = format!("00-{}-00f067aa0ba902b7-01", hex::encode("the callers trac"));
    assert_eq!(send(server.post().header("traceparent", parent).json(&example_request())).0, 200);
    signal(&server.process, "TERM");

    let mut received = String::new();
    while !["the callers trac", "/match", "decode", "backbone;dur="]
        .iter()
        .all(|part| received.contains(part))
    {
        collector.set_nonblocking(true).unwrap();
        let mut accepted = None;
        wait_until(|| {
            accepted = collector.accept().ok();
            accepted.is_some()
        });
        let mut stream = BufReader::new(accepted.unwrap().0);
        let head = Vec::from_iter(
            stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
        );
        assert_eq!(head[0], "POST /v1/traces HTTP/1.1");
        let mut body = vec![
            0;
            head.iter()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                .unwrap()
        ];
        stream.read_exact(&mut body).unwrap();
        stream
            .get_mut()
            .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        received += &String::from_utf8_lossy(&body);
    }
}

#[test]
fn cors_is_off_until_an_origin_is_named() {
    let allowed = |server: &Server, origin: &str| {
        let response = server.get("/info").header("origin", origin).send().unwrap();
        response.headers().get("access-control-allow-origin").is_some()
    };
    let closed = Server::start(&[]);
    let open = Server::start(&["--cors-origin", "https://App.example/"]);
    assert_eq!(
        [
            allowed(&closed, "https://app.example"),
            allowed(&open, "https://app.example"),
            allowed(&open, "https://other.example")
        ],
        [false, true, false]
    );
}
