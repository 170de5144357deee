//! A backbone's published weights: from a named file, the Hugging Face cache, or the Hub.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};

use crate::model::BackboneKind;

const FILE: &str = "model.safetensors";

/// Where a backbone is published, and what its file must be.
pub struct Pretrained {
    owner: &'static str,
    name: &'static str,
    sha256: &'static str,
}

impl Pretrained {
    pub fn of(kind: BackboneKind) -> Self {
        match kind {
            BackboneKind::Dinov2Small => Self {
                owner: "facebook",
                name: "dinov2-small",
                sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            },
            BackboneKind::Vgg16 => Self {
                owner: "timm",
                name: "vgg16.tv_in1k",
                sha256: "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
            },
        }
    }

    /// The file in the cache, downloaded first if it is not there.
    pub fn fetch(&self) -> Result<PathBuf> {
        let Self { owner, name, .. } = *self;
        let repository = HFClientSync::new()?.model(owner, name);
        let request = || repository.download_file().filename(FILE);
        if let Ok(path) = request().local_files_only(true).send() {
            return Ok(path);
        }
        let by_hand = format!("name a copy of its {FILE} with --backbone-file");
        ensure!(
            !offline(),
            "{owner}/{name} is not in the Hugging Face cache and HF_HUB_OFFLINE is set; unset it once, or {by_hand}"
        );
        tracing::info!("downloading {owner}/{name} from Hugging Face");
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
        request()
            .progress(Bar(ProgressBar::no_length().with_style(style)))
            .send()
            .with_context(|| format!("cannot download {owner}/{name}; check the network and HF_ENDPOINT, or {by_hand}"))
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
        let Self { owner, name, sha256 } = *self;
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

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed)
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
