//! The server under loads that it must survive: `cargo bench --bench load -- NAME`.

mod connection;
mod isolation;
mod requests;
#[path = "../server/mod.rs"]
mod server;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use connection::Connection;
use server::Server;

#[derive(Clone, Copy, ValueEnum)]
enum Load {
    /// Ten times the peak rate, for two minutes.
    Overload,
    /// 20,000 requests of every kind, a tenth of them bad.
    Mixed,
    /// 64 clients send 120-megapixel photos, and retry on 429.
    Largest,
    /// Ordinary requests beside the worst legal ones and beside stalled uploads, for a minute. This
    /// always starts servers of its own.
    Isolation,
}

#[derive(Parser)]
struct Flags {
    load: Load,
    /// Load this server, as in a container with a memory cap, in place of starting one.
    #[arg(long, requires = "pid")]
    address: Option<String>,
    /// That server's process, whose memory is read.
    #[arg(long)]
    pid: Option<u32>,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Target {
    address: String,
    pid: u32,
}

/// A status, and how long it took.
type Answer = (u16, Duration);

fn main() -> Result<()> {
    let Flags { load, address, pid, .. } = Flags::parse();
    let run = match load {
        Load::Overload => Target::overload,
        Load::Mixed => Target::mixed,
        Load::Largest => Target::largest,
        Load::Isolation => return isolation::run(),
    };
    let own;
    let target = match address.zip(pid) {
        Some((address, pid)) => Target { address, pid },
        None => {
            own = Server::start()?;
            Target::of(&own)
        }
    };
    run(&target)?;
    println!("peak resident memory: {:.0} MB", target.megabytes("VmHWM:")?);
    Ok(())
}

impl Target {
    fn of(server: &Server) -> Self {
        Self { address: server.address.clone(), pid: server.process.id() }
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next())
            .context("the server has died")?;
        Ok(kib.parse::<f64>()? * 1024.0 / 1e6)
    }

    /// `clients` connections share `count` turns. Gives the answers, and the seconds that it took.
    fn run(
        &self,
        clients: usize,
        count: usize,
        turn: impl Fn(usize, &mut Connection) -> Result<Answer> + Sync,
    ) -> Result<(Vec<Answer>, f64)> {
        let next = AtomicUsize::new(0);
        let start = Instant::now();
        let client = || -> Result<Vec<Answer>> {
            let mut connection = Connection::open(&self.address)?;
            let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&index| index < count);
            turns.map(|index| turn(index, &mut connection)).collect()
        };
        let answers = std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..clients).map(|_| scope.spawn(client)));
            threads
                .into_iter()
                .map(|thread| thread.join().ok().context("a client panicked")?)
                .collect::<Result<Vec<_>>>()
        })?;
        Ok((answers.concat(), start.elapsed().as_secs_f64()))
    }

    fn overload(&self) -> Result<()> {
        let requests = requests::ordinary(256)?;
        let send = |index: usize, connection: &mut Connection| {
            connection.send(&requests[index % requests.len()])
        };
        let peak =
            || self.run(8, 600, send).map(|(answers, seconds)| answers.len() as f64 / seconds);
        let before = peak()?;
        let start = Instant::now();
        let (answers, seconds) =
            self.run(300, (10.0 * before * 120.0) as usize, |index, connection| {
                std::thread::sleep(
                    Duration::from_secs_f64(index as f64 / (10.0 * before))
                        .saturating_sub(start.elapsed()),
                );
                send(index, connection)
            })?;
        let after = peak()?;
        let served = answers.iter().filter(|answer| answer.0 == 200).count() as f64 / seconds;
        println!(
            "peak: {before:.1} pairs/s before and {after:.1} after; offered {:.0} a second for {seconds:.0} s",
            answers.len() as f64 / seconds
        );
        println!(
            "served {served:.1} pairs/s, {:.1}% of their mean",
            200.0 * served / (before + after)
        );
        summarise(&answers, &[200, 429])
    }

    fn mixed(&self) -> Result<()> {
        let requests = requests::mixed(500)?;
        let mut all = Vec::new();
        for round in 1..=10 {
            let total = AtomicUsize::new(0);
            let (answers, _) = self.run(8, 2000, |index, connection| {
                let (request, is_good) = &requests[(index + round) * 7 % requests.len()];
                let answer = connection.send(request)?;
                ensure!(
                    (answer.0 == 200) == *is_good,
                    "a request that is good: {is_good}, got {}",
                    answer.0
                );
                total.fetch_add(self.megabytes("VmRSS:")? as usize, Ordering::Relaxed);
                Ok(answer)
            })?;
            println!(
                "to request {}: a mean of {} MB resident",
                2000 * round,
                total.into_inner() / answers.len()
            );
            all.extend(answers);
        }
        summarise(&all, &[200, 400, 413, 415, 422])
    }

    fn largest(&self) -> Result<()> {
        let requests = requests::largest()?;
        let refusals = AtomicUsize::new(0);
        let (answers, seconds) = self.run(64, 64, |index, connection| {
            loop {
                let answer = connection.send(&requests[index % requests.len()])?;
                if answer.0 != 429 {
                    return Ok(answer);
                }
                refusals.fetch_add(1, Ordering::Relaxed);
                std::thread::sleep(Duration::from_secs(1));
            }
        })?;
        println!("done in {seconds:.0} s, after {} retries", refusals.into_inner());
        summarise(&answers, &[200])
    }
}

fn summarise(answers: &[Answer], allowed: &[u16]) -> Result<()> {
    let mut by_status = BTreeMap::<u16, Vec<Duration>>::new();
    answers.iter().for_each(|&(status, time)| by_status.entry(status).or_default().push(time));
    for (status, times) in &mut by_status {
        times.sort();
        let [median, p99, most] =
            [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
        println!(
            "{status}: {} answers; median {median:.1?}, 99th percentile {p99:.1?}, longest {most:.1?}",
            times.len()
        );
    }
    ensure!(
        by_status.keys().all(|status| allowed.contains(status)),
        "only {allowed:?} are allowed"
    );
    Ok(())
}
