//! Reading a backbone's published file. The file is read once and never mapped, so the tensors are
//! the very bytes whose SHA-256 is checked, whatever happens to the file meanwhile.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use candle_core::{Device, Storage, Tensor};
use rayon::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use sha2::{Digest, Sha256};

use super::pretrained::{FILE, Pretrained};
use crate::{Error, Result};

/// The names of a classifier's layers start with one of these. They are 89% of VGG16's file and no
/// backbone uses them, so they are hashed and not kept.
const CLASSIFIER_PREFIXES: [&str; 2] = ["head.", "pre_logits."];
/// Far more than any backbone's header.
const MOST_HEADER_BYTES: u64 = 1 << 20;
const HASH_CHUNK_BYTES: u64 = 1 << 18;

/// A file whose tensors have been read. They are not to be trusted until [`Self::verify`] passes.
pub struct PublishedFile {
    source: Source,
    /// The bytes before the first tensor.
    header: Vec<u8>,
    /// In the file's order.
    entries: Vec<Entry>,
}

enum Entry {
    Kept {
        name: String,
        tensor: Tensor,
    },
    /// The offsets in the file of a tensor that no backbone uses.
    Skipped(Range<u64>),
}

impl PublishedFile {
    pub fn read(path: &Path, backbone: Pretrained) -> Result<Self> {
        let source = Source::open(path, backbone)?;
        let header = source.read_header()?;
        let metadata: Metadata =
            serde_json::from_slice(&header[size_of::<u64>()..]).map_err(|_| source.wrong_file())?;
        if header.len().saturating_add(metadata.data_len()) as u64 != source.backbone.bytes {
            return Err(source.wrong_file());
        }
        // safetensors has checked that the tensors lie end to end, each as long as its shape says.
        let mut listed = Vec::from_iter(metadata.tensors());
        listed.sort_by_key(|(_, info)| info.data_offsets);
        let entries =
            listed.into_par_iter().map(|(name, info)| source.read_entry(name, info, header.len()));
        Ok(Self { entries: entries.collect::<Result<_>>()?, header, source })
    }

    pub fn tensors(&self) -> HashMap<String, Tensor> {
        let kept = self.entries.iter().filter_map(|entry| match entry {
            Entry::Kept { name, tensor } => Some((name.clone(), tensor.clone())),
            Entry::Skipped(_) => None,
        });
        kept.collect()
    }

    /// A head is trained on one exact backbone. On any other it would be wrong with no sign of it.
    pub fn verify(&self) -> Result<()> {
        let mut hash = Sha256::new_with_prefix(&self.header);
        for entry in &self.entries {
            match entry {
                Entry::Kept { tensor, .. } => {
                    if let Storage::Cpu(storage) = &*tensor.storage_and_layout().0 {
                        hash.update(bytemuck::cast_slice(storage.as_slice::<f32>()?));
                    }
                }
                Entry::Skipped(offsets) => self.source.hash_range(offsets, &mut hash)?,
            }
        }
        let is_right = hex::encode(hash.finalize()) == self.source.backbone.sha256;
        if is_right { Ok(()) } else { Err(self.source.wrong_file()) }
    }
}

/// An open file, and what it should be.
struct Source {
    file: File,
    path: PathBuf,
    backbone: Pretrained,
}

impl Source {
    fn open(path: &Path, backbone: Pretrained) -> Result<Self> {
        // Checked before the file is opened, as opening a named pipe would block.
        let length = path.metadata().map_err(Error::io("open", path))?.len();
        if length != backbone.bytes {
            return Err(wrong_file(path, &backbone));
        }
        let file = File::open(path).map_err(Error::io("open", path))?;
        Ok(Self { file, path: path.to_owned(), backbone })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(Error::io("read", &self.path))
    }

    /// The header is the length of a JSON text, and then that text.
    fn read_header(&self) -> Result<Vec<u8>> {
        let mut prefix = [0; size_of::<u64>()];
        self.read_at(&mut prefix, 0)?;
        let json_length = u64::from_le_bytes(prefix);
        if json_length > MOST_HEADER_BYTES {
            return Err(self.wrong_file());
        }
        let mut header = vec![0; prefix.len() + json_length as usize];
        self.read_at(&mut header, 0)?;
        Ok(header)
    }

    fn read_entry(&self, name: String, info: &TensorInfo, header_length: usize) -> Result<Entry> {
        let start = (header_length + info.data_offsets.0) as u64;
        let end = (header_length + info.data_offsets.1) as u64;
        let is_classifier = CLASSIFIER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if is_classifier || info.dtype != Dtype::F32 {
            return Ok(Entry::Skipped(start..end));
        }
        let mut values = vec![0f32; info.shape.iter().product()];
        self.read_at(bytemuck::cast_slice_mut(&mut values), start)?;
        Ok(Entry::Kept { name, tensor: Tensor::from_vec(values, &info.shape[..], &Device::Cpu)? })
    }

    fn hash_range(&self, offsets: &Range<u64>, hash: &mut Sha256) -> Result<()> {
        let mut buffer = vec![0; HASH_CHUNK_BYTES as usize];
        for start in offsets.clone().step_by(HASH_CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..HASH_CHUNK_BYTES.min(offsets.end - start) as usize];
            self.read_at(chunk, start)?;
            hash.update(chunk);
        }
        Ok(())
    }

    fn wrong_file(&self) -> Error {
        wrong_file(&self.path, &self.backbone)
    }
}

fn wrong_file(path: &Path, backbone: &Pretrained) -> Error {
    // In the cache, the file to delete is the one that the link points to.
    let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    Error::Model(format!(
        "{} is not the {FILE} of {backbone}, whose SHA-256 is {}; delete it to download it again, or name the right file",
        real_path.display(),
        backbone.sha256
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::random;

    /// A small file with a classifier between two tensors that are kept, and its entry.
    fn small_file() -> (Vec<u8>, Pretrained) {
        let tensors = [
            ("features.weight", random(1, (3, 5))),
            ("head.weight", random(2, 100_000)),
            ("norm.weight", random(3, 4)),
        ];
        let bytes = safetensors::serialize(tensors, None).unwrap();
        let sha256 = hex::encode(Sha256::digest(&bytes)).leak();
        let length = bytes.len() as u64;
        (bytes, Pretrained { owner: "owner", name: "small", revision: "", sha256, bytes: length })
    }

    #[test]
    fn tensors_outlive_their_file_and_the_classifier_is_not_kept() -> anyhow::Result<()> {
        let (bytes, backbone) = small_file();
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        let published = PublishedFile::read(file.path(), backbone)?;
        published.verify()?;

        std::fs::write(&file, "")?;
        let tensors = published.tensors();
        assert_eq!(tensors.len(), 2);
        assert_eq!(tensors["norm.weight"].to_vec1::<f32>()?, random(3, 4).to_vec1::<f32>()?);
        assert!(published.verify().is_err());
        Ok(())
    }

    #[test]
    fn a_change_to_any_part_is_refused_even_if_it_is_undone_after_reading() -> anyhow::Result<()> {
        let (bytes, backbone) = small_file();
        let file = tempfile::NamedTempFile::new()?;
        let read_with_change = |offset: usize| {
            let mut changed = bytes.clone();
            changed[offset] ^= 1;
            std::fs::write(&file, changed).unwrap();
            PublishedFile::read(file.path(), backbone)
        };
        for offset in (0..300).chain([bytes.len() / 2, bytes.len() - 1]) {
            let verified = read_with_change(offset).and_then(|published| published.verify());
            assert!(matches!(verified, Err(Error::Model(_))), "byte {offset}: {verified:?}");
        }
        let published = read_with_change(bytes.len() - 1)?;
        std::fs::write(&file, &bytes)?;
        assert!(published.verify().is_err());
        Ok(())
    }
}
