//! The arithmetic that a backbone's layers run in.

use candle_core::{DType, Device, Result};

use super::Int8Kernel;

/// The arithmetic of a model's backbone. The head always runs in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// int8 on the CPU. On a GPU it is f16, or f32 if f16 fails the check at loading.
    #[default]
    Auto,
    /// Single precision everywhere: the reference that the others are checked against.
    F32,
    /// Half precision: a GPU's tensor cores, fused kernels and CUDA graphs. On the CPU it is slow.
    F16,
}

impl std::str::FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "f32" => Ok(Self::F32),
            "f16" => Ok(Self::F16),
            _ => Err("expected auto, f32 or f16"),
        }
    }
}

/// The number type and the kernels that a [`Precision`] selects on one device.
#[derive(Clone)]
pub enum Arithmetic {
    F32,
    Int8(Int8Kernel),
    /// Half precision in candle's own operations. It lets the CPU test what tensor cores compute.
    F16,
    /// Half precision through cuBLASLt and cuDNN.
    #[cfg(feature = "cuda")]
    TensorCores(std::sync::Arc<super::cuda::Libraries>),
}

impl Arithmetic {
    pub fn new(precision: Precision, device: &Device) -> Result<Self> {
        Ok(match (precision, device) {
            (Precision::Auto, Device::Cpu) => Self::Int8(Int8Kernel::best()),
            (Precision::F32, _) => Self::F32,
            #[cfg(feature = "cuda")]
            (Precision::Auto | Precision::F16, Device::Cuda(device)) => {
                Self::TensorCores(super::cuda::Libraries::new(device)?.into())
            }
            (Precision::Auto | Precision::F16, _) => Self::F16,
        })
    }

    /// The type of the tensors between layers.
    pub fn dtype(&self) -> DType {
        if matches!(self, Self::F32 | Self::Int8(_)) { DType::F32 } else { DType::F16 }
    }

    pub fn int8_kernel(&self) -> Option<Int8Kernel> {
        if let Self::Int8(kernel) = self { Some(*kernel) } else { None }
    }

    pub fn name(&self) -> &'static str {
        self.int8_kernel().map_or(self.dtype().as_str(), |_| "int8")
    }
}

impl From<Option<Int8Kernel>> for Arithmetic {
    fn from(kernel: Option<Int8Kernel>) -> Self {
        kernel.map_or(Self::F32, Self::Int8)
    }
}
