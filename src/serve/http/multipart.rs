//! Reading the parts of a `multipart/form-data` body that is already in memory.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::mpsc::{self, TryRecvError};
use std::task::Poll;

use bytes::Bytes;
use futures_util::{FutureExt, stream};

use crate::serve::error::{ApiError, Code, excerpt};

/// multer gets the body in pieces of this size.
const PIECE_BYTES: usize = 16 << 10;
/// The most pieces that a part's headers may take. multer has no such limit, and parsing megabytes
/// of headers takes it many times their size.
const MOST_HEADER_PIECES: usize = 4;

pub struct Parts {
    parser: multer::Multipart<'static>,
    unread: Bytes,
    /// Dropped at the end of the body, which tells the parser so.
    feed: Option<mpsc::Sender<Bytes>>,
}

pub struct Part(multer::Field<'static>);

impl Part {
    pub fn name(&self) -> &str {
        self.0.name().unwrap_or_default()
    }
}

impl Parts {
    pub fn new(content_type: &str, body: Bytes) -> Result<Self, ApiError> {
        let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
        let (feed, pieces) = mpsc::channel();
        let pieces = stream::poll_fn(move |_| match pieces.try_recv() {
            Ok(piece) => Poll::Ready(Some(Ok::<Bytes, Infallible>(piece))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        });
        Ok(Self {
            parser: multer::Multipart::new(pieces, boundary),
            unread: body,
            feed: Some(feed),
        })
    }

    /// The next part, of which only the headers have been read.
    pub fn next_part(&mut self) -> Result<Option<Part>, ApiError> {
        let part = self.parser.next_field();
        let part = feed_until_done(part, &mut self.unread, &mut self.feed, MOST_HEADER_PIECES)?;
        Ok(part.map(Part))
    }

    pub fn contents(&mut self, part: Part) -> Result<Bytes, ApiError> {
        let most_pieces = self.unread.len().div_ceil(PIECE_BYTES) + 1;
        feed_until_done(part.0.bytes(), &mut self.unread, &mut self.feed, most_pieces)
    }
}

/// Polls `step`, and gives the parser another piece whenever it needs more.
fn feed_until_done<T>(
    step: impl Future<Output = multer::Result<T>>,
    unread: &mut Bytes,
    feed: &mut Option<mpsc::Sender<Bytes>>,
    most_pieces: usize,
) -> Result<T, ApiError> {
    let mut step = pin!(step);
    for _ in 0..=most_pieces {
        if let Some(outcome) = step.as_mut().now_or_never() {
            return outcome.map_err(malformed);
        }
        if let Some(sender) = feed {
            sender.send(unread.split_to(PIECE_BYTES.min(unread.len()))).ok();
        }
        feed.take_if(|_| unread.is_empty());
    }
    Err(malformed("no part starts where one should, or its headers are too long"))
}

fn malformed(cause: impl ToString) -> ApiError {
    Code::MalformedBody.because(format!(
        "this is not valid multipart/form-data ({}); let the client write the Content-Type and its boundary",
        excerpt(&cause.to_string())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: Vec<u8>) -> Result<Vec<Bytes>, ApiError> {
        let mut parts = Parts::new("multipart/form-data; boundary=edge", body.into())?;
        let mut contents = Vec::new();
        while let Some(part) = parts.next_part()? {
            contents.push(parts.contents(part)?);
        }
        Ok(contents)
    }

    #[test]
    fn parts_are_whole_wherever_a_piece_ends() {
        let header = b"--edge\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n";
        for length in PIECE_BYTES - 200..PIECE_BYTES {
            let first = Vec::from_iter(b"\r\n--edg\r".iter().copied().cycle().take(length));
            let body = [header, &first[..], b"\r\n", header, b"second\r\n--edge--\r\n"].concat();
            assert_eq!(read(body).unwrap(), [&first[..], b"second"]);
        }
    }
}
