//! The request parsers, for the fuzz targets.

use std::sync::LazyLock;

use bytes::Bytes;
use clap::{Args, Command, FromArgMatches};

use super::calls::{Arguments, Call, Field, Learn, MatchPair, MatchSet, TransferKeypoints};
use super::config::ServerLimits;
use super::error::ApiError;
use super::{ServeConfig, grpc, http};

static DEFAULTS: LazyLock<ServeConfig> = LazyLock::new(|| {
    let no_flags = ServeConfig::augment_args(Command::new("serve")).get_matches_from(["serve"]);
    ServeConfig::from_arg_matches(&no_flags).expect("every flag has a default")
});

/// Whether any call of a server with the default limits would accept this body, as far as decoding
/// its photos. `content_type` may also be `application/grpc`.
pub fn accepts_request(content_type: &str, body: &[u8]) -> bool {
    let limits = &DEFAULTS.limits;
    let parse = |fields| match content_type {
        "application/grpc" => grpc::parse(Bytes::copy_from_slice(body), fields, limits),
        _ => http::parse(content_type, Bytes::copy_from_slice(body), fields, limits),
    };
    accepts::<MatchPair>(parse, limits)
        | accepts::<TransferKeypoints>(parse, limits)
        | accepts::<Learn>(parse, limits)
        | accepts::<MatchSet>(parse, limits)
}

fn accepts<C: Call>(
    parse: impl Fn(&'static [Field]) -> Result<Arguments, ApiError>,
    limits: &ServerLimits,
) -> bool {
    parse(C::FIELDS).and_then(|arguments| C::check(arguments, limits)).is_ok()
}
