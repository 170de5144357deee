//! The server's life: loading, reloading on SIGHUP, and draining or failing.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use axum::middleware;
use axum::response::IntoResponse;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tower_http::catch_panic::CatchPanicLayer;

use super::config::ServeConfig;
use super::error::ApiError;
use super::service::{Service, State};
use super::worker::{Loader, Worker};
use super::{connections, grpc, http, observe};

/// The time that answers get to leave after a failure.
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub async fn run(listener: TcpListener, config: ServeConfig, load: Loader) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    exit_on_second_signal()?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let service = Arc::new(Service::new(config)?);
    let routes = http::routes(&service)?
        .merge(grpc::routes(&service)?)
        .layer(CatchPanicLayer::custom(|_| {
            ApiError::internal("a handler panicked").into_response()
        }))
        .layer(middleware::from_fn_with_state(service.clone(), observe::observe));

    let timeout = service.config.limits.timeout();
    let (close, closed) = tokio::sync::watch::channel(());
    let connections = tokio::spawn(connections::serve(
        listener,
        routes,
        service.state.subscribe(),
        timeout,
        closed,
    ));
    let stop = async {
        let notice = tokio::select! {
            _ = terminate.recv() => service.config.drain_seconds,
            _ = interrupt.recv() => 0,
        };
        drain(&service, Duration::from_secs(notice.into())).await;
    };
    let result = tokio::select! {
        () = stop => Ok(()),
        Err(error) = keep_model(&service, load, hangup) => Err(error),
    };
    if result.is_err() {
        service.state.send_replace(State::Failed);
    }
    drop(close);
    tokio::time::timeout(if result.is_ok() { timeout } else { GRACE_AFTER_FAILURE }, connections)
        .await
        .ok();
    result
}

/// The first SIGTERM or Ctrl-C starts the drain. The next one ends the process from the signal's
/// handler, whatever its threads are doing, with the exit code that a shell gives for that signal.
fn exit_on_second_signal() -> std::io::Result<()> {
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, signalled.clone())?;
        signal_hook::flag::register(signal, signalled.clone())?;
    }
    Ok(())
}

/// The listener stays open throughout, so that probes and latecomers get an answer.
async fn drain(service: &Service, notice: Duration) {
    tracing::info!(requests = service.admission.depth(), "draining");
    let worker = service.state.borrow().worker();
    if let Ok(worker) = worker {
        service.state.send_replace(State::Leaving(worker));
        tokio::time::sleep(notice).await;
    }
    service.state.send_replace(State::Closed);
    while service.admission.uploads() > 0 || service.admission.depth() > 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Loads the model, and again at each SIGHUP, beside the one that is serving. It ends only when the
/// first load fails or a worker dies.
async fn keep_model(service: &Service, load: Loader, mut hangup: Signal) -> Result<Infallible> {
    let start = || Worker::start(load.clone(), service.config.clone(), service.metrics.clone());
    let mut loads = JoinSet::new();
    let mut watches = JoinSet::new();
    loads.spawn(start());
    loop {
        tokio::select! {
            Some(()) = hangup.recv(), if loads.is_empty() => drop(loads.spawn(start())),
            Some(ended) = watches.join_next() => ended??,
            Some(loaded) = loads.join_next() => match loaded? {
                Ok((worker, watch)) => {
                    if !watches.is_empty() {
                        service.metrics.reloads.with_label_values(&["ok"]).inc();
                    }
                    watches.spawn(watch);
                    swap_in(service, worker);
                }
                Err(error) if matches!(*service.state.borrow(), State::Starting) => return Err(error),
                Err(error) => {
                    tracing::error!(cause = format!("{error:#}"), "the reload failed, so the old model goes on serving");
                    service.metrics.reloads.with_label_values(&["failed"]).inc();
                }
            },
        }
    }
}

fn swap_in(service: &Service, worker: Worker) {
    service.state.send_modify(|state| {
        if matches!(state, State::Starting | State::Ready(_)) {
            service.metrics.set_model(&worker.info);
            *state = State::Ready(Arc::new(worker));
            tracing::info!("ready");
        }
    });
}

#[cfg(test)]
mod tests;
