//! Random inputs and an error measure, for comparing a kernel with its plain form.

use candle_core::{Device, Result, Shape, Tensor};
use rand::{RngExt, SeedableRng};

/// Seeded values in -1..1.
pub fn random(seed: u64, shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(seed);
    let values = (0..shape.elem_count()).map(|_| rng.random_range(-1f32..1.0));
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)
}

/// ‖actual − expected‖ / ‖expected‖.
pub fn relative_error(actual: &Tensor, expected: &Tensor) -> Result<f32> {
    let square = |x: &Tensor| x.sqr()?.sum_all()?.to_scalar::<f32>();
    Ok((square(&(actual - expected)?)? / square(expected)?.max(1e-12)).sqrt())
}
