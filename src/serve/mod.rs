//! The server: requests are decoded in parallel, wait in one queue, and are matched by one worker.

mod config;
mod error;
mod http;
mod metrics;
mod queue;
mod service;
mod worker;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use config::ServeConfig;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::service::Service;

/// Serves until SIGTERM or Ctrl-C, then answers what it has accepted and returns. It fails if the
/// model cannot be loaded or the worker dies.
pub fn serve(config: ServeConfig) -> Result<()> {
    let cores = rayon::current_num_threads();
    // Blocking threads do the decoding, so their number bounds how many photos decode at once.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.div_ceil(4))
        .max_blocking_threads(cores)
        .enable_all()
        .build()?;
    runtime.block_on(run(config))
}

async fn run(config: ServeConfig) -> Result<()> {
    let listener = TcpListener::bind(&config.listen).await.with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", config.listen)
    })?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!("listening on http://{}", listener.local_addr()?);

    let (sender, receiver) = queue::channel();
    let service = Arc::new(Service::new(config, sender)?);
    let mut worker = worker::spawn(service.clone(), receiver)?;
    let (report, failure) = std::sync::mpsc::channel();
    let draining = service.clone();
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            stopped = &mut worker => drop(report.send(stopped.unwrap_or_else(|_| anyhow::anyhow!("the worker panicked")))),
        }
        draining.drain();
    };
    http::serve(listener, service, shutdown).await?;
    failure.try_recv().map_or(Ok(()), Err)
}
