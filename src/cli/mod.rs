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
use crate::frontend::{explain, printable, tell};

/// The exit code for a command line that cannot be parsed.
const USAGE_ERROR: u8 = 2;

/// One of the two programs, with its parsed command line.
pub trait Program: clap::Parser {
    /// How the program's logs are written.
    fn logging(&self) -> LogConfig {
        LogConfig::default()
    }

    /// Does what the command line asks.
    fn run(self) -> Result<()>;
}

/// Runs a program with logs on stderr, and turns its result into an exit code.
pub fn main<P: Program>() -> ExitCode {
    let program = match P::try_parse() {
        Ok(program) => program,
        // This message may quote an argument, such as a file name that the shell filled in.
        Err(mistake) if mistake.use_stderr() => {
            tell(&mistake.to_string());
            return ExitCode::from(USAGE_ERROR);
        }
        Err(help_or_version) => help_or_version.exit(),
    };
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
        tell(&format!("error: {}", explain(&error)));
    }
    ExitCode::FAILURE
}

/// Writes a result to stdout. Unlike `println!`, this does not panic when the reader has gone.
fn print(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable(text.trim_end()))?)
}
