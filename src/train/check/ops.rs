//! Each operation on the device, against the CPU's f32.

use candle_core::{DType, Device, Result, Tensor};

use super::Report;
use crate::ops::{
    self, Activation, Arithmetic, Conv3x3, Dense, LayerNorm, Marginals, random, relative_error,
};
use crate::store::Runtime;

type Op = fn(&[Tensor], &Arithmetic) -> Result<Tensor>;

/// A name, the shapes of the inputs, and the operation.
const CASES: [(&str, &[&[usize]], Op); 12] = [
    ("linear", &[&[2, 257, 588], &[384, 588], &[384]], |x, arithmetic| {
        dense(x, Activation::None, arithmetic)
    }),
    ("linear with GELU", &[&[1, 7, 384], &[1536, 384], &[1536]], |x, arithmetic| {
        dense(x, Activation::Gelu, arithmetic)
    }),
    ("first convolution", &[&[2, 16, 24, 3], &[64, 3, 3, 3], &[64]], |x, arithmetic| {
        Conv3x3::new(&x[1], x[2].clone(), arithmetic)?.forward(&x[0])
    }),
    ("pool and convolution", &[&[2, 16, 24, 64], &[128, 64, 3, 3], &[128]], |x, arithmetic| {
        Conv3x3::new(&x[1], x[2].clone(), arithmetic)?.after_pool().forward(&x[0])
    }),
    ("layer norm", &[&[2, 9, 384], &[384], &[384]], |x, arithmetic| {
        LayerNorm::new(&x[1], &x[2], arithmetic)?
            .forward(&(&x[0] * 300.0)?.to_dtype(arithmetic.dtype())?)
    }),
    ("attention", &[&[2, 40, 384], &[2, 257, 768]], |x, arithmetic| {
        let dtype = arithmetic.dtype();
        ops::attention(
            &(&x[0] * 4.0)?.to_dtype(dtype)?,
            &x[1].to_dtype(dtype)?,
            6,
            arithmetic.int8_kernel(),
        )
    }),
    ("strided product", &[&[3, 2, 40, 13], &[2, 3, 40, 70]], |x, _| {
        ops::matmul(&x[0].permute((1, 0, 3, 2))?, &x[1])
    }),
    ("logarithm", &[&[7, 300]], |x, _| ops::ln(&x[0].sqr()?, 1e-4)),
    ("rows and columns", &[&[2, 3, 5, 20], &[2, 3, 20], &[2, 5, 20]], |x, _| {
        ops::add_rows_and_columns(&x[0], &x[1], &x[2])
    }),
    ("Sinkhorn", &[&[4, 40, 40]], |x, _| sinkhorn(&x[0], false)),
    ("Sinkhorn with dustbins", &[&[4, 256, 256]], |x, _| sinkhorn(&x[0], true)),
    ("large Sinkhorn", &[&[4, 300, 300]], |x, _| sinkhorn(&x[0], false)),
];

fn dense(x: &[Tensor], activation: Activation, arithmetic: &Arithmetic) -> Result<Tensor> {
    Dense::new(x[1].clone(), x[2].clone(), activation, arithmetic)?.forward(&x[0])
}

fn sinkhorn(scores: &Tensor, allow_unmatched: bool) -> Result<Tensor> {
    let marginals =
        Marginals { counts: vec![[1, 1], [3, 20], [33, 34], [scores.dim(1)?; 2]], allow_unmatched };
    ops::sinkhorn(&(scores * 20.0)?, &marginals, 10)
}

pub fn check(runtime: &Runtime, report: &mut Report) -> anyhow::Result<()> {
    let device = runtime.device.open()?;
    let arithmetic = Arithmetic::new(runtime.precision, &device)?;
    let limit = match (arithmetic.dtype(), arithmetic.int8_kernel()) {
        (DType::F16, _) => 5e-3,
        (_, Some(_)) => 3e-2,
        (_, None) => 1e-4,
    };
    for (name, shapes, op) in CASES {
        let run = |device: &Device, arithmetic| {
            let inputs =
                (0..).zip(shapes).map(|(seed, &shape)| random(seed, shape)?.to_device(device));
            op(&inputs.collect::<Result<Vec<_>>>()?, arithmetic)?
                .to_dtype(DType::F32)?
                .to_device(&Device::Cpu)
        };
        let error = run(&device, &arithmetic)
            .and_then(|found| relative_error(&found, &run(&Device::Cpu, &Arithmetic::F32)?));
        report.record(format!("{name}, {}", arithmetic.name()), error.map_err(Into::into), limit);
    }
    Ok(())
}
