//! The integration tests, as one program so that they link once and share loaded models.

mod accuracy;
mod cli;
mod data;
mod datasets;
mod decoding_memory;
mod deep_images;
mod device;
mod downloads;
mod fixtures;
mod folder_runs;
mod formats;
mod grpc;
mod harness;
mod http;
mod imports;
mod isolation;
mod labelling;
mod labelling_programs;
mod matching;
mod operation;
mod photos;
mod sets;
mod threads;
mod tiff_files;
mod training;
mod transfer;

/// The gRPC messages and client that `build.rs` generates.
mod proto {
    tonic::include_proto!("edsgm.v1");
}
