//! Uploading photos to the device, and running the part of a backbone that needs no keypoints.

use candle_core::{Device, Result, Tensor};

use super::Arithmetic;

/// The part of a backbone that needs no keypoints: from pixels, `[photos, bytes]`, to feature maps whose
/// first dimension is the photo. So that a CUDA graph can record it, the operations that it launches
/// must depend only on the number of photos.
pub type Trunk<'a> = &'a dyn Fn(&Tensor) -> Result<Vec<Tensor>>;

/// How photos reach a [`Trunk`].
pub enum Feeder {
    /// By an ordinary copy to the device.
    Plain(Device),
    /// Through pinned memory, and into a recorded CUDA graph.
    #[cfg(feature = "cuda")]
    Replay(std::sync::Mutex<super::cuda::Replay>),
}

impl Feeder {
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn new(
        device: &Device,
        arithmetic: &Arithmetic,
        photo_bytes: usize,
        trunk: Trunk,
    ) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Arithmetic::TensorCores(_) = arithmetic {
            return Ok(Self::Replay(
                super::cuda::Replay::new(device.as_cuda_device()?, photo_bytes, trunk)?.into(),
            ));
        }
        Ok(Self::Plain(device.clone()))
    }

    /// The maps hold only until the next call.
    pub fn run(&self, photos: &[&[u8]], trunk: Trunk) -> Result<Vec<Tensor>> {
        match self {
            Self::Plain(device) => {
                trunk(&Tensor::from_vec(photos.concat(), (photos.len(), ()), device)?)
            }
            #[cfg(feature = "cuda")]
            Self::Replay(replay) => {
                replay.lock().unwrap_or_else(std::sync::PoisonError::into_inner).run(photos, trunk)
            }
        }
    }
}
