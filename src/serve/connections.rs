//! Accepting connections, HTTP/1.1 and HTTP/2 alike, and closing them.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request, Version};
use axum::serve::Listener;
use futures_util::TryFutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tower::ServiceExt;

use super::service::State;

/// Each connection holds buffers. Further ones wait in the listener's backlog.
const MOST_CONNECTIONS: usize = 2048;
const READ_BUFFER: usize = 128 << 10;
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(75);

/// Serves until the sender of `closed` is dropped, then until the connections have ended.
pub async fn serve(
    mut listener: TcpListener,
    routes: Router,
    state: watch::Receiver<State>,
    timeout: Duration,
    mut closed: watch::Receiver<()>,
) {
    let mut open = JoinSet::new();
    let idle = IDLE.max(timeout + Duration::from_secs(5));
    loop {
        tokio::select! {
            (stream, _) = Listener::accept(&mut listener), if open.len() < MOST_CONNECTIONS => {
                open.spawn(connection(stream, routes.clone(), state.clone(), idle, closed.clone()));
            }
            Some(_) = open.join_next() => {}
            _ = closed.changed() => break,
        }
    }
    drop(listener);
    while open.join_next().await.is_some() {}
}

/// A connection that starts no request for a whole period of `idle` is closed. That also ends those
/// that trickle their headers or never read their answer. While the server drains, an answer
/// also ends its connection, so that the client's next one can go to another server.
async fn connection(
    stream: TcpStream,
    routes: Router,
    state: watch::Receiver<State>,
    idle: Duration,
    mut closed: watch::Receiver<()>,
) {
    stream.set_nodelay(true).ok();
    let used = Arc::new(AtomicBool::new(false));
    let go_away = Arc::new(Notify::new());
    let mark_used = used.clone();
    let send_away = go_away.clone();
    let routes = tower::service_fn(move |request: Request<_>| {
        mark_used.store(true, Ordering::Relaxed);
        let is_http2 = request.version() == Version::HTTP_2;
        let state = state.clone();
        let send_away = send_away.clone();
        routes.clone().oneshot(request).map_ok(move |mut response| {
            if matches!(*state.borrow(), State::Leaving(_) | State::Closed) {
                if is_http2 {
                    send_away.notify_one();
                } else {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
            }
            response
        })
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(READ_BUFFER);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    loop {
        tokio::select! {
            _ = &mut connection => return,
            () = go_away.notified() => break,
            _ = closed.changed() => break,
            () = tokio::time::sleep(idle) => if !used.swap(false, Ordering::Relaxed) {
                break;
            },
        }
    }
    connection.as_mut().graceful_shutdown();
    tokio::time::timeout(idle, connection).await.ok();
}
