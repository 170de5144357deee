//! The real server and queue, with an engine that fails on demand.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::ensure;
use clap::{Args, FromArgMatches};
use reqwest::blocking::Client;
use serde_json::json;

use super::*;
use crate::matching::{MOST_CPU_NODES, Matcher, ModelInfo, Pair, SoftMatching};
use crate::model::BackboneKind;
use crate::scene::EXAMPLES;
use crate::serve::engine::{CheckedMatcher, Engine, Handover};
use crate::{Error, Monitor};

/// A request's number of keypoints says what the engine does with it.
const GOOD: usize = 1;
const BAD: usize = 2;
const PANIC: usize = 3;
const RUIN_DEVICE: usize = 4;
const WAIT: usize = 5;
/// This one is costly, and works in slices until it is released.
const LONG: usize = 1000;

#[derive(Default)]
struct Fake {
    batches: Mutex<Vec<Vec<usize>>>,
    released: AtomicBool,
    ruined: AtomicBool,
    cancelled: AtomicBool,
}

impl Engine for Arc<Fake> {
    fn info(&self) -> ModelInfo {
        ModelInfo {
            model: "fake".to_owned(),
            backbone: BackboneKind::Vgg16,
            image_size: 16,
            device: "none".to_owned(),
            precision: "f32",
        }
    }

    fn budget(&self) -> usize {
        64
    }

    fn match_pairs(
        &self,
        pairs: &[&Pair],
        monitor: &mut dyn Monitor,
    ) -> crate::Result<Vec<Handover>> {
        let kinds = Vec::from_iter(pairs.iter().map(|pair| pair.source.graph.node_count()));
        self.batches.lock().unwrap().push(kinds.clone());
        assert!(!kinds.contains(&PANIC), "the test asked for a panic");
        wait_until(|| !kinds.contains(&WAIT) || self.released.load(Ordering::SeqCst));
        while kinds.contains(&LONG) && !self.released.load(Ordering::SeqCst) {
            thread::sleep(Duration::from_millis(5));
            monitor.progress(0.5).inspect_err(|_| self.cancelled.store(true, Ordering::SeqCst))?;
        }
        self.ruined.fetch_or(kinds.contains(&RUIN_DEVICE), Ordering::SeqCst);
        if kinds.contains(&BAD) || kinds.contains(&RUIN_DEVICE) {
            return Err(Error::Compute("out of memory".to_owned()));
        }
        Ok(kinds.iter().map(|_| Handover::Matched(SoftMatching::default())).collect())
    }

    fn matcher(&self) -> crate::Result<&Matcher> {
        Err(Error::Model("the fake engine only matches pairs".to_owned()))
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.ruined.load(Ordering::SeqCst), "the device is ruined");
        Ok(())
    }
}

struct Server {
    url: String,
    fake: Arc<Fake>,
    thread: JoinHandle<Result<()>>,
}

fn wait_until(done: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(600), "gave up waiting");
        thread::sleep(Duration::from_millis(5));
    }
}

fn client() -> Client {
    crate::store::install_tls_provider();
    Client::builder().no_proxy().timeout(None).build().unwrap()
}

impl Server {
    fn start(flags: &[&str]) -> Self {
        let fake = Arc::new(Fake::default());
        let engine = fake.clone();
        Self { fake, ..Self::with_engine(flags, Arc::new(move |_| Ok(Box::new(engine.clone())))) }
    }

    fn with_engine(flags: &[&str], load: Loader) -> Self {
        let command = ServeConfig::augment_args(clap::Command::new("serve")).no_binary_name(true);
        let config = ServeConfig::from_arg_matches(&command.get_matches_from(flags)).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let thread = thread::spawn(move || runtime.block_on(run(listener, config, load)));
        wait_until(|| client().get(format!("{url}/readyz")).send().unwrap().status() == 200);
        Self { url, fake: Arc::default(), thread }
    }

    /// Gives the status.
    fn send(&self, kind: usize) -> JoinHandle<u16> {
        let image = base64_simd::STANDARD.encode_to_string(EXAMPLES[0].photo);
        let body = json!({"source": {"image": image, "keypoints": vec![[9, 9]; kind]}, "target": {"image": image, "keypoints": [[9, 9]]}});
        let request = client().post(format!("{}/match", self.url)).json(&body);
        thread::spawn(move || request.send().unwrap().status().as_u16())
    }

    /// Sends a request that holds the worker, and gives it once it does.
    fn hold(&self, kind: usize) -> JoinHandle<u16> {
        let holder = self.send(kind);
        wait_until(|| !self.batches().is_empty());
        holder
    }

    fn batches(&self) -> Vec<Vec<usize>> {
        self.fake.batches.lock().unwrap().clone()
    }

    fn wait_for_queued(&self, count: usize) {
        let metrics =
            || client().get(format!("{}/metrics", self.url)).send().unwrap().text().unwrap();
        wait_until(|| {
            metrics().contains(&format!(
                "edsgm_stage_duration_seconds_count{{stage=\"decode\"}} {count}\n"
            ))
        });
    }

    fn assert_ends_with(self, cause: &str) {
        let error = format!("{:#}", self.thread.join().unwrap().unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_bad_task_does_not_fail_its_batch_mates() {
    let server = Server::start(&[]);
    let requests = [server.hold(WAIT), server.send(GOOD), server.send(BAD), server.send(GOOD)];
    server.wait_for_queued(4);
    server.fake.released.store(true, Ordering::SeqCst);
    assert_eq!(requests.map(|request| request.join().unwrap()), [200, 200, 500, 200]);
    assert_eq!(Vec::from_iter(server.batches().iter().map(Vec::len)), [1, 3, 1, 1, 1]);
}

#[test]
fn work_past_its_deadline_is_dropped() {
    let server = Server::start(&["--timeout-seconds", "3"]);
    assert_eq!(
        [server.hold(WAIT), server.send(BAD)].map(|request| request.join().unwrap()),
        [504; 2]
    );
    server.fake.released.store(true, Ordering::SeqCst);
    assert_eq!(server.send(GOOD).join().unwrap(), 200);
    assert_eq!(server.batches(), [[WAIT], [GOOD]]);
}

#[test]
fn a_panic_or_a_ruined_device_fails_the_waiters_and_ends_the_server() {
    for (kind, cause) in [(PANIC, "the worker panicked"), (RUIN_DEVICE, "the device is ruined")] {
        let server = Server::start(&[]);
        let requests = [server.hold(WAIT), server.send(GOOD), server.send(kind)];
        server.wait_for_queued(3);
        server.fake.released.store(true, Ordering::SeqCst);
        assert_eq!(requests.map(|request| request.join().unwrap())[1..], [503; 2]);
        server.assert_ends_with(cause);
    }
}

#[test]
fn a_hang_fails_the_waiter_and_ends_the_server() {
    let server = Server::start(&["--hang-seconds", "1"]);
    assert_eq!(server.hold(WAIT).join().unwrap(), 503);
    server.fake.released.store(true, Ordering::SeqCst);
    server.assert_ends_with("the worker has hung");
}

#[test]
fn short_jobs_pass_a_long_one_and_a_bad_one_among_them_fails_alone() {
    let server = Server::start(&[]);
    let long = server.hold(LONG);
    assert_eq!([GOOD, BAD, GOOD].map(|kind| server.send(kind).join().unwrap()), [200, 500, 200]);
    assert!(!long.is_finished());
    server.fake.released.store(true, Ordering::SeqCst);
    assert_eq!(long.join().unwrap(), 200);
}

#[test]
fn a_long_job_feeds_the_watchdog_and_stops_at_its_deadline() {
    let server = Server::start(&["--hang-seconds", "2", "--timeout-seconds", "6"]);
    assert_eq!(server.hold(LONG).join().unwrap(), 504);
    wait_until(|| server.fake.cancelled.load(Ordering::SeqCst));
    assert!(!server.thread.is_finished());
}

#[test]
fn a_device_that_is_ruined_during_a_long_job_ends_the_server() {
    let server = Server::start(&[]);
    let requests = [server.hold(LONG), server.send(RUIN_DEVICE)];
    assert_eq!(requests.map(|request| request.join().unwrap()), [503; 2]);
    server.assert_ends_with("the device is ruined");
}

#[test]
fn health_is_not_green_over_a_dead_worker() {
    assert!(State::Starting.alive().is_ok() && State::Closed.alive().is_ok());
    assert!(State::Failed.alive().is_err() && State::Failed.ready().is_err());
}

/// A second head on the CPU stands for a GPU's. Small pairs then leave the worker before their head
/// has run, and large ones go to the second head.
#[test]
fn sharing_the_heads_work_as_on_a_gpu_changes_no_answer() {
    let answers = [false, true].map(|has_second_head| {
        let load: Loader = Arc::new(move |config| {
            let load = || Matcher::load(&config.model, &config.runtime.runtime());
            let mut matcher = load()?;
            matcher.model.gpu_head = has_second_head.then_some(load()?.model.head);
            Ok(Box::new(CheckedMatcher::new(matcher, config)?))
        });
        let flags = ["--device", "cpu", "--max-batch", "2", "--max-keypoints", "200"];
        let server = Server::with_engine(&flags, load);
        [5, MOST_CPU_NODES + 1].map(|count| {
            let side = |example: usize, count: usize| {
                let image = base64_simd::STANDARD.encode_to_string(EXAMPLES[example].photo);
                let points = (0..count).map(|nth| [50 + nth * 37 % 300, 60 + nth * 91 % 280]);
                json!({"image": image, "keypoints": Vec::from_iter(points)})
            };
            let body =
                json!({"source": side(0, count), "target": side(1, 4), "return_matrix": true});
            let request = client().post(format!("{}/match", server.url)).json(&body);
            request.send().unwrap().error_for_status().unwrap().text().unwrap()
        })
    });
    assert_eq!(answers[0], answers[1]);
}
