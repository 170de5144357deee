//! The request parsers, for the fuzz targets.

use bytes::Bytes;

use super::calls::{Arguments, Call, Field, MatchPair, MatchSet, TransferKeypoints};
use super::config::ServerLimits;
use super::error::ApiError;
use super::{ServeConfig, grpc, http};

/// Whether any call would accept this body as far as decoding its photos. `content_type` may also
/// be `application/grpc`.
pub fn parse_any(content_type: &str, body: &[u8], config: &ServeConfig) -> bool {
    let limits = &config.limits;
    let parse = |fields| match content_type {
        "application/grpc" => grpc::parse(Bytes::copy_from_slice(body), fields, limits),
        _ => http::parse(content_type, Bytes::copy_from_slice(body), fields, limits),
    };
    accepts::<MatchPair>(parse, limits)
        | accepts::<TransferKeypoints>(parse, limits)
        | accepts::<MatchSet>(parse, limits)
}

fn accepts<C: Call>(
    parse: impl Fn(&'static [Field]) -> Result<Arguments, ApiError>,
    limits: &ServerLimits,
) -> bool {
    parse(C::FIELDS).and_then(|arguments| C::check(arguments, limits)).is_ok()
}
