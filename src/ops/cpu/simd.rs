//! Building blocks for the kernels' inner loops. They are inlined into [`vectorised`] blocks, which
//! are compiled once for each instruction set.

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16};

/// Set by `EDSGM_CPU=avx2`, so that a newer machine can test and time what older ones run.
#[cfg(target_arch = "x86_64")]
pub static HELD_TO_AVX2: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    std::env::var("EDSGM_CPU").is_ok_and(|name| name.eq_ignore_ascii_case("avx2"))
});

pub fn level() -> Level {
    #[cfg(target_arch = "x86_64")]
    if *HELD_TO_AVX2 && let Some(avx2) = Level::new().as_avx2() {
        return Level::Avx2(avx2);
    }
    Level::new()
}

/// Runs a block with the best instruction set that this CPU has.
macro_rules! vectorised {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::ops::cpu::simd::level(), $simd => $body)
    };
}
pub(super) use vectorised;

/// Adding this to a small float leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;

/// The low byte of the nearest integer. Unlike `as`, this does not saturate, so it vectorises.
#[inline(always)]
pub fn nearest_byte(x: f32) -> u8 {
    (x + ROUNDER).to_bits() as u8
}

/// `eˣ` with a relative error below 1e-6, for x ≤ 80. Below -80 it gives `e⁻⁸⁰`.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    use std::f32::consts::{LN_2, LOG2_E};
    let x = at_least(x, -80.0);
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let r = (shifted - ROUNDER).mul_add(-LN_2, x);
    let taylor = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let mantissa = taylor.into_iter().fold(1.0 / 720.0f32, |sum, c| sum.mul_add(r, c));
    f32::from_bits(mantissa.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// The natural logarithm of a positive, normal number, by the series of `2 atanh((m − 1) / (m + 1))`.
/// Infinity and NaN give NaN.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let exponent =
        (x.to_bits() as i32).wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32));
    let t = (mantissa - 1.0) / (mantissa + 1.0);
    let series =
        [2.0 / 5.0, 2.0 / 3.0, 2.0].into_iter().fold(2.0 / 7.0f32, |sum, c| sum.mul_add(t * t, c));
    (exponent as f32).mul_add(std::f32::consts::LN_2, x.mul_add(0.0, series * t))
}

/// Unlike `max`, this passes a NaN on, so that a broken model is noticed.
#[inline(always)]
pub fn at_least(x: f32, floor: f32) -> f32 {
    if x < floor { floor } else { x }
}

/// GELU through Abramowitz and Stegun's 7.1.27, whose error function is within 5e-4.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let base = [0.000_972, 0.230_389, 0.278_393, 1.0]
        .into_iter()
        .fold(0.078_108f32, |sum, c| sum.mul_add(z, c));
    let square = base * base;
    0.5 * (x + x.abs() - x.abs() / (square * square))
}

/// The least and the greatest value.
#[inline(always)]
pub fn range<S: Simd>(simd: S, values: &[f32]) -> (f32, f32) {
    let (vectors, rest) = values.as_chunks::<16>();
    let mut low = f32x16::splat(simd, f32::INFINITY);
    let mut high = -low;
    for vector in vectors {
        let vector = f32x16::from_slice(simd, vector);
        low = low.min(vector);
        high = high.max(vector);
    }
    let mut low = low.reduce_min();
    let mut high = high.reduce_max();
    for &value in rest {
        low = low.min(value);
        high = high.max(value);
    }
    (low, high)
}

#[inline(always)]
pub fn sum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (vectors, rest) = values.as_chunks::<16>();
    let mut total = f32x16::splat(simd, 0.0);
    for vector in vectors {
        total += f32x16::from_slice(simd, vector);
    }
    total.reduce_sum() + rest.iter().sum::<f32>()
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = left.as_chunks::<16>();
    let (right, right_rest) = right.as_chunks::<16>();
    let mut total = f32x16::splat(simd, 0.0);
    for (a, b) in left.iter().zip(right) {
        total = f32x16::from_slice(simd, a).mul_add(f32x16::from_slice(simd, b), total);
    }
    total.reduce_sum() + left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum::<f32>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_accurate() {
        for x in (-8000..8000).map(|i| i as f32 / 100.0) {
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 1e-6, "{x}");
        }
    }
}
