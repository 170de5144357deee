//! The two programs' command lines.

mod keypoint_file;
pub mod matcher;
pub mod trainer;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use tracing_subscriber::EnvFilter;

/// Runs a program with logs on stderr, and turns its result into an exit code.
pub fn main(run: impl FnOnce() -> Result<()>) -> ExitCode {
    crate::ops::use_one_thread_pool();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,edsgm=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Unlike `println!`, this does not panic when the reader has gone.
fn print(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}
