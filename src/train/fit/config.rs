//! A training run's settings: the TOML file that `fit` reads.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::model::{GateKind, ModelConfig};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FitConfig {
    pub seed: u64,
    /// A built-in model or a model folder whose settings and weights the run starts from.
    pub start_from: Option<String>,
    pub model: ModelConfig,
    pub data: DataConfig,
    pub views: ViewConfig,
    pub pairs: PairConfig,
    pub training: TrainingConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataConfig {
    /// The share of training photos set aside, for datasets with no validation split of their own.
    pub validation_share: f64,
    /// Categories to leave out, in any letter case, and the file names of photos to leave out.
    pub exclude: Vec<String>,
    /// Categories whose labels have no left and right, so that a mirrored view may pair with a plain
    /// one. Here and in `exclude`, `Willow/Car` names the category of one kind of dataset.
    pub either_way: Vec<String>,
}

/// Augmentation of photos. Each view costs one pass of the backbone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ViewConfig {
    /// Views of each object. The first is the dataset's own crop, unchanged.
    pub count: usize,
    /// The largest rotation in degrees. Most rotations are within a quarter of it.
    pub rotation: f32,
    /// How far each corner of the box moves, as a share of its side.
    pub perspective: f32,
    /// How far each edge of the crop moves outwards, as a share of its side.
    pub crop: f32,
    /// The largest change of brightness; saturation changes by twice that.
    pub colour: f32,
    /// The share of views cropped as if the request had no box.
    pub no_box: f64,
    /// Mirror every other view. Mirrored views pair only with each other, so left and right labels hold.
    pub mirror: bool,
    /// Random points on each object, which serve as outliers and as dense points.
    pub extra_points: usize,
    /// Points on each object that are interpolated between two keypoints. They teach the model to match
    /// points that no dataset labels.
    pub between_points: usize,
}

/// Augmentation of keypoints, drawn anew for every pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PairConfig {
    /// The standard deviation of noise on keypoint positions, as a share of the crop's longer side.
    pub jitter: f32,
    /// Simulates a moving limb: a group of nearby points is rotated about a joint by up to this many
    /// degrees.
    pub bend: f32,
    /// The share of pairs that lose some of their keypoints.
    pub dropped: f64,
    /// The most outliers added to a side.
    pub outliers: usize,
    /// The share of pairs that get outliers, among those that may have unmatched points.
    pub with_outliers: f64,
    /// In steps without `allow_unmatched`, the share of pairs in which one photo has more points.
    pub uneven: f64,
    /// The share of steps with `allow_unmatched`.
    pub unmatched: f64,
    /// The share of steps on two views of one photo, with all its extra points.
    pub dense: f64,
    /// The share of pairs made mostly of points between keypoints.
    pub between: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainingConfig {
    pub steps: usize,
    /// Pairs in a step.
    pub batch_size: usize,
    /// Parts of a step that run in parallel on the CPU. Results depend on this, not on the core count.
    pub shards: usize,
    /// The peak of a linear warm-up and cosine decay.
    pub learning_rate: f64,
    pub weight_decay: f64,
    /// The largest gradient norm.
    pub clip: f64,
    /// The dropout rate on the backbone's features.
    pub dropout: f64,
    /// Whether every round's result gets a loss, and not only the last round's.
    pub every_round: bool,
    /// How many of the backbone's last layers to fine-tune. More than it has means all.
    pub tune_layers: usize,
    pub backbone_learning_rate: f64,
    /// Steps between validations and checkpoints.
    pub checkpoint_every: usize,
}

impl Default for DataConfig {
    fn default() -> Self {
        Self {
            validation_share: crate::train::dataset::VALIDATION_SHARE,
            exclude: Vec::new(),
            either_way: Vec::new(),
        }
    }
}

impl Default for ViewConfig {
    fn default() -> Self {
        Self {
            count: 10,
            rotation: 50.0,
            perspective: 0.15,
            crop: 0.15,
            colour: 0.3,
            no_box: 0.5,
            mirror: true,
            extra_points: 110,
            between_points: 20,
        }
    }
}

impl Default for PairConfig {
    fn default() -> Self {
        Self {
            jitter: 0.004,
            bend: 0.0,
            dropped: 0.3,
            outliers: 7,
            with_outliers: 0.5,
            uneven: 0.2,
            unmatched: 0.5,
            dense: 0.12,
            between: 0.1,
        }
    }
}

impl Default for TrainingConfig {
    fn default() -> Self {
        Self {
            steps: 1000,
            batch_size: 24,
            shards: 2,
            learning_rate: 3e-3,
            weight_decay: 0.15,
            clip: 1.0,
            dropout: 0.2,
            every_round: true,
            tune_layers: 0,
            backbone_learning_rate: 1e-5,
            checkpoint_every: 100,
        }
    }
}

impl FitConfig {
    pub fn read(path: &Path) -> Result<Self> {
        toml::from_str(&files::read_text(path)?)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn validate(&self) -> Result<()> {
        let Self { data, views, pairs, training, .. } = self;
        let ranges = [
            ("data.validation_share", data.validation_share, 0.0, 0.9),
            ("views.count", views.count as f64, 1.0, 1e4),
            ("views.rotation", views.rotation.into(), 0.0, 180.0),
            ("views.perspective", views.perspective.into(), 0.0, 0.2),
            ("views.crop", views.crop.into(), 0.0, 1.0),
            ("views.colour", views.colour.into(), 0.0, 0.5),
            ("views.no_box", views.no_box, 0.0, 1.0),
            ("views.extra_points", views.extra_points as f64, 0.0, 2048.0),
            ("views.between_points", views.between_points as f64, 0.0, 256.0),
            ("pairs.between", pairs.between, 0.0, 1.0),
            ("pairs.jitter", pairs.jitter.into(), 0.0, 1.0),
            ("pairs.bend", pairs.bend.into(), 0.0, 180.0),
            ("pairs.dropped", pairs.dropped, 0.0, 1.0),
            ("pairs.outliers", pairs.outliers as f64, 0.0, 2048.0),
            ("pairs.with_outliers", pairs.with_outliers, 0.0, 1.0),
            ("pairs.uneven", pairs.uneven, 0.0, 1.0),
            ("pairs.unmatched", pairs.unmatched, 0.0, 1.0),
            ("pairs.dense", pairs.dense, 0.0, 1.0),
            ("training.steps", training.steps as f64, 1.0, 1e9),
            ("training.batch_size", training.batch_size as f64, 1.0, 65536.0),
            ("training.shards", training.shards as f64, 1.0, 1024.0),
            ("training.learning_rate", training.learning_rate, 0.0, 1e30),
            ("training.weight_decay", training.weight_decay, 0.0, 100.0),
            ("training.clip", training.clip, 1e-9, f64::INFINITY),
            ("training.dropout", training.dropout, 0.0, 0.99),
            ("training.backbone_learning_rate", training.backbone_learning_rate, 0.0, 1.0),
            ("training.checkpoint_every", training.checkpoint_every as f64, 1.0, 1e9),
        ];
        for (name, value, least, most) in ranges {
            let value = value as f32;
            ensure!(
                (least as f32..=most as f32).contains(&value),
                "`{name}` is {value}; it must be from {least} to {most}"
            );
        }
        let head = &self.model.head;
        let reads_last_round =
            head.geometry || head.cross || (head.intra && head.gate != GateKind::Constant);
        ensure!(
            head.rounds == 1 || reads_last_round,
            "with these [model.head] settings no round reads the one before; set `rounds = 1`"
        );
        self.model.validate().context("in [model]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::SavedModel;

    #[test]
    fn every_shipped_config_is_valid_and_describes_its_model() -> Result<()> {
        let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
        let configs = Vec::from_iter(repository.join("configs").read_dir()?);
        assert!(configs.len() >= 3);
        for entry in configs {
            FitConfig::read(&entry?.path())?.validate()?;
        }
        for name in ["edsgm-dinov2", "edsgm-vgg16"] {
            let folder = repository.join("models").join(name);
            let config = FitConfig::read(&folder.join("train.toml"))?;
            assert_eq!(config.model, SavedModel::open(name)?.config);
            assert!(folder.join("model.safetensors").metadata()?.len() < 10_000_000);
        }
        Ok(())
    }
}
