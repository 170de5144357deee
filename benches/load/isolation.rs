//! What the worst that one client can do costs another: latency, time for work to stop, and memory.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::connection::{Connection, Request};
use crate::server::Server;
use crate::{Target, requests};

/// How long ordinary requests are sent beside each load.
const WATCH: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(30);
const STALLED_UPLOADS: usize = 300;
/// The server's deadline in the run that measures how soon work stops after it.
const DEADLINE_SECONDS: &str = "2";

/// Prints a Markdown table. Each row has a fresh server with default flags.
pub fn run() -> Result<()> {
    let ordinary = requests::ordinary(16)?;
    println!("| Beside | Median | Slowest | Work stops in | Peak memory |\n|---|---|---|---|---|");
    row("nothing", &ordinary, |_| Ok(Vec::new()))?;
    let stalled = requests::padded(2 << 20);
    row(&format!("{STALLED_UPLOADS} uploads stalled at 1 MiB"), &ordinary, |address| {
        let stall = |_| {
            let mut connection = Connection::open(address)?;
            connection.begin(&stalled, 1 << 20)?;
            Ok(connection)
        };
        (0..STALLED_UPLOADS).map(stall).collect()
    })?;
    let worst = requests::worst()?;
    for (name, request) in &worst {
        row(name, &ordinary, |address| {
            let mut connection = Connection::open(address)?;
            connection.begin(request, usize::MAX)?;
            Ok(vec![connection])
        })?;
    }

    let server = Server::with_flags(&["--timeout-seconds", DEADLINE_SECONDS])?;
    let (name, request) = &worst[0];
    let (status, _) = Connection::open(&server.address)?.send(request)?;
    ensure!(status == 504, "{name} got {status} within the deadline");
    println!(
        "\nAfter the 504 for {name}, work stops in {:.0?}.",
        time_until_idle(&server.address)?
    );
    Ok(())
}

/// `load` opens the connections of the other client, which leaves at the end of the watch.
fn row(
    name: &str,
    ordinary: &[Request],
    load: impl FnOnce(&str) -> Result<Vec<Connection>>,
) -> Result<()> {
    let server = Server::start()?;
    let mut connection = Connection::open(&server.address)?;
    let others = load(&server.address)?;
    let start = Instant::now();
    let mut times = Vec::new();
    for request in ordinary.iter().cycle().take_while(|_| start.elapsed() < WATCH) {
        let (status, time) = connection.send(request)?;
        ensure!(status == 200, "an ordinary request got {status} beside {name}");
        times.push(time);
        std::thread::sleep(PAUSE);
    }
    times.sort();
    let median = times[times.len() / 2];
    let slowest = times[times.len() - 1];

    let was_working = connection.metric("edsgm_queue_depth")? > 0.0;
    drop(others);
    let stopped = time_until_idle(&server.address)?;
    let stopped = if was_working { format!("{stopped:.0?}") } else { String::new() };
    let peak = Target::of(&server).megabytes("VmHWM:")?;
    println!("| {name} | {median:.0?} | {slowest:.0?} | {stopped} | {peak:.0} MB |");
    Ok(())
}

/// A request counts in the queue's depth for as long as any thread works on it.
fn time_until_idle(address: &str) -> Result<Duration> {
    let start = Instant::now();
    let mut connection = Connection::open(address)?;
    while connection.metric("edsgm_queue_depth")? > 0.0 {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(start.elapsed())
}
