//! What the programs do with the network, against listeners on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::cli::match_examples;
use crate::fixtures::{MATCHER, example_request};
use crate::harness::{Run, Server, send, signal};

/// The first byte of a TLS handshake record.
const TLS_HANDSHAKE: u8 = 0x16;

/// A match with an empty cache, and with no proxy of the caller's.
fn match_with_empty_cache(cache: &tempfile::TempDir) -> Command {
    let mut command = match_examples();
    command.env("HF_HUB_CACHE", cache.path()).env_remove("HF_HUB_OFFLINE");
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command
}

#[test]
fn a_download_asks_the_proxy_for_the_pinned_revision_at_the_endpoint() -> anyhow::Result<()> {
    let cache = tempfile::tempdir()?;
    let endpoint = TcpListener::bind("127.0.0.1:0")?;
    let endpoint_url = format!("http://{}", endpoint.local_addr()?);
    let proxy = TcpListener::bind("127.0.0.1:0")?;
    let proxy_url = format!("http://{}", proxy.local_addr()?);
    let request = std::thread::spawn(move || {
        let (mut stream, _) = proxy.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(|line| line.unwrap());
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        stream.write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\n").unwrap();
        head[0].clone()
    });
    match_with_empty_cache(&cache)
        .env("HF_ENDPOINT", &endpoint_url)
        .env("HTTP_PROXY", proxy_url)
        .fails_with(
            "(503 Service Unavailable)); check the network and HF_ENDPOINT, or name a copy",
        );
    let file =
        "facebook/dinov2-small/resolve/ed25f3a31f01632728cabb09d1542f84ab7b0056/model.safetensors";
    assert_eq!(request.join().unwrap(), format!("GET {endpoint_url}/{file} HTTP/1.1"));
    Ok(())
}

#[test]
fn a_cached_backbone_loads_with_no_certificates() -> anyhow::Result<()> {
    std::sync::LazyLock::force(&MATCHER);
    let empty = tempfile::tempdir()?;
    let no_certificates =
        [("SSL_CERT_FILE", empty.path().join("none")), ("SSL_CERT_DIR", empty.path().to_owned())];
    match_examples().envs(no_certificates).succeeds();
    Ok(())
}

#[test]
fn traces_go_to_an_https_collector_over_tls() -> anyhow::Result<()> {
    let collector = TcpListener::bind("127.0.0.1:0")?;
    let server =
        Server::start(&["--otlp-endpoint", &format!("https://{}", collector.local_addr()?)]);
    assert_eq!(send(server.post().json(&example_request())).0, 200);
    // The server sends its last traces as it stops.
    signal(&server.process, "TERM");
    collector.set_nonblocking(true)?;
    let mut connection = None;
    crate::harness::wait_until(|| {
        connection = collector.accept().ok();
        connection.is_some()
    });
    let (mut stream, _) = connection.unwrap();
    stream.set_nonblocking(false)?;
    let mut first_byte = [0];
    stream.read_exact(&mut first_byte)?;
    assert_eq!(first_byte, [TLS_HANDSHAKE]);
    Ok(())
}
