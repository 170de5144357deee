//! The GPU's fast path. It uses one stream, so operations run in the order in which they are launched.

#![allow(unsafe_code)]

#[cfg(feature = "cudnn")]
mod conv;
mod libraries;
mod replay;
mod sinkhorn;

use candle_core::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaView, result, sys};
use candle_core::cuda::{CudaDType, WrapErr};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Device, Result, Shape, Storage, Tensor, bail};

pub use self::libraries::Libraries;
pub(super) use self::replay::Replay;
pub(super) use self::sinkhorn::{MOST_NODES, sinkhorn};
use super::requirements::Requirements;

/// Opens a device with a stream of its own. candle's default stream is another one on each thread,
/// and a CUDA graph cannot be captured on it.
pub(super) fn open(ordinal: usize) -> crate::Result<Device> {
    check_requirements(ordinal)?;
    let device = Device::new_cuda_with_stream(ordinal)?;
    let gpu = device.as_cuda_device()?;
    // SAFETY: events only order work across streams, and this device's tensors are used on one stream.
    unsafe { gpu.disable_event_tracking() };
    keep_freed_memory(gpu)?;
    Ok(device)
}

/// By default the pool returns its free memory to the driver whenever the stream is synchronised,
/// and each batch would ask for it anew.
fn keep_freed_memory(device: &CudaDevice) -> Result<()> {
    let mut threshold = u64::MAX;
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device is open, and this attribute's value is a u64.
    unsafe {
        let pool = result::device::get_mem_pool(device.cuda_stream().context().cu_device()).w()?;
        result::mem_pool::set_attribute(pool, attribute, (&raw mut threshold).cast()).w()
    }
}

fn check_requirements(ordinal: usize) -> crate::Result<()> {
    let mut driver = 0;
    // SAFETY: the call writes one integer, and needs no context.
    unsafe { sys::cuDriverGetVersion(&mut driver) }.result().ok();
    let needed =
        Requirements { toolkit: sys::CUDA_VERSION, capability: option_env!("CUDA_COMPUTE_CAP") };
    needed.check_driver(driver as u32)?;
    let context = CudaContext::new(ordinal).w()?;
    needed.check_capability(context.compute_capability().w()?)
}

pub(super) fn memory(device: &CudaDevice) -> Result<[usize; 2]> {
    let (free, total) = device.cuda_stream().context().mem_get_info().w()?;
    Ok([total - free, total])
}

/// Calls `task` with the device memory of `tensors`, which must all have type `T`. A tensor that does
/// not begin at the start of its allocation is copied, because cuBLASLt and cuDNN assume that alignment.
fn with_values<T: CudaDType, R, const N: usize>(
    tensors: [&Tensor; N],
    task: impl FnOnce(&[CudaView<T>]) -> Result<R>,
) -> Result<R> {
    let packed = |tensor: &Tensor| {
        if tensor.layout().start_offset() == 0 {
            tensor.contiguous()
        } else {
            tensor.force_contiguous()
        }
    };
    let tensors = tensors.into_iter().map(packed).collect::<Result<Vec<_>>>()?;
    let storages = Vec::from_iter(tensors.iter().map(Tensor::storage_and_layout));
    let views = storages.iter().map(|(storage, layout)| match &**storage {
        Storage::Cuda(storage) => {
            Ok(storage.as_cuda_slice::<T>()?.slice(..layout.shape().elem_count()))
        }
        _ => bail!("a CUDA kernel got a tensor that is not on the GPU"),
    });
    task(&views.collect::<Result<Vec<_>>>()?)
}

/// Wraps device memory as a tensor, through which no gradient passes.
fn tensor<T: CudaDType>(
    values: CudaSlice<T>,
    shape: impl Into<Shape>,
    device: &CudaDevice,
) -> Tensor {
    Tensor::from_storage(
        Storage::Cuda(CudaStorage::wrap_cuda_slice(values, device.clone())),
        shape,
        BackpropOp::none(),
        false,
    )
}
