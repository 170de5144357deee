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
    /// Time batches of 1, 2, 4 and so on up to this many pairs and, from 2 on, pairs with many
    /// keypoints. 0 times nothing.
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
    /// On each photo.
    pub keypoints: usize,
    pub milliseconds: f64,
    /// The backbone's part of `milliseconds`.
    pub backbone_milliseconds: f64,
}

/// Checks a GPU in f16 and f32, or the CPU in int8 and f16. A check that fails does not stop the rest.
pub fn check(settings: &Settings) -> Result<Report> {
    let mut report = Report::default();
    let other = if settings.device.open()?.is_cpu() { Precision::Auto } else { Precision::F32 };
    for precision in [Precision::F16, other] {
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
        for timing in &self.timings {
            let Timing { model, precision, pairs, keypoints, milliseconds, .. } = timing;
            writeln!(
                f,
                "| {model}, {precision}, {pairs} × {keypoints} keypoints | {milliseconds:.2} ms | {:.0} pairs/s; backbone {:.2} ms |",
                1e3 * *pairs as f64 / milliseconds,
                timing.backbone_milliseconds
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
