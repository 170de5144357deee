//! The real server, for the benchmarks that call it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub const EDSGM: &str = env!("CARGO_BIN_EXE_edsgm");

/// `edsgm serve` on a free port, ready for work.
pub struct Server {
    pub process: Child,
    pub address: String,
}

impl Server {
    pub fn start() -> Result<Self> {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Result<Self> {
        let mut process = Command::new(EDSGM)
            .args(["serve", "--listen", "127.0.0.1:0"])
            .args(flags)
            .stderr(Stdio::piped())
            .spawn()?;
        let mut log =
            BufReader::new(process.stderr.take().context("no log")?).lines().map_while(Result::ok);
        let address = log
            .find_map(|line| Some(line.split_once("listening on http://")?.1.to_owned()))
            .context("no address")?;
        log.find(|line| line.ends_with("ready")).context("the server did not start")?;
        std::thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        Ok(Self { process, address })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
