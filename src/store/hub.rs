//! The Hugging Face cache, laid out as Python's client lays it out, and downloads into it.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, Response};
use sha2::{Digest, Sha256};

use super::pretrained::{FILE, Pretrained};
use crate::{Error, Result};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_STALL_SECONDS: u64 = 60;
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Where backbones are cached, and where they are downloaded from.
pub struct Hub {
    cache: PathBuf,
    endpoint: String,
    offline: bool,
    /// A download fails when no byte has arrived for this long.
    stall_timeout: Duration,
}

impl Hub {
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(|name| std::env::var(name).ok(), std::env::home_dir())
    }

    /// Reads the variables of Python's client, with the same precedence. An empty one is not set.
    fn from_variables(
        lookup: impl Fn(&str) -> Option<String>,
        home: Option<PathBuf>,
    ) -> Result<Self> {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let folder = |name| {
            let path = PathBuf::from(variable(name)?);
            match path.strip_prefix("~") {
                Ok(inside_home) => Some(home.as_ref()?.join(inside_home)),
                Err(_) => Some(path),
            }
        };
        let cache = folder("HF_HUB_CACHE")
            .or_else(|| folder("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(folder("HF_HOME")?.join("hub")))
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("huggingface/hub")))
            .or_else(|| Some(home.as_ref()?.join(".cache/huggingface/hub")))
            .ok_or_else(|| {
                Error::Download(
                    "there is no home folder to cache a backbone in; set HF_HOME".into(),
                )
            })?;
        let offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let stall_seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT")
            .and_then(|seconds| seconds.parse::<u32>().ok())
            .map_or(DEFAULT_STALL_SECONDS, u64::from);
        Ok(Self {
            cache,
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned()),
            offline,
            stall_timeout: Duration::from_secs(stall_seconds),
        })
    }

    /// The backbone's file in the cache, downloaded first if it is not there.
    pub fn fetch(&self, backbone: &Pretrained) -> Result<PathBuf> {
        let entry = CacheEntry::new(&self.cache, backbone);
        if let Some(path) = entry.existing_file() {
            return Ok(path);
        }
        if self.offline {
            return Err(Error::Download(format!(
                "{backbone} is not in the Hugging Face cache and HF_HUB_OFFLINE is set; unset it once"
            )));
        }
        let _lock = entry.lock()?;
        // Another process may have downloaded the file while this one waited for the lock.
        if let Some(path) = entry.existing_file() {
            return Ok(path);
        }
        let partial = entry.blob.with_extension("incomplete");
        // reqwest's blocking client must not run on an async runtime's thread, which the caller's may be.
        std::thread::scope(|scope| scope.spawn(|| self.download(backbone, &partial)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
        std::fs::rename(&partial, &entry.blob).map_err(Error::io("write", &entry.blob))?;
        // Only other clients need the link, and some file systems have no links.
        if let Err(error) = entry.link_snapshot(backbone) {
            tracing::debug!("{error}");
        }
        Ok(entry.blob)
    }

    /// Writes the backbone's file to `path`, and fails unless it has the right SHA-256.
    fn download(&self, backbone: &Pretrained, path: &Path) -> Result<()> {
        let failed = |cause: &dyn std::error::Error| {
            let causes = std::iter::successors(Some(cause), |cause| cause.source());
            let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
            Error::Download(format!(
                "cannot download {backbone} ({causes}); check the network and HF_ENDPOINT"
            ))
        };
        let mut file = create_with_folders(path)?;
        let megabytes = backbone.bytes / 1_000_000;
        tracing::info!("downloading {backbone} ({megabytes} MB) from Hugging Face");
        // A URL may hold a mirror's password or a signed query.
        let response = self.request(backbone).map_err(|cause| failed(&cause.without_url()))?;

        let mut body = response.take(backbone.bytes);
        let mut hash = Sha256::new();
        let mut buffer = vec![0; 1 << 18];
        let mut last_log = Instant::now();
        while let length @ 1.. = body.read(&mut buffer).map_err(|cause| failed(&cause))? {
            hash.update(&buffer[..length]);
            file.write_all(&buffer[..length]).map_err(Error::io("write", path))?;
            if last_log.elapsed() >= LOG_INTERVAL {
                let received = (backbone.bytes - body.limit()) / 1_000_000;
                tracing::info!("downloaded {received} of {megabytes} MB");
                last_log = Instant::now();
            }
        }
        if hex::encode(hash.finalize()) != backbone.sha256 {
            return Err(Error::Download(format!(
                "the download of {backbone} has the wrong SHA-256; check HF_ENDPOINT and any proxy"
            )));
        }
        file.sync_all().map_err(Error::io("write", path))
    }

    /// reqwest itself reads the proxy variables and the system's certificates.
    fn request(&self, backbone: &Pretrained) -> reqwest::Result<Response> {
        install_tls_provider();
        let client = Client::builder()
            .user_agent(concat!("edsgm/", env!("CARGO_PKG_VERSION")))
            // The blocking client applies this to each read of the body, and not to the whole.
            .timeout(self.stall_timeout)
            .build()?;
        let endpoint = self.endpoint.trim_end_matches('/');
        let url = format!("{endpoint}/{backbone}/resolve/{}/{FILE}", backbone.revision);
        client.get(url).send()?.error_for_status()
    }
}

/// Chooses the cryptography behind HTTPS, unless the program has chosen already. reqwest needs this
/// before it builds a client.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
)]
pub fn install_tls_provider() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

/// One backbone's paths in the cache.
struct CacheEntry {
    /// The file's contents, named by their SHA-256.
    blob: PathBuf,
    /// The file under its revision: a link to the blob or, where there are no links, the file itself.
    snapshot: PathBuf,
    lock: PathBuf,
}

impl CacheEntry {
    fn new(cache: &Path, backbone: &Pretrained) -> Self {
        let Pretrained { owner, name, revision, sha256, .. } = backbone;
        let repository = format!("models--{owner}--{name}");
        Self {
            blob: cache.join(format!("{repository}/blobs/{sha256}")),
            snapshot: cache.join(format!("{repository}/snapshots/{revision}/{FILE}")),
            lock: cache.join(format!(".locks/{repository}/{sha256}.lock")),
        }
    }

    fn existing_file(&self) -> Option<PathBuf> {
        [&self.snapshot, &self.blob].into_iter().find(|path| path.is_file()).cloned()
    }

    /// Waits until no other process, ours or Python's, is downloading this file.
    fn lock(&self) -> Result<File> {
        let file = create_with_folders(&self.lock)?;
        file.lock().map_err(Error::io("lock", &self.lock))?;
        Ok(file)
    }

    fn link_snapshot(&self, backbone: &Pretrained) -> Result<()> {
        create_parent(&self.snapshot)?;
        match std::os::unix::fs::symlink(format!("../../blobs/{}", backbone.sha256), &self.snapshot)
        {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(Error::io("write", &self.snapshot)),
        }
    }
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(Error::io("create", folder))
}

fn create_with_folders(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::create(path).map_err(Error::io("write", path))
}

#[cfg(test)]
mod tests;
