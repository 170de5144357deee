//! Drives the real binaries.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

pub use crate::data::test_data;

/// Long enough to download a backbone. Nothing is asserted about how long things take.
const PATIENCE: Duration = Duration::from_secs(600);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn edsgm(subcommand: &str) -> Command {
    program(env!("CARGO_BIN_EXE_edsgm"), subcommand)
}

pub fn trainer(subcommand: &str) -> Command {
    program(env!("CARGO_BIN_EXE_edsgm-train"), subcommand)
}

fn program(path: &str, subcommand: &str) -> Command {
    let mut command = Command::new(path);
    command.arg(subcommand).env_remove("RUST_LOG");
    command
}

pub trait Run {
    fn flag(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self;
    /// Gives stdout.
    fn succeeds(&mut self) -> String;
    /// Asserts a clean failure whose message holds `cause`.
    fn fails_with(&mut self, cause: &str);

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }
}

impl Run for Command {
    fn flag(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.arg(name).arg(value)
    }

    fn succeeds(&mut self) -> String {
        let Output { status, stdout, stderr } = self.output().unwrap();
        assert!(status.success(), "{self:?}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn fails_with(&mut self, cause: &str) {
        let Output { status, stderr, .. } = self.output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(
            status.code() == Some(1) && stderr.contains(cause),
            "wanted {cause:?}, got {status}: {stderr}"
        );
    }
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(child: &Child, name: &str) {
    Command::new("sh").arg("-c").arg(format!("kill -{name} {}", child.id())).succeeds();
}

pub struct Server {
    pub process: Child,
    pub address: String,
    client: Client,
    log: Arc<Mutex<String>>,
}

impl Server {
    /// Starts `edsgm serve` on a free port, and waits until it is ready.
    pub fn start(flags: &[&str]) -> Self {
        let mut process = edsgm("serve")
            .flag("--listen", "127.0.0.1:0")
            .args(flags)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = lines
            .find_map(|line| {
                Some(line.split_once("listening on http://")?.1.split('"').next()?.to_owned())
            })
            .unwrap();
        let log = Arc::new(Mutex::new(String::new()));
        let kept = log.clone();
        std::thread::spawn(move || {
            for line in lines {
                eprintln!("{line}");
                *kept.lock().unwrap() += &(line + "\n");
            }
        });
        #[allow(deprecated, reason = "ring is the provider that the library uses")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut server = Self {
            process,
            address,
            log,
            client: Client::builder().no_proxy().timeout(PATIENCE).build().unwrap(),
        };
        wait_until(|| {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server exited");
            server.get("/readyz").send().unwrap().status() == 200
        });
        server
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.address))
    }

    pub fn post(&self) -> RequestBuilder {
        self.post_to("/match")
    }

    pub fn post_to(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("http://{}{path}", self.address))
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The value of one series in /metrics.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").send().unwrap().text().unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Sends a request, and gives the status and the JSON.
pub fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}
