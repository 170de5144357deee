//! What can be checked of the GPU's path with no GPU.

use std::fs::File;
use std::process::Command;

use candle_core::{Device, Tensor};
use edsgm::ops::{Marginals, sinkhorn};
use rand::Rng;

use crate::fixtures::{TRUTH, rng, targets, write};
use crate::harness::{Run, repository};

#[test]
fn the_cuda_sinkhorn_kernel_agrees_with_the_cpus() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("block");
    let input = folder.path().join("input");
    Command::new("cc")
        .arg(repository("tests/edsgm/sinkhorn_block.c"))
        .args(["-O1", "-pthread", "-lm"])
        .flag("-o", &program)
        .succeeds();
    for (allow_unmatched, rows, columns) in
        [(false, 6, 21), (true, 6, 21), (false, 256, 256), (true, 250, 256)]
    {
        let counts = vec![[1, 1], [5, 5], [3, 20], [rows, columns]];
        let mut rng = rng(0);
        let scores = Vec::from_iter(
            (0..counts.len() * rows * columns).map(|_| rng.random_range(-20f32..20.0)),
        );
        let launch =
            [counts.len(), rows, columns, 10, allow_unmatched.into()].map(|number| number as u32);
        let first_scale = if allow_unmatched { -4f32 } else { 0.0 };
        let words = launch
            .into_iter()
            .chain([first_scale.to_bits()])
            .chain(counts.concat().into_iter().map(|count| count as u32));
        write(
            &input,
            bytemuck::cast_slice(&Vec::from_iter(
                words.chain(scores.iter().map(|score| score.to_bits())),
            )),
        );
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(
            &Command::new(&program).stdin(File::open(&input)?).output()?.stdout,
        );

        let scores = Tensor::from_vec(scores, ((), rows, columns), &Device::Cpu)?;
        let expected = sinkhorn(&scores, &Marginals { counts, allow_unmatched }, 10)?
            .flatten_all()?
            .to_vec1::<f32>()?;
        assert_eq!(found.len(), expected.len());
        assert!(
            found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4)
        );
    }
    Ok(())
}

#[test]
fn half_precision_gives_the_same_matches() {
    assert_eq!(targets(&crate::cli::match_examples().flag("--precision", "f16").json()), TRUTH);
}
