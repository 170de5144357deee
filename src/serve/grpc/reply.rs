//! Answers as protobuf messages.

use super::proto;
use crate::matching::{Matching, Tracks, Transfer};
use crate::serve::calls::TemplateFile;
use crate::serve::service::Info;

impl From<Matching> for proto::MatchResponse {
    fn from(matching: Matching) -> Self {
        let Matching { model, matches, unmatched_source, unmatched_target, matrix } = matching;
        let indices = |indices: Vec<usize>| indices.into_iter().map(|index| index as u32).collect();
        let matches = matches.into_iter().map(|found| proto::Match {
            source: found.source as u32,
            target: found.target as u32,
            confidence: found.confidence,
            entropy: found.entropy,
        });
        Self {
            model,
            matches: matches.collect(),
            unmatched_source: indices(unmatched_source),
            unmatched_target: indices(unmatched_target),
            matrix: matrix.into_iter().flatten().map(|cells| proto::MatrixRow { cells }).collect(),
        }
    }
}

impl From<TemplateFile> for proto::LearnResponse {
    fn from(TemplateFile(bytes): TemplateFile) -> Self {
        Self { template: bytes.into() }
    }
}

impl From<Transfer> for proto::TransferResponse {
    fn from(transfer: Transfer) -> Self {
        let keypoints = transfer.keypoints.into_iter().map(|found| proto::TransferredPoint {
            position: Some(proto::Point { x: found.position[0], y: found.position[1] }),
            confidence: found.confidence,
        });
        Self { model: transfer.model, keypoints: keypoints.collect() }
    }
}

impl From<Tracks> for proto::MatchSetResponse {
    fn from(set: Tracks) -> Self {
        let index = |index: Option<usize>| index.map_or(-1, |index| index as i32);
        let tracks = set
            .tracks
            .into_iter()
            .map(|track| proto::Track { keypoints: track.into_iter().map(index).collect() });
        Self { model: set.model, tracks: tracks.collect() }
    }
}

impl From<Info> for proto::InfoResponse {
    fn from(Info { version, model, limits }: Info) -> Self {
        Self {
            version: version.to_owned(),
            model: model.model,
            device: model.device,
            precision: model.precision.to_owned(),
            limits: limits.into_iter().collect(),
        }
    }
}
