//! Logs on stderr, and traces to a collector.

use std::fmt::Debug;
use std::io::IsTerminal;

use anyhow::{Context, Result};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::frontend::printable_line;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line.
    Json,
}

#[derive(Clone, Default, clap::Args)]
pub struct LogConfig {
    /// How log lines are written. RUST_LOG sets their level.
    #[arg(long, env = "EDSGM_LOG_FORMAT", value_enum, default_value_t, ignore_case = true)]
    pub log_format: LogFormat,
    /// Send a trace of each call to this collector by OTLP over HTTP, such as http://localhost:4318.
    #[arg(long, env = "EDSGM_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
}

impl LogConfig {
    /// Starts logging. The caller must shut the returned provider down, which sends the last traces.
    pub fn start(&self) -> Result<Option<SdkTracerProvider>> {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,edsgm=info".into());
        let logs = fmt::layer().with_target(false).with_writer(std::io::stderr);
        // Otherwise a log line that cannot be written is reported with `eprintln!`, which panics.
        let logs = logs.log_internal_errors(false);
        let logs = match self.log_format {
            LogFormat::Text => {
                let fields = debug_fn(write_field).delimited(" ");
                logs.with_ansi(std::io::stderr().is_terminal()).fmt_fields(fields).boxed()
            }
            LogFormat::Json => logs.json().flatten_event(true).with_current_span(false).boxed(),
        };
        let provider = self
            .otlp_endpoint
            .as_deref()
            .map(provider)
            .transpose()
            .context("cannot use --otlp-endpoint")?;
        let traces = provider.as_ref().map(|provider| {
            let ours = Targets::new().with_target("edsgm::serve", tracing::Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer("edsgm")).with_filter(ours)
        });
        tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).try_init()?;
        Ok(provider)
    }
}

/// Writes a message or a field of a text log. Either may hold a user's file name.
fn write_field(writer: &mut Writer, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let value = printable_line(&format!("{value:?}"));
    match field.name() {
        "message" => writer.write_str(&value),
        name => write!(writer, "{name}={value}"),
    }
}

fn provider(endpoint: &str) -> Result<SdkTracerProvider> {
    anyhow::ensure!(
        endpoint.starts_with("http://") || endpoint.starts_with("https://"),
        "expected a URL such as http://localhost:4318"
    );
    let url =
        format!("{}/v1/traces", endpoint.trim_end_matches('/').trim_end_matches("/v1/traces"));
    crate::store::install_tls_provider();
    let exporter = SpanExporter::builder().with_http().with_endpoint(url).build()?;
    let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "edsgm".to_owned());
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_resource(Resource::builder().with_service_name(name).build())
        .build())
}
