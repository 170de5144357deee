//! Reading a request's body within the limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;

use crate::serve::error::{ApiError, Code};

/// A body that may not have been read to its end.
pub struct Upload {
    body: Body,
    patience: Duration,
}

impl Upload {
    pub fn new(body: Body, patience: Duration) -> Self {
        Self { body, patience }
    }

    /// `reserve` is asked about the declared length first, and again whenever the body grows.
    pub async fn read(
        &mut self,
        mut reserve: impl FnMut(u64) -> Result<(), ApiError>,
    ) -> Result<Bytes, ApiError> {
        let declared = self.body.size_hint().lower();
        reserve(declared)?;
        let mut bytes = Vec::with_capacity(declared as usize);
        while let Some(frame) = self.body.frame().await {
            let frame = frame
                .map_err(|_| Code::MalformedBody.because("the body was cut off; send it again"))?;
            if let Some(data) = frame.data_ref() {
                reserve((bytes.len() + data.len()) as u64)?;
                bytes.extend_from_slice(data);
            }
        }
        self.body = Body::empty();
        Ok(bytes.into())
    }
}

/// Many clients send the whole body before they read. If the connection closed on them, they would
/// see a broken pipe and not the refusal, so the rest is read and thrown away.
impl Drop for Upload {
    fn drop(&mut self) {
        if !self.body.is_end_stream() {
            let mut body = std::mem::take(&mut self.body);
            tokio::spawn(tokio::time::timeout(self.patience, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}
