//! Tests that need the private parts of several modules.

mod backbones;
mod cuda_kernel;
mod head;
