//! What can be checked of the GPU's path with no GPU.

use crate::cli::match_examples;
use crate::fixtures::{TRUTH, targets};
use crate::harness::Run;

#[test]
fn half_precision_gives_the_same_matches() {
    assert_eq!(targets(&match_examples().flag("--precision", "f16").json()), TRUTH);
}

#[test]
#[cfg(not(feature = "cuda"))]
fn a_build_without_cuda_says_what_to_do() {
    match_examples()
        .flag("--device", "cuda")
        .fails_with("rebuild with the Cargo feature `cuda`, or use `--device cpu`");
}
