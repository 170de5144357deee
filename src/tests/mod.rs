//! Tests that need the private parts of several modules.

mod backbones;
mod cuda_kernel;
#[path = "../../tests/edsgm/data.rs"]
mod data;
mod datasets;
mod head;
