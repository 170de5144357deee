//! The server's calls, each in a file of its own. They know no wire format.
//!
//! To add one, implement [`Call`] in a new file, list it in `http::endpoints` and `grpc::calls`, and
//! describe its answer in `http/schemas.json` and its messages in `proto/`.

mod fields;
mod learn;
mod match_pair;
mod match_set;
mod photo;
mod sources;
mod transfer;

pub use fields::{Arguments, CountLimit, Field, Keypoints, Kind, PhotoList};
pub use learn::{Learn, TemplateFile};
pub use match_pair::MatchPair;
pub use match_set::MatchSet;
pub use photo::{ABSENT, SentPhoto};
pub use transfer::TransferKeypoints;

use super::config::ServerLimits;
use super::context::RequestContext;
use super::error::ApiError;

/// A request of one kind that has passed its checks.
pub trait Call: Sized + Send + 'static {
    type Reply: Send + 'static;

    /// What a request may hold. The parsers of JSON, forms and protobuf and the OpenAPI document all
    /// follow this list. Protobuf numbers the fields in this order, from 1.
    const FIELDS: &'static [Field];

    /// Makes every check that is possible without decoding a photo. It may block.
    fn check(arguments: Arguments, limits: &ServerLimits) -> Result<Self, ApiError>;

    /// What the request will hold besides its body, for a model whose crops have this side.
    fn footprint(&self, image_size: u32) -> Footprint;

    /// Decodes the photos, and has the worker do the rest.
    fn answer(
        self,
        context: &mut RequestContext,
    ) -> impl Future<Output = Result<Self::Reply, ApiError>> + Send;
}

/// Memory that is reserved for a request, in bytes.
pub struct Footprint {
    /// The decoded photos, and the results on the way to the answer.
    pub working: u64,
    /// The answer as it is written out. This may be zero for an answer of a few kilobytes.
    pub answer: u64,
}

/// The bytes in a scene's pixels.
fn crop_bytes(image_size: u32) -> u64 {
    3 * u64::from(image_size).pow(2)
}
