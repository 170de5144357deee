//! The weights that a backbone is built from.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;

use super::BACKBONE_PREFIX;
use super::hub::Hub;
use super::pretrained::Pretrained;
use super::published::PublishedFile;
use crate::Result;
use crate::model::BackboneKind;

/// A backbone's published weights on the CPU, with any that were fine-tuned in their place.
#[derive(Clone)]
pub struct BackboneWeights {
    pub tensors: HashMap<String, Tensor>,
}

impl BackboneWeights {
    /// Reads the published weights from `file` or, with none, from the Hugging Face cache or the Hub.
    /// `saved` is a model's own tensors.
    #[cfg(any(feature = "cli", test))]
    pub fn open(
        kind: BackboneKind,
        file: Option<&Path>,
        saved: &HashMap<String, Tensor>,
    ) -> Result<Self> {
        Self::open_with(kind, file, saved, Ok)
    }

    /// Opens the weights and gives them to `build`, which runs while another core checks their SHA-256.
    pub(super) fn open_with<T>(
        kind: BackboneKind,
        file: Option<&Path>,
        saved: &HashMap<String, Tensor>,
        build: impl FnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        let backbone = Pretrained::of(kind);
        let path = match file {
            Some(file) => file.to_owned(),
            None => Hub::from_environment()?.fetch(&backbone)?,
        };
        let published = PublishedFile::read(&path, backbone)?;
        let mut tensors = published.tensors();
        for (name, tensor) in saved {
            if let Some(published_name) = name.strip_prefix(BACKBONE_PREFIX) {
                tensors.insert(published_name.to_owned(), tensor.clone());
            }
        }
        let mut verified = Ok(());
        let built = rayon::in_place_scope(|scope| {
            scope.spawn(|_| verified = published.verify());
            build(Self { tensors })
        });
        verified.and(built)
    }

    pub fn builder(&self, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_tensors(self.tensors.clone(), DType::F32, device)
    }
}
