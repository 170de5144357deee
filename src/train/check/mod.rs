//! `edsgm-train check`: whether a device computes what the CPU does in f32, and how fast.

mod models;
mod ops;
mod training;

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::ops::{DeviceChoice, Precision};
use crate::store::Runtime;

#[derive(clap::Args)]
pub struct Settings {
    /// The device to check: auto, cpu, cuda or cuda:N.
    #[arg(long, default_value = "cuda")]
    device: DeviceChoice,
    /// The models to check, with commas between.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "edsgm-dinov2,edsgm-vgg16",
        value_name = "NAME|DIR"
    )]
    models: Vec<String>,
    /// Time batches of 1, 2, 4 and so on up to this many pairs. 0 times nothing.
    #[arg(long, default_value_t = 64, value_name = "PAIRS")]
    most_pairs: usize,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub checks: Vec<Check>,
    pub timings: Vec<Timing>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub passed: bool,
    /// The measured error and its limit, or why the check could not run.
    pub detail: String,
}

/// A batch from decoded crops to soft matchings, as the server's worker runs it.
#[derive(Serialize)]
pub struct Timing {
    pub model: String,
    pub precision: &'static str,
    pub pairs: usize,
    pub milliseconds: f64,
}

/// Checks the default path and the f16 one. A check that fails does not stop the rest.
pub fn check(settings: &Settings) -> Result<Report> {
    let mut report = Report::default();
    for precision in [Precision::Auto, Precision::F16] {
        let runtime = Runtime { device: settings.device, precision, backbone_file: None };
        ops::check(&runtime, &mut report)?;
        settings
            .models
            .iter()
            .for_each(|model| models::check(model, &runtime, settings.most_pairs, &mut report));
    }
    let runtime = Runtime { device: settings.device, ..Runtime::default() };
    settings.models.iter().try_for_each(|model| training::check(model, &runtime, &mut report))?;
    Ok(report)
}

impl Report {
    fn record(&mut self, name: String, error: Result<f32>, limit: f32) {
        let passed = error.as_ref().is_ok_and(|error| *error <= limit);
        let detail = match error {
            Ok(error) => format!("{error:.1e}, limit {limit:.0e}"),
            Err(cause) => format!("{cause:#}").replace(char::is_control, " "),
        };
        tracing::info!(passed, detail, "{name}");
        self.checks.push(Check { name, passed, detail });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "| What | Result | Detail |\n|---|---|---|")?;
        for Check { name, passed, detail } in &self.checks {
            writeln!(f, "| {name} | {} | {detail} |", if *passed { "ok" } else { "FAILED" })?;
        }
        for Timing { model, precision, pairs, milliseconds } in &self.timings {
            writeln!(
                f,
                "| {model}, {precision}, {pairs} pairs | {milliseconds:.2} ms | {:.0} pairs/s |",
                1e3 * *pairs as f64 / milliseconds
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_error_a_nan_and_a_fault_all_fail() {
        let mut report = Report::default();
        for error in [Ok(0.1), Ok(0.3), Ok(f32::NAN), Err(anyhow::anyhow!("no memory"))] {
            report.record(String::new(), error, 0.2);
        }
        assert_eq!(
            Vec::from_iter(report.checks.iter().map(|check| check.passed)),
            [true, false, false, false]
        );
    }
}
