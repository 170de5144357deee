//! The CUDA Sinkhorn kernel, compiled as C and run on the CPU.

use std::fs::File;
use std::process::Command;

use crate::ops::testing::random;
use crate::ops::{Marginals, sinkhorn};

const STEPS: usize = 10;

#[test]
fn the_cuda_sinkhorn_kernel_agrees_with_the_cpus() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("block");
    let input = folder.path().join("input");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/sinkhorn_block.c");
    let flags = [source, "-O1", "-pthread", "-lm", "-o"];
    assert!(Command::new("cc").args(flags).arg(&program).status()?.success());
    for (allow_unmatched, rows, columns) in
        [(false, 6, 21), (true, 6, 21), (false, 256, 256), (true, 250, 256)]
    {
        let counts = vec![[1, 1], [5, 5], [3, 20], [rows, columns]];
        let scores = (random(0, (counts.len(), rows, columns)) * 20.0)?;
        let launch = [counts.len(), rows, columns, STEPS, allow_unmatched.into()];
        let first_scale = if allow_unmatched { -4f32 } else { 0.0 };
        let mut words = Vec::from(launch.map(|number| number as u32));
        words.push(first_scale.to_bits());
        words.extend(counts.as_flattened().iter().map(|&count| count as u32));
        words.extend(scores.flatten_all()?.to_vec1()?.into_iter().map(f32::to_bits));
        std::fs::write(&input, bytemuck::cast_slice(&words))?;
        let output = Command::new(&program).stdin(File::open(&input)?).output()?;
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(&output.stdout);

        let expected = sinkhorn(&scores, &Marginals { counts, allow_unmatched }, STEPS)?;
        let expected = expected.flatten_all()?.to_vec1::<f32>()?;
        assert_eq!(found.len(), expected.len());
        assert!(
            found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4)
        );
    }
    Ok(())
}
