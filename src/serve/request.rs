//! A request as every protocol gives it: its checks, and its decoding into a task.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use super::admission::{Admission, Ticket};
use super::config::ServerLimits;
use super::engine::Task;
use super::error::{ApiError, Code};
use crate::matching::{MatchOptions, Pair};
use crate::scene::{self, Framing, Limits, Overview, Photo, Point, Rect, Scene};

/// The bytes in a cell of a soft matching, and in the same as JSON, in a buffer that doubles.
const CELL_BYTES: u64 = 4;
const WRITTEN_CELL_BYTES: u64 = 24;

pub struct SideRequest {
    /// Its name in errors, such as `source` or `images[2]`.
    pub name: String,
    pub image: Bytes,
    pub keypoints: Vec<Point>,
    pub bbox: Option<Rect>,
}

pub enum Request {
    Match([SideRequest; 2], MatchOptions),
    Transfer([SideRequest; 2]),
    Set(Vec<SideRequest>),
}

/// A request that has passed every check that its photos' headers allow.
pub struct Checked {
    request: Request,
    /// The memory to decode each photo.
    costs: Vec<u64>,
}

impl Request {
    pub fn check(self, limits: &ServerLimits) -> Result<Checked, ApiError> {
        let labelled = |side: &SideRequest| {
            side.with_photo(&limits.scene.limits(), |photo| {
                scene::checked_crop(
                    photo.bounds(),
                    &side.keypoints,
                    side.bbox,
                    &limits.scene.limits(),
                )?;
                Ok(photo.decoding_cost())
            })
        };
        let costs = match &self {
            Self::Match([source, target], _) => vec![labelled(source)?, labelled(target)?],
            Self::Transfer([_, target]) if !target.keypoints.is_empty() => {
                let message =
                    "the target of a transfer has no keypoints; leave them out, or use /match";
                return Err(Code::UnknownField.because(message).at("target.keypoints"));
            }
            Self::Transfer([source, target]) => {
                vec![
                    labelled(source)?,
                    target.with_photo(&limits.scene.limits(), |photo| Ok(photo.decoding_cost()))?,
                ]
            }
            Self::Set(sides) => {
                limits
                    .set
                    .limits()
                    .check(sides.len(), sides.iter().map(|side| side.keypoints.len()).sum())?;
                sides.iter().map(labelled).collect::<Result<_, _>>()?
            }
        };
        Ok(Checked { request: self, costs })
    }
}

impl SideRequest {
    fn with_photo<T>(
        &self,
        limits: &Limits,
        task: impl FnOnce(&Photo) -> crate::Result<T>,
    ) -> Result<T, ApiError> {
        Photo::open(&self.image, limits)
            .and_then(|photo| task(&photo))
            .map_err(|error| ApiError::in_side(&self.name, error))
    }
}

impl Checked {
    /// The bytes that the request holds once decoded: its crops and its answer.
    pub fn footprint(&self, side: u32) -> u64 {
        let crops = self.costs.len() as u64 * u64::from(3 * side * side);
        crops
            + match &self.request {
                Request::Match([source, target], options) => {
                    let cell =
                        CELL_BYTES + if options.return_matrix { WRITTEN_CELL_BYTES } else { 0 };
                    (source.keypoints.len() * target.keypoints.len()) as u64 * cell
                }
                Request::Transfer(_) => Overview::MOST_BYTES,
                Request::Set(_) => 0,
            }
    }

    pub async fn decode(self, decoder: &Decoder<'_>) -> Result<Task, ApiError> {
        let costs = self.costs;
        let _in_line = decoder.admission.join_backlog(costs.iter().sum())?;
        Ok(match self.request {
            Request::Match([source, target], options) => {
                let (source, target) =
                    tokio::join!(decoder.scene(source, costs[0]), decoder.scene(target, costs[1]));
                Task::Match(Pair { source: source?, target: target?, options })
            }
            Request::Transfer([source, target]) => {
                let target =
                    decoder.decode(target, costs[1], |photo, side| Overview::new(photo, side.bbox));
                let (source, target) =
                    tokio::join!(decoder.framed(source, costs[0], Scene::to_transfer), target);
                Task::Transfer(source?, target?)
            }
            Request::Set(sides) => {
                // A few at a time, so that other requests' photos get their turn.
                let scenes = stream::iter(sides.into_iter().zip(costs))
                    .map(|(side, cost)| decoder.scene(side, cost));
                Task::Set(scenes.buffered(rayon::current_num_threads()).try_collect().await?)
            }
        })
    }
}

pub struct Decoder<'a> {
    pub admission: &'a Admission,
    pub ticket: &'a Ticket,
    pub limits: Limits,
    /// The model's crop size.
    pub side: u32,
}

impl Decoder<'_> {
    async fn scene(&self, side: SideRequest, cost: u64) -> Result<Scene, ApiError> {
        self.framed(side, cost, Scene::new).await
    }

    async fn framed(
        &self,
        side: SideRequest,
        cost: u64,
        frame: Framing,
    ) -> Result<Scene, ApiError> {
        let (size, limits) = (self.side, self.limits);
        self.decode(side, cost, move |photo, side| {
            frame(photo, &side.keypoints, side.bbox, size, &limits)
        })
        .await
    }

    async fn decode<T: Send + 'static>(
        &self,
        side: SideRequest,
        cost: u64,
        task: impl FnOnce(&Photo, &SideRequest) -> crate::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (memory, limits) = (self.admission.decoding_memory(cost).await?, self.limits);
        blocking(self.ticket, move || {
            let _held = memory;
            side.with_photo(&limits, |photo| task(photo, &side))
        })
        .await
    }
}

/// Runs work that would hold up the async threads, unless its client has gone by its turn.
pub async fn blocking<T: Send + 'static>(
    ticket: &Ticket,
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let ((reply, result), ticket, span) =
        (oneshot::channel(), ticket.clone(), tracing::Span::current());
    tokio::task::spawn_blocking(move || {
        if !reply.is_closed() {
            let result = span.in_scope(work);
            drop(ticket);
            reply.send(result).ok();
        }
    });
    result.await.map_err(|_| ApiError::internal("a blocking task panicked"))?
}
