//! Generates the gRPC messages and client from `proto/`, and compiles the CUDA kernel.

use std::path::{Path, PathBuf};
use std::process::Command;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    #[cfg(feature = "cli")]
    generate_grpc_service(&out)?;
    if cfg!(feature = "cuda") {
        compile_cuda_kernel(&out)?;
    }
    Ok(())
}

#[cfg(feature = "cli")]
fn generate_grpc_service(out: &Path) -> Result {
    use prost::Message;

    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["edsgm/v1/matcher.proto"], ["proto"])?;
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .bytes(".")
        .compile_fds(descriptors)?;
    Ok(())
}

fn compile_cuda_kernel(out: &Path) -> Result {
    let kernel = "src/ops/cuda/sinkhorn.cu";
    println!("cargo::rerun-if-changed={kernel}");
    let ptx = out.join("sinkhorn.ptx");
    let status = Command::new("nvcc").args(["--ptx", kernel, "-o"]).arg(ptx).status()?;
    if status.success() { Ok(()) } else { Err("nvcc failed".into()) }
}
