//! A bare HTTP/1.1 client, which takes little from the server's cores.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// A request as it goes over the wire.
pub struct Request(pub Vec<u8>);

pub struct Connection(BufReader<TcpStream>);

impl Request {
    pub fn post(path: &str, content_type: &str, body: &[u8]) -> Self {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        Self([head.as_bytes(), body].concat())
    }
}

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Returns the answer's status, and how long it took.
    pub fn send(&mut self, request: &Request) -> Result<(u16, Duration)> {
        let start = Instant::now();
        self.begin(request, usize::MAX)?;
        let (status, _) = self.read_answer()?;
        Ok((status, start.elapsed()))
    }

    /// Sends at most `length` bytes of a request, and does not wait for an answer.
    pub fn begin(&mut self, request: &Request, length: usize) -> Result<()> {
        Ok(self.0.get_mut().write_all(&request.0[..length.min(request.0.len())])?)
    }

    /// The value of one series in /metrics.
    pub fn metric(&mut self, series: &str) -> Result<f64> {
        self.0.get_mut().write_all(b"GET /metrics HTTP/1.1\r\nHost: bench\r\n\r\n")?;
        let text = String::from_utf8(self.read_answer()?.1)?;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("the server has no metric {series}"))?.parse()?)
    }

    fn read_answer(&mut self) -> Result<(u16, Vec<u8>)> {
        let head = Vec::from_iter(
            self.0.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))
            .context("the server gave no answer")?;
        let mut body = vec![0; length.parse()?];
        self.0.read_exact(&mut body)?;
        Ok((head[0][9..12].parse()?, body))
    }
}
