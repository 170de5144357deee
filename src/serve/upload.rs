//! Reading a request's body, within the limits on size, memory and time.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::time::timeout;

use super::admission::{Reservation, UploadProgress};
use super::config::ServerLimits;
use super::error::{ApiError, Code};

/// What a request holds before any of its body has come: its headers and its task.
const OVERHEAD_BYTES: u64 = 16 << 10;
/// Fewer bytes than this are a trickle, which does not keep an upload from counting as stalled when
/// memory is short.
const ADVANCE_BYTES: u64 = 16 << 10;

/// A body that may not have been read to its end.
pub struct Upload {
    /// Absent once nothing more will come.
    chunks: Option<BoxStream<'static, Result<Bytes, ApiError>>>,
    declared_length: Option<u64>,
    limits: ServerLimits,
}

impl Upload {
    pub fn new<E>(
        chunks: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
        declared_length: Option<u64>,
        limits: ServerLimits,
    ) -> Self {
        let cut_off = |_| Code::MalformedBody.because("the body was cut off; send it again");
        Self { chunks: Some(chunks.map_err(cut_off).boxed()), declared_length, limits }
    }

    /// Memory is reserved as the bytes arrive, so a length that is only declared costs nothing.
    pub async fn read(&mut self, memory: &Reservation) -> Result<Bytes, ApiError> {
        let most_mib = self.limits.max_body_mib.get();
        let most = u64::from(most_mib) << 20;
        let check_length = |length: u64| {
            if length <= most {
                return Ok(());
            }
            Err(Code::BodyTooLarge.because(format!(
                "the body is past the limit of {most_mib} MiB; send smaller photos, or raise --max-body-mib"
            )))
        };
        let expected = self.declared_length.unwrap_or(most);
        check_length(expected)?;

        let mut progress = UploadProgress { remaining: expected, advanced_at: Instant::now() };
        memory.resize_upload(OVERHEAD_BYTES, progress)?;
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(memory).await? {
            let length = (body.len() + chunk.len()) as u64;
            check_length(length)?;
            progress.remaining = expected.saturating_sub(length);
            if length / ADVANCE_BYTES > body.len() as u64 / ADVANCE_BYTES {
                progress.advanced_at = Instant::now();
            }
            let capacity = length.next_power_of_two().min(expected).max(length);
            memory.resize_upload(OVERHEAD_BYTES + capacity, progress)?;
            body.reserve_exact(capacity as usize - body.len());
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    async fn next_chunk(&mut self, memory: &Reservation) -> Result<Option<Bytes>, ApiError> {
        let Some(chunks) = &mut self.chunks else { return Ok(None) };
        let patience = self.limits.stall();
        let chunk = tokio::select! {
            chunk = timeout(patience, chunks.try_next()) => chunk.unwrap_or_else(|_| Err(stalled(patience))),
            () = memory.evicted() => return Err(ApiError::queue_full()),
        };
        if !matches!(chunk, Ok(Some(_))) {
            self.chunks = None;
        }
        chunk
    }
}

fn stalled(patience: Duration) -> ApiError {
    Code::UploadStalled.because(format!(
        "no more of the body came for {patience:?}; send it again, or raise --stall-seconds"
    ))
}

/// Many clients send the whole body before they read. If the connection closed on them, they would
/// see a broken pipe and not the refusal, so the rest is read and thrown away.
impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut chunks) = self.chunks.take() else { return };
        let patience = self.limits.stall();
        tokio::spawn(timeout(self.limits.timeout(), async move {
            while let Ok(Some(Ok(_))) = timeout(patience, chunks.next()).await {}
        }));
    }
}
