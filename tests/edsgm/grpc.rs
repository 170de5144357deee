//! The real server, over gRPC.

use serde_json::json;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_types::StatusExt;

use crate::fixtures::{Example, example_request, examples, random_points};
use crate::harness::{Server, send, signal, wait_until};
use crate::isolation::begin_long_set;
use crate::operation::{PATIENT, stalled};
use crate::proto::matcher_client::MatcherClient;
use crate::proto::{InfoRequest, MatchRequest, MatchSetRequest, Point, Side, TransferRequest};

pub fn side(example: &Example) -> Side {
    Side {
        image: example.bytes.clone().into(),
        keypoints: example.points.iter().map(|&[x, y]| Point { x, y }).collect(),
        bbox: None,
    }
}

fn pair([source, target]: &[Example; 2]) -> MatchRequest {
    MatchRequest {
        source: Some(side(source)),
        target: Some(side(target)),
        ..MatchRequest::default()
    }
}

pub fn connect(server: &Server) -> (tokio::runtime::Runtime, Channel) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let channel = runtime
        .block_on(Channel::from_shared(format!("http://{}", server.address)).unwrap().connect());
    (runtime, channel.unwrap())
}

pub fn refusal<T: std::fmt::Debug>(result: Result<T, Status>) -> (Code, String, Option<String>) {
    let status = result.unwrap_err();
    let info = status.get_details_error_info().unwrap();
    (status.code(), info.reason, info.metadata.get("field").cloned())
}

#[test]
fn every_call_answers_as_http_does() {
    let server = Server::start(&[]);
    let [source, target] = examples();
    let (runtime, channel) = connect(&server);
    let mut client = MatcherClient::new(channel);

    let matches = runtime.block_on(client.r#match(pair(&examples()))).unwrap().into_inner().matches;
    let expected: edsgm::matching::Matching =
        serde_json::from_value(send(server.post().json(&example_request())).1).unwrap();
    assert_eq!(
        Vec::from_iter(matches.iter().map(|found| (
            found.target as usize,
            found.confidence,
            found.entropy
        ))),
        Vec::from_iter(expected.matches.iter().map(|found| (
            found.target,
            found.confidence,
            found.entropy
        )))
    );

    let request = TransferRequest {
        source: Some(side(&source)),
        target: Some(side(&target.with(&[]))),
        ..TransferRequest::default()
    };
    let found = runtime.block_on(client.transfer(request)).unwrap().into_inner().keypoints;
    let body = json!({"source": source.json(), "target": target.with(&[]).json()});
    let expected: edsgm::matching::Transfer =
        serde_json::from_value(send(server.post_to("/transfer").json(&body)).1).unwrap();
    assert_eq!(
        Vec::from_iter(
            found
                .iter()
                .map(|found| (found.position.map(|Point { x, y }| [x, y]), found.confidence))
        ),
        Vec::from_iter(
            expected.keypoints.iter().map(|found| (Some(found.position), found.confidence))
        )
    );

    let set = [source.with(&source.points[1..]), source, target];
    let tracks = runtime
        .block_on(client.match_set(MatchSetRequest { images: set.iter().map(side).collect() }))
        .unwrap()
        .into_inner()
        .tracks;
    let tracks = tracks.iter().map(|track| {
        Vec::from_iter(track.keypoints.iter().map(|&index| (index >= 0).then_some(index)))
    });
    assert_eq!(
        json!(Vec::from_iter(tracks)),
        send(server.post_to("/match/set").json(&json!({"images": set.map(|side| side.json())}))).1
            ["tracks"]
    );

    assert_eq!(
        runtime.block_on(client.info(InfoRequest {})).unwrap().get_ref().limits["max_keypoints"],
        2048
    );
    assert_eq!(
        server.metric(r#"edsgm_requests_total{endpoint="/edsgm.v1.Matcher/Match",status="200"}"#),
        1.0
    );
}

#[test]
fn checks_and_limits_are_those_of_http() {
    let server = Server::start(&["--max-body-mib", "8", "--max-queue", "1"]);
    let (runtime, channel) = connect(&server);
    let mut client = MatcherClient::new(channel);
    let [source, target] = examples();
    let mut call =
        |target: Example| runtime.block_on(client.r#match(pair(&[source.clone(), target])));
    let padded = |megabytes: usize| Example {
        bytes: [&target.bytes[..], &vec![0; megabytes << 20]].concat(),
        ..target.clone()
    };
    for (target, code, reason, field) in [
        (
            target.with(&[[5.0, f32::NAN]]),
            Code::InvalidArgument,
            "keypoint_outside_image",
            Some("target.keypoints[0]"),
        ),
        (
            target.with(&random_points(0, 2049)),
            Code::OutOfRange,
            "too_many_keypoints",
            Some("target.keypoints"),
        ),
        (padded(9), Code::OutOfRange, "body_too_large", None),
    ] {
        assert_eq!(refusal(call(target)), (code, reason.to_owned(), field.map(str::to_owned)));
    }
    // Past the 4 MiB at which gRPC servers usually stop.
    assert!(call(padded(6)).is_ok());
    let _holder = begin_long_set(&server);
    assert_eq!(refusal(call(target)).0, Code::ResourceExhausted);
}

#[test]
fn the_api_key_guards_the_calls() {
    let server = Server::start(&["--api-key", "sesame"]);
    let (runtime, channel) = connect(&server);
    let mut client = MatcherClient::new(channel);
    let mut request = Request::new(pair(&examples()));
    assert_eq!(
        refusal(runtime.block_on(client.r#match(pair(&examples())))).0,
        Code::Unauthenticated
    );
    assert_eq!(refusal(runtime.block_on(client.info(InfoRequest {}))).0, Code::Unauthenticated);
    request.metadata_mut().insert("authorization", "Bearer sesame".parse().unwrap());
    assert!(runtime.block_on(client.r#match(request)).is_ok());
}

#[test]
fn sigterm_turns_health_off_and_answers_an_accepted_call() {
    let mut server = Server::start(PATIENT);
    let (runtime, channel) = connect(&server);
    let mut health = HealthClient::new(channel.clone());
    // A draining server sends GOAWAY, and the client cancels a check that it had not yet sent.
    let mut reports = |status| {
        let answer = runtime.block_on(health.check(HealthCheckRequest::default()));
        answer.is_ok_and(|answer| answer.get_ref().status() == status)
    };
    wait_until(|| reports(ServingStatus::Serving));

    let holder = stalled(&server, 100);
    let request = pair(&examples().map(|example| example.with(&random_points(0, 1500))));
    let call = runtime.spawn(async move { MatcherClient::new(channel).r#match(request).await });
    wait_until(|| server.metric("edsgm_batch_size_count") == 1.0);
    signal(&server.process, "TERM");
    wait_until(|| reports(ServingStatus::NotServing));
    drop(holder);
    assert_eq!(runtime.block_on(call).unwrap().unwrap().get_ref().matches.len(), 1500);
    assert!(server.process.wait().unwrap().success());
}
