//! Where the model runs.

use std::str::FromStr;

use candle_core::{Device, DeviceLocation};
use rayon::prelude::*;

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
    /// Opens the device.
    pub(crate) fn open(self) -> Result<Device> {
        match self {
            Self::Auto if cfg!(feature = "cuda") => Ok(open_gpu(0).unwrap_or_else(|error| {
                tracing::warn!("using the CPU: {error}");
                Device::Cpu
            })),
            Self::Auto | Self::Cpu => Ok(Device::Cpu),
            Self::Cuda(ordinal) => open_gpu(ordinal),
        }
    }
}

#[cfg(feature = "cuda")]
fn open_gpu(ordinal: usize) -> Result<Device> {
    super::cuda::open(ordinal).map_err(|cause| {
        Error::Device(format!(
            "cannot open CUDA device {ordinal}, which `nvidia-smi` should list: {cause}"
        ))
    })
}

#[cfg(not(feature = "cuda"))]
fn open_gpu(_: usize) -> Result<Device> {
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

/// Runs `task` on each item, on all cores.
pub fn in_parallel<T: Sync, R: Send, E: Send>(
    items: &[T],
    task: impl Fn(&T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    items.par_iter().with_max_len(1).map(task).collect()
}

/// Runs `task`, which computes on `device`, on each item. For the CPU the items run in parallel.
/// For a GPU they run one after another, because one thread at a time may drive it.
pub fn each<T: Sync, R: Send, E: Send>(
    device: &Device,
    items: &[T],
    task: impl Fn(&T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    if device.is_cpu() { in_parallel(items, task) } else { items.iter().map(task).collect() }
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
