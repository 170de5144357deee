//! Uploads photos as bytes from pinned memory, and runs small batches through a recorded CUDA graph.

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags_enum, CUstreamCaptureMode};
use candle_core::cuda::cudarc::driver::{CudaGraph, PinnedHostSlice};
use candle_core::{Context, CudaDevice, DType, Device, Result, Tensor};

use super::tensor;
use crate::ops::feeder::Trunk;

/// The batch sizes that get a graph. A larger batch keeps the GPU busy for longer than its launches
/// take, so a graph would gain nothing.
const COUNTS: [usize; 5] = [1, 2, 4, 8, 16];
/// The most bytes of pixels in a graph's batch. It bounds the memory that the graphs hold for good.
const MOST_GRAPH_BYTES: usize = 4 << 20;

pub struct Replay {
    device: CudaDevice,
    pinned: PinnedHostSlice<u8>,
    graphs: Vec<Recorded>,
}

/// A graph, and the tensors at the addresses that it reads and writes.
struct Recorded {
    graph: CudaGraph,
    photos: Tensor,
    maps: Vec<Tensor>,
}

// SAFETY: a graph may move between threads; `&mut self` keeps two from using it at once.
unsafe impl Send for Recorded {}

impl Replay {
    /// No other thread may use the device until this returns.
    pub fn new(device: &CudaDevice, photo_bytes: usize, trunk: Trunk) -> Result<Self> {
        let counts = COUNTS.into_iter().filter(|count| count * photo_bytes <= MOST_GRAPH_BYTES);
        let graphs = counts.map(|count| Recorded::new(device, (count, photo_bytes), trunk));
        let graphs = graphs.collect::<Result<_>>().context("cannot capture a CUDA graph")?;
        Ok(Self { device: device.clone(), pinned: pinned(device, photo_bytes)?, graphs })
    }

    /// The maps may be a graph's own, which the next call overwrites.
    pub fn run(&mut self, photos: &[&[u8]], trunk: Trunk) -> Result<Vec<Tensor>> {
        let uploaded = self.upload(photos)?;
        let Some(recorded) =
            self.graphs.iter().find(|recorded| recorded.photos.dims()[0] >= photos.len())
        else {
            return trunk(&uploaded);
        };
        recorded.photos.slice_set(&uploaded, 0, 0)?;
        recorded.graph.launch().w()?;
        recorded.maps.iter().map(|maps| maps.narrow(0, 0, photos.len())).collect()
    }

    fn upload(&mut self, photos: &[&[u8]]) -> Result<Tensor> {
        let stream = self.device.cuda_stream();
        let length = photos.iter().map(|photo| photo.len()).sum();
        // The last copy may still be reading the buffer.
        stream.synchronize().w()?;
        if self.pinned.len() < length {
            self.pinned = pinned(&self.device, length)?;
        }
        let buffer = &mut self.pinned.as_mut_slice().w()?[..length];
        for (place, photo) in buffer.chunks_exact_mut(length / photos.len()).zip(photos) {
            place.copy_from_slice(photo);
        }
        Ok(tensor(
            stream.clone_htod(&*buffer).w()?,
            (photos.len(), length / photos.len()),
            &self.device,
        ))
    }
}

fn pinned(device: &CudaDevice, length: usize) -> Result<PinnedHostSlice<u8>> {
    // SAFETY: only bytes that have been written are ever read.
    unsafe { device.cuda_stream().context().alloc_pinned(length) }.w()
}

impl Recorded {
    fn new(device: &CudaDevice, shape: (usize, usize), trunk: Trunk) -> Result<Self> {
        // Nothing may be uploaded or loaded during a capture. So a first run loads the kernels, and
        // this guard makes candle keep the shape tables that it uploads during that run.
        let _guard = device.enable_cuda_graph_htod_cache();
        let stream = device.cuda_stream();
        let photos = Tensor::zeros(shape, DType::U8, &Device::Cuda(device.clone()))?;
        let maps =
            trunk(&photos)?.iter().map(Tensor::force_contiguous).collect::<Result<Vec<_>>>()?;
        // This closure frees all that it allocates, as a graph must if it is to be launched twice.
        let run = || {
            trunk(&photos)?
                .iter()
                .zip(&maps)
                .try_for_each(|(fresh, kept)| kept.slice_set(&fresh.contiguous()?, 0, 0))
        };
        run()?;
        stream.synchronize().w()?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).w()?;
        let ran = run();
        let graph = stream.end_capture(CUgraphInstantiate_flags_enum(0));
        ran?;
        Ok(Self { graph: graph.w()?.context("the graph is empty")?, photos, maps })
    }
}
