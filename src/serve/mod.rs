//! The server: requests are decoded in parallel, wait in one queue, and are matched by one worker.

mod admission;
mod calls;
mod config;
mod connections;
mod context;
mod edge;
mod engine;
mod error;
#[cfg(feature = "internals")]
mod fuzzing;
mod grpc;
mod http;
mod lifecycle;
mod metrics;
mod observe;
mod service;
mod templates;
mod upload;
mod worker;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use config::ServeConfig;
#[cfg(feature = "internals")]
pub use fuzzing::accepts_request;
use tokio::net::TcpListener;

use self::engine::CheckedMatcher;

/// Serves until SIGTERM or Ctrl-C, then answers what it has accepted and returns. It fails if the
/// model cannot be loaded or the worker dies.
pub fn serve(config: ServeConfig) -> Result<()> {
    let cores = rayon::current_num_threads();
    // The blocking threads are those of the two lanes.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.div_ceil(4))
        .max_blocking_threads(2 * cores)
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let listener = TcpListener::bind(&config.listen).await.with_context(|| {
            format!("cannot listen on {}; choose another address with --listen", config.listen)
        })?;
        lifecycle::run(
            listener,
            config,
            Arc::new(|config| Ok(Box::new(CheckedMatcher::load(config)?))),
        )
        .await
    });
    runtime.shutdown_background();
    result
}
