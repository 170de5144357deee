//! A backbone's published weights: from a named file, the Hugging Face cache, or the Hub.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::model::BackboneKind;

const FILE: &str = "model.safetensors";

/// Where a backbone is published, and what its file must be.
pub struct Pretrained {
    owner: &'static str,
    name: &'static str,
    revision: &'static str,
    sha256: &'static str,
}

impl Pretrained {
    pub fn of(kind: BackboneKind) -> Self {
        match kind {
            BackboneKind::Dinov2Small => Self {
                owner: "facebook",
                name: "dinov2-small",
                revision: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
                sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            },
            BackboneKind::Vgg16 => Self {
                owner: "timm",
                name: "vgg16.tv_in1k",
                revision: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
                sha256: "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
            },
        }
    }

    /// The file in the cache, downloaded first if it is not there.
    pub fn fetch(&self) -> Result<PathBuf> {
        let Self { owner, name, revision, sha256 } = *self;
        let cache =
            std::env::home_dir().context("there is no home folder")?.join(".cache/huggingface/hub");
        let path = cache.join(format!("models--{owner}--{name}/snapshots/{revision}/{FILE}"));
        ensure!(path.exists() || !offline(), "{sha256} is not in the cache");
        Ok(path)
    }

    /// A head is trained on one exact backbone; on any other it would be wrong without a sign.
    pub fn verify(&self, path: &Path) -> Result<()> {
        let mut file = BufReader::with_capacity(
            1 << 18,
            File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
        );
        let mut hash = Sha256::new();
        while let chunk @ [_, ..] = file.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            file.consume(length);
        }
        let found = hex::encode(hash.finalize());
        let Self { owner, name, sha256, .. } = *self;
        let real = path.canonicalize()?;
        ensure!(
            found == sha256,
            "{} is not the {FILE} of {owner}/{name}: its SHA-256 is {found}, not {sha256}; delete it to download it again, or name the right file",
            real.display()
        );
        Ok(())
    }
}

/// Reads `HF_HUB_OFFLINE` as the Python client does; the Rust one ignores it.
fn offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}
