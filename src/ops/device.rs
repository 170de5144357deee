//! Where the model runs.

use std::str::FromStr;

use candle_core::{Device, DeviceLocation};
use rayon::prelude::*;

use super::Precision;
use crate::{Error, Result};

/// The device that a model runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first GPU if this build and this machine can use one, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU, even if there is a GPU.
    Cpu,
    /// The GPU with this index. If it cannot be used, that is an error.
    Cuda(usize),
}

impl DeviceChoice {
    /// Opens the device. Call this on the thread that will use it.
    pub(crate) fn open(self, precision: Precision) -> Result<Device> {
        match self {
            Self::Auto if cfg!(feature = "cuda") => {
                Ok(open_gpu(0, precision).unwrap_or_else(|error| {
                    tracing::warn!("using the CPU: {error}");
                    Device::Cpu
                }))
            }
            Self::Auto | Self::Cpu => Ok(Device::Cpu),
            Self::Cuda(ordinal) => open_gpu(ordinal, precision),
        }
    }
}

#[cfg(feature = "cuda")]
fn open_gpu(ordinal: usize, precision: Precision) -> Result<Device> {
    let open = || {
        super::cuda::check_requirements(ordinal)?;
        let device = match precision {
            Precision::F16 => super::cuda::open_single_stream(ordinal),
            Precision::Auto | Precision::F32 => Device::new_cuda(ordinal),
        };
        device.map_err(Error::from)
    };
    open().map_err(|cause| {
        Error::Device(format!(
            "cannot open CUDA device {ordinal}, which `nvidia-smi` should list: {cause}"
        ))
    })
}

#[cfg(not(feature = "cuda"))]
fn open_gpu(_: usize, _: Precision) -> Result<Device> {
    Err(Error::Device(
        "this build has no CUDA support; rebuild with the Cargo feature `cuda`".to_owned(),
    ))
}

/// `cpu` or `cuda:N`.
pub fn device_name(device: &Device) -> String {
    match device.location() {
        DeviceLocation::Cpu => "cpu".to_owned(),
        DeviceLocation::Cuda { gpu_id } => format!("cuda:{gpu_id}"),
        DeviceLocation::Metal { gpu_id } => format!("metal:{gpu_id}"),
    }
}

/// A GPU's memory in bytes: how much is in use, and how much there is.
pub fn device_memory(device: &Device) -> Option<[usize; 2]> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => super::cuda::memory(device).ok(),
        _ => None,
    }
}

/// Runs `task` on each item. For the CPU the items run in parallel. For a GPU they run one after
/// another, because only the thread that opened it may drive it.
pub fn each<T: Sync, R: Send, E: Send>(
    device: &Device,
    items: &[T],
    task: impl Fn(&T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    if device.is_cpu() {
        items.par_iter().with_max_len(1).map(task).collect()
    } else {
        items.iter().map(task).collect()
    }
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or("expected auto, cpu, cuda or cuda:N"),
        }
    }
}
