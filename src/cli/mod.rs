//! The two programs' command lines.

pub mod keypoint_file;
mod logging;
pub mod matcher;
pub mod pair_list;
mod paths;
pub mod trainer;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use self::logging::{LogConfig, LogFormat};
use crate::frontend::explain;

pub trait Program: clap::Parser {
    fn logging(&self) -> LogConfig {
        LogConfig::default()
    }

    fn run(self) -> Result<()>;
}

/// Runs a program with logs on stderr, and turns its result into an exit code.
pub fn main<P: Program>() -> ExitCode {
    let program = P::parse();
    let logging = program.logging();
    let result = logging.start().and_then(|traces| {
        let result = program.run();
        traces.map(|traces| traces.shutdown());
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if logging.log_format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{}", explain(&error));
    } else {
        eprintln!("error: {}", explain(&error));
    }
    ExitCode::FAILURE
}

/// Unlike `println!`, this does not panic when the reader has gone.
fn print(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}
