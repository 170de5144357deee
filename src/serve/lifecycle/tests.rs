//! The real server and queue, with an engine that fails on demand.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{bail, ensure};
use clap::{Args, FromArgMatches};
use reqwest::blocking::Client;
use serde_json::json;

use super::*;
use crate::matching::{ModelInfo, StageTimes, Transfer};
use crate::model::BackboneKind;
use crate::scene::EXAMPLES;
use crate::serve::engine::{Engine, Product, Task};

/// A request's number of keypoints says what the engine does with it.
const GOOD: usize = 1;
const BAD: usize = 2;
const PANIC: usize = 3;
const RUIN_DEVICE: usize = 4;
const WAIT: usize = 5;

#[derive(Default)]
struct Fake {
    batches: Mutex<Vec<Vec<usize>>>,
    released: AtomicBool,
    ruined: AtomicBool,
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

    fn run(&self, tasks: &[&Task]) -> Result<Vec<(Product, StageTimes)>> {
        let kind = |task: &&Task| {
            if let Task::Transfer(source, _) = task { source.graph.node_count() } else { 0 }
        };
        let kinds = Vec::from_iter(tasks.iter().map(kind));
        self.batches.lock().unwrap().push(kinds.clone());
        assert!(!kinds.contains(&PANIC), "the test asked for a panic");
        wait_until(|| !kinds.contains(&WAIT) || self.released.load(Ordering::SeqCst));
        self.ruined.fetch_or(kinds.contains(&RUIN_DEVICE), Ordering::SeqCst);
        if kinds.contains(&BAD) || kinds.contains(&RUIN_DEVICE) {
            bail!("out of memory");
        }
        let product =
            || Product::Transfer(Transfer { model: "fake".to_owned(), keypoints: Vec::new() });
        Ok(kinds.iter().map(|_| (product(), StageTimes::default())).collect())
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
        let command = ServeConfig::augment_args(clap::Command::new("serve")).no_binary_name(true);
        let config = ServeConfig::from_arg_matches(&command.get_matches_from(flags)).unwrap();
        let (runtime, fake) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(Fake::default()));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, engine) = (format!("http://{}", listener.local_addr().unwrap()), fake.clone());
        let thread = thread::spawn(move || {
            runtime.block_on(run(listener, config, Arc::new(move |_| Ok(Box::new(engine.clone())))))
        });
        wait_until(|| client().get(format!("{url}/readyz")).send().unwrap().status() == 200);
        Self { url, fake, thread }
    }

    /// Gives the status.
    fn send(&self, kind: usize) -> JoinHandle<u16> {
        let image = base64_simd::STANDARD.encode_to_string(EXAMPLES[0].photo);
        let body = json!({"source": {"image": image, "keypoints": vec![[9, 9]; kind]}, "target": {"image": image}});
        let request = client().post(format!("{}/transfer", self.url)).json(&body);
        thread::spawn(move || request.send().unwrap().status().as_u16())
    }

    /// Sends a request that holds the worker, and gives it once it does.
    fn hold(&self) -> JoinHandle<u16> {
        let holder = self.send(WAIT);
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
    let requests = [server.hold(), server.send(GOOD), server.send(BAD), server.send(GOOD)];
    server.wait_for_queued(4);
    server.fake.released.store(true, Ordering::SeqCst);
    assert_eq!(requests.map(|request| request.join().unwrap()), [200, 200, 500, 200]);
    assert_eq!(Vec::from_iter(server.batches().iter().map(Vec::len)), [1, 3, 1, 1, 1]);
}

#[test]
fn work_past_its_deadline_is_dropped() {
    let server = Server::start(&["--timeout-seconds", "3"]);
    assert_eq!([server.hold(), server.send(BAD)].map(|request| request.join().unwrap()), [504; 2]);
    server.fake.released.store(true, Ordering::SeqCst);
    assert_eq!(server.send(GOOD).join().unwrap(), 200);
    assert_eq!(server.batches(), [[WAIT], [GOOD]]);
}

#[test]
fn a_panic_or_a_ruined_device_fails_the_waiters_and_ends_the_server() {
    for (kind, cause) in [(PANIC, "the worker panicked"), (RUIN_DEVICE, "the device is ruined")] {
        let server = Server::start(&[]);
        let requests = [server.hold(), server.send(GOOD), server.send(kind)];
        server.wait_for_queued(3);
        server.fake.released.store(true, Ordering::SeqCst);
        assert_eq!(requests.map(|request| request.join().unwrap())[1..], [503; 2]);
        server.assert_ends_with(cause);
    }
}

#[test]
fn a_hang_fails_the_waiter_and_ends_the_server() {
    let server = Server::start(&["--hang-seconds", "1"]);
    assert_eq!(server.hold().join().unwrap(), 503);
    server.fake.released.store(true, Ordering::SeqCst);
    server.assert_ends_with("the worker has hung");
}

#[test]
fn health_is_not_green_over_a_dead_worker() {
    assert!(State::Starting.alive().is_ok() && State::Closed.alive().is_ok());
    assert!(State::Failed.alive().is_err() && State::Failed.ready().is_err());
}
