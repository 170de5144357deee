//! A frozen backbone's features, computed once and kept on disk, so that memory does not grow with
//! the dataset.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use sha2::{Digest, Sha256};

use crate::model::Model;
use crate::scene::{Graph, Scene};
use crate::store::SavedModel;

/// A hash of everything that determines a scene's features, so that an entry is never stale.
pub type Key = [u8; 32];

pub struct FeatureCache {
    folder: PathBuf,
    /// The hash of the backbone's identity, which each key continues from.
    hash: Sha256,
    channels: usize,
}

impl FeatureCache {
    /// For the backbone of `model`, which was loaded from `saved`.
    pub fn new(folder: &Path, saved: &SavedModel, model: &Model) -> Result<Self> {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let kind = saved.config.backbone;
        let mut hash = Sha256::new_with_prefix(format!(
            "{} {kind:?} {} {:?}",
            env!("CARGO_PKG_VERSION"),
            model.backbone.precision(),
            model.backbone.int8_kernel()
        ));
        hash.update(saved.backbone_tuning()?.unwrap_or_default());
        Ok(Self { folder: folder.to_owned(), hash, channels: kind.channels() })
    }

    /// Stores the features of those `scenes` that are not stored yet, and gives every scene's key.
    pub fn fill(&self, model: &Model, scenes: &[Scene]) -> Result<Vec<Key>> {
        let keys: Vec<Key> = scenes.iter().map(|scene| self.key(scene)).collect();
        let is_stored = |scene: &Scene, key| {
            let length = (scene.graph.node_count() * self.channels * size_of::<f32>()) as u64;
            self.path(key).metadata().is_ok_and(|file| file.len() == length)
        };
        let missing =
            Vec::from_iter(scenes.iter().zip(&keys).filter(|(scene, key)| !is_stored(scene, key)));
        let described = describe(model, missing.iter().map(|&(scene, _)| scene))?;
        for (features, (_, key)) in described.iter().zip(missing) {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(bytemuck::cast_slice(&features.flatten_all()?.to_vec1::<f32>()?))
                .context("cannot store features")?;
            file.persist(self.path(key))?;
        }
        Ok(keys)
    }

    /// `[points, channels]`, in the order in which the scene's keypoints were given.
    pub fn read(&self, key: &Key) -> Result<Tensor> {
        let bytes = std::fs::read(self.path(key)).context("cannot read stored features")?;
        Ok(Tensor::from_vec(
            bytemuck::pod_collect_to_vec::<u8, f32>(&bytes),
            ((), self.channels),
            &Device::Cpu,
        )?)
    }

    /// Only some rows of [`Self::read`]'s result.
    pub fn read_rows(&self, key: &Key, rows: &[usize]) -> Result<Tensor> {
        let file = std::fs::File::open(self.path(key)).context("cannot read stored features")?;
        let mut values = vec![0f32; rows.len() * self.channels];
        for (row, out) in rows.iter().zip(values.chunks_exact_mut(self.channels)) {
            let offset = row * size_of_val(out);
            file.read_exact_at(bytemuck::cast_slice_mut(out), offset as u64)?;
        }
        Ok(Tensor::from_vec(values, ((), self.channels), &Device::Cpu)?)
    }

    fn key(&self, Scene { pixels, graph }: &Scene) -> Key {
        let hash = self
            .hash
            .clone()
            .chain_update(pixels.as_raw())
            .chain_update(bytemuck::cast_slice(&graph.in_crop));
        hash.chain_update(bytemuck::cast_slice(&graph.order)).finalize().into()
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(hex::encode(key))
    }
}

/// Each scene's `[points, channels]` features, in the order in which its keypoints were given.
pub fn describe<'a>(
    model: &Model,
    scenes: impl IntoIterator<Item = &'a Scene>,
) -> Result<Vec<Tensor>> {
    let scenes = Vec::from_iter(scenes);
    let as_given = |(features, scene): (Tensor, &Scene)| {
        let mut nodes = Vec::from_iter(0..scene.graph.node_count() as u32);
        nodes.sort_by_key(|&node| scene.graph.order[node as usize]);
        Ok(features.index_select(&Tensor::new(nodes, features.device())?, 0)?)
    };
    model.backbone.features(&scenes)?.into_iter().zip(scenes).map(as_given).collect()
}

/// Runs `task` on the scenes that are present, all in one call, and leaves the gaps where they were.
pub fn map_present<T>(
    scenes: Vec<Option<Scene>>,
    task: impl FnOnce(&[Scene]) -> Result<Vec<T>>,
) -> Result<Vec<Option<T>>> {
    let is_present = Vec::from_iter(scenes.iter().map(Option::is_some));
    let mut results = task(&Vec::from_iter(scenes.into_iter().flatten()))?.into_iter();
    Ok(is_present.into_iter().map(|present| if present { results.next() } else { None }).collect())
}

/// The features of `graph`'s nodes, where its keypoint k is row `rows[k]` of `features`.
pub fn of_nodes(features: &Tensor, rows: &[usize], graph: &Graph) -> Result<Tensor> {
    let rows = graph.order.iter().map(|&keypoint| rows[keypoint] as u32);
    Ok(features.index_select(&Tensor::from_iter(rows, features.device())?, 0)?)
}
