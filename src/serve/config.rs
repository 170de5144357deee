//! The server's flags.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use serde::Serialize;

use crate::scene::Limits;
use crate::store::{DEFAULT_MODEL, Runtime};

#[derive(Clone, clap::Args)]
pub struct ServeConfig {
    /// A built-in model (edsgm-dinov2, edsgm-vgg16) or a model folder.
    #[arg(long, env = "EDSGM_MODEL", default_value = DEFAULT_MODEL, value_name = "NAME|DIR")]
    pub model: PathBuf,
    /// The address to listen on. Port 0 picks a free port, which is logged.
    #[arg(long, env = "EDSGM_LISTEN", default_value = "127.0.0.1:8080", value_name = "HOST:PORT")]
    pub listen: String,
    /// Require `Authorization: Bearer KEY` on everything but the probes and /metrics.
    #[arg(long, env = "EDSGM_API_KEY", hide_env_values = true, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub api_key: Option<String>,
    #[command(flatten)]
    pub runtime: Runtime,
    #[command(flatten)]
    pub limits: ServerLimits,
    /// The most work in a batch, in ordinary pairs [default: one for each core on the CPU, 64 on a GPU].
    #[arg(long, env = "EDSGM_MAX_BATCH", value_name = "PAIRS")]
    pub max_batch: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, clap::Args, Serialize)]
pub struct ServerLimits {
    #[command(flatten)]
    #[serde(flatten)]
    pub scene: Limits,
    /// The largest request body, in MiB.
    #[arg(long, env = "EDSGM_MAX_BODY_MIB", default_value = "64", value_name = "MIB")]
    pub max_body_mib: NonZeroU32,
    /// The most requests in the server at once, from upload to answer. More get 429.
    #[arg(long, env = "EDSGM_MAX_QUEUE", default_value = "128", value_name = "REQUESTS")]
    pub max_queue: NonZeroU32,
    /// The memory for request bodies, and as much again for decoding photos, in MiB. A request that
    /// needs more than all of it runs alone.
    #[arg(long, env = "EDSGM_MEMORY_MIB", default_value = "512", value_name = "MIB")]
    pub memory_mib: NonZeroU32,
    /// The time that a request may take, upload included, before it gets 504.
    #[arg(long, env = "EDSGM_TIMEOUT_SECONDS", default_value = "60", value_name = "SECONDS")]
    pub timeout_seconds: NonZeroU32,
}
