//! The server's flags.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use axum::http::HeaderValue;
use serde::Serialize;

use crate::frontend::{LimitFlags, RuntimeFlags, SetLimitFlags};
use crate::store::DEFAULT_MODEL;

#[derive(Clone, clap::Args)]
pub struct ServeConfig {
    /// A built-in model (edsgm-dinov2, edsgm-vgg16) or a model folder. SIGHUP loads it anew.
    #[arg(long, env = "EDSGM_MODEL", default_value = DEFAULT_MODEL, value_name = "NAME|DIR")]
    pub model: PathBuf,
    /// The address to listen on, for HTTP and gRPC. Port 0 picks a free port, which is logged.
    #[arg(long, env = "EDSGM_LISTEN", default_value = "127.0.0.1:8080", value_name = "HOST:PORT")]
    pub listen: String,
    /// Require `Authorization: Bearer KEY` on the matching calls and /info.
    #[arg(long, env = "EDSGM_API_KEY", hide_env_values = true, value_name = "KEY", value_parser = parse_key)]
    pub api_key: Option<String>,
    /// Let pages from these origins call the server, such as https://app.example.com, or * for any.
    #[arg(long, env = "EDSGM_CORS_ORIGIN", value_delimiter = ',', value_name = "ORIGIN", value_parser = parse_origin)]
    pub cors_origin: Vec<HeaderValue>,
    /// Offer a template from `edsgm learn` to /transfer, under this name. May be repeated.
    #[arg(long, env = "EDSGM_TEMPLATE", value_delimiter = ',', value_name = "NAME=FILE", value_parser = parse_template)]
    pub template: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub runtime: RuntimeFlags,
    #[command(flatten)]
    pub limits: ServerLimits,
    /// The most work in a batch, in ordinary pairs [default: one for each core on the CPU, 64 on a GPU].
    #[arg(long, env = "EDSGM_MAX_BATCH", value_name = "PAIRS")]
    pub max_batch: Option<NonZeroUsize>,
    /// How long to go on taking requests after SIGTERM, while load balancers notice that /readyz is 503.
    #[arg(long, env = "EDSGM_DRAIN_SECONDS", default_value = "0", value_name = "SECONDS")]
    pub drain_seconds: u32,
    /// If the worker makes no progress on a job for this long, it has hung, and the server exits.
    #[arg(long, env = "EDSGM_HANG_SECONDS", default_value = "300", value_name = "SECONDS")]
    pub hang_seconds: NonZeroU32,
    /// Log a line for each matching call.
    #[arg(long, env = "EDSGM_LOG_REQUESTS", value_parser = clap::builder::BoolishValueParser::new())]
    pub log_requests: bool,
}

#[derive(Clone, Copy, clap::Args, Serialize)]
pub struct ServerLimits {
    #[command(flatten)]
    #[serde(flatten)]
    pub scene: LimitFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub set: SetLimitFlags,
    /// The most labelled photos in one request to learn from.
    #[arg(long, env = "EDSGM_MAX_SOURCES", default_value = "100", value_name = "PHOTOS")]
    pub max_sources: NonZeroUsize,
    /// The largest request body, in MiB.
    #[arg(long, env = "EDSGM_MAX_BODY_MIB", default_value = "64", value_name = "MIB")]
    pub max_body_mib: NonZeroU32,
    /// The most requests in the server at once, from the end of their upload to their answer. More get 429.
    #[arg(long, env = "EDSGM_MAX_QUEUE", default_value = "128", value_name = "REQUESTS")]
    pub max_queue: NonZeroU32,
    /// The memory for decoding photos, in MiB, and half as much again for what requests hold: their
    /// bodies, crops and answers. A request that needs more than all of it runs beside small ones only.
    #[arg(long, env = "EDSGM_MEMORY_MIB", default_value = "512", value_name = "MIB")]
    pub memory_mib: NonZeroU32,
    /// The time that a request may take, upload included, before it gets 504.
    #[arg(long, env = "EDSGM_TIMEOUT_SECONDS", default_value = "60", value_name = "SECONDS")]
    pub timeout_seconds: NonZeroU32,
    /// The time that an upload may send nothing before it gets 408.
    #[arg(long, env = "EDSGM_STALL_SECONDS", default_value = "10", value_name = "SECONDS")]
    pub stall_seconds: NonZeroU32,
}

impl ServerLimits {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.get().into())
    }

    pub fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_seconds.get().into())
    }
}

/// A secret read from a file often ends in a line break, which no header could carry.
fn parse_key(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|key| !key.is_empty()).ok_or("the key is empty")
}

fn parse_template(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    parts
        .map(|(name, file)| (name.to_owned(), file.into()))
        .ok_or("expected NAME=FILE, such as mouse=mouse.template")
}

/// Browsers send an origin in lower case, with no slash at its end.
fn parse_origin(text: &str) -> Result<HeaderValue, &'static str> {
    let origin = text.trim().trim_end_matches('/').to_lowercase();
    let is_origin = origin == "*"
        || origin.split_once("://").is_some_and(|(_, host)| !host.contains(['/', '*']));
    origin
        .parse()
        .ok()
        .filter(|_| is_origin)
        .ok_or("expected an origin such as https://app.example.com, or *")
}
