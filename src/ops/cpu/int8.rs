//! Quantised operands and their product. The left operand is rows of unsigned bytes, each row with a
//! scale and an offset. The right is a matrix of signed bytes, each column with a scale.

use candle_core::{Error, Result};
use fearless_simd::Simd;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::NdTensorView;

use super::simd::{self, nearest_byte, vectorised};
#[cfg(target_arch = "x86_64")]
use super::x86;

/// An implementation of the int8 matrix product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Int8Kernel {
    /// Ours, for AVX-512 VNNI.
    #[cfg(target_arch = "x86_64")]
    Vnni,
    /// Ours, for AVX2.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// `rten-gemm`, which picks among NEON's dot products, x86's and scalar code.
    Portable,
}

impl Int8Kernel {
    /// The kernels that this CPU can run, fastest first.
    pub fn available() -> Vec<Self> {
        let kernels = [
            #[cfg(target_arch = "x86_64")]
            (Self::Vnni, x86::has_vnni() && !*simd::HELD_TO_AVX2),
            #[cfg(target_arch = "x86_64")]
            (Self::Avx2, x86::has_avx2()),
            (Self::Portable, true),
        ];
        kernels.into_iter().filter_map(|(kernel, runs)| runs.then_some(kernel)).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    /// A column's quantisation step: the value of one unit of its quantised weights.
    #[inline(always)]
    fn step<S: Simd>(self, simd: S, column: &[f32], may_saturate: bool) -> f32 {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Avx2 {
            return x86::avx2_step(column).max(1e-22);
        }
        let (low, high) = simd::range(simd, column);
        high.max(-low).max(1e-20) / if may_saturate { 63.0 } else { 127.0 }
    }
}

/// Rows and columns are padded to a multiple of this depth, which suits every kernel.
const DEPTH_STEP: usize = 16;

type Portable = GemmExecutor<u8, i8, i32>;

enum Packed {
    #[cfg(target_arch = "x86_64")]
    X86(x86::Panels, Int8Kernel),
    Portable(PackedBMatrix<i8>),
}

/// The right-hand side of a product, `depth × columns`, packed for one kernel.
pub struct Int8Matrix {
    packed: Packed,
    depth: usize,
    scales: Vec<f32>,
    /// Each column's sum, which multiplies a row's offset.
    totals: Vec<f32>,
}

impl Int8Matrix {
    /// Quantises and packs `columns`, each of `depth` values.
    pub fn from_columns<'a>(
        columns: impl ExactSizeIterator<Item = &'a [f32]>,
        depth: usize,
        kernel: Int8Kernel,
    ) -> Self {
        let count = columns.len();
        let padded = depth.next_multiple_of(DEPTH_STEP);
        // Without VNNI, x86 adds two products in 16 bits, which would overflow unless weights have 7 bits.
        let may_saturate = kernel == Int8Kernel::Portable && Portable::new().may_saturate();
        let mut bytes = vec![0i8; count * padded];
        let mut scales = vec![0.0; count];
        let mut totals = vec![0.0; count];
        let packed = vectorised!(simd => {
            for (c, (column, out)) in columns.zip(bytes.chunks_exact_mut(padded)).enumerate() {
                scales[c] = kernel.step(simd, column, may_saturate);
                let inverse = scales[c].recip();
                for (byte, value) in out.iter_mut().zip(column) {
                    *byte = nearest_byte(value * inverse) as i8;
                }
                totals[c] = out.iter().map(|&byte| i32::from(byte)).sum::<i32>() as f32 * scales[c];
            }
            let quads = bytes.as_chunks::<4>().0;
            match kernel {
                #[cfg(target_arch = "x86_64")]
                Int8Kernel::Vnni | Int8Kernel::Avx2 => {
                    let quad = |c, g| quads[c * (padded / 4) + g];
                    Packed::X86(x86::Panels::new(count, padded, quad), kernel)
                }
                Int8Kernel::Portable => {
                    let matrix = NdTensorView::from_data([count, padded], quads.as_flattened());
                    Packed::Portable(Portable::new().prepack_b(matrix.transposed()))
                }
            }
        });
        Self { packed, depth, scales, totals }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn columns(&self) -> usize {
        self.scales.len()
    }

    /// Multiplies `rows` by this matrix. The result borrows their scratch space.
    pub fn multiply<'a>(&'a self, rows: &'a mut Int8Rows) -> Result<Product<'a>> {
        let count = rows.terms.len();
        let depth = rows.stride;
        let stride = match &self.packed {
            #[cfg(target_arch = "x86_64")]
            Packed::X86(panels, kernel) => {
                let tiled = count.next_multiple_of(x86::TILE_ROWS);
                let sums = room_for(&mut rows.sums, tiled * panels.stride());
                panels.multiply(
                    room_for(&mut rows.bytes, tiled * depth),
                    sums,
                    *kernel == Int8Kernel::Vnni,
                );
                panels.stride()
            }
            Packed::Portable(packed) => {
                let left = NdTensorView::from_data([count, depth], &rows.bytes[..count * depth]);
                let sums = room_for(&mut rows.sums, count * self.columns());
                let left = GemmInputA::Unpacked(left);
                let right = GemmInputB::Packed(packed);
                Portable::new()
                    .gemm(sums, left, right, GemmOptions::default())
                    .map_err(Error::wrap)?;
                self.columns()
            }
        };
        Ok(Product { matrix: self, rows, stride })
    }
}

/// The buffer's first `length` items. The buffer grows if it is shorter.
pub(super) fn room_for<T: Copy + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.len() < length {
        buffer.resize(length, T::default());
    }
    &mut buffer[..length]
}

/// The left-hand side of a product, and room for the result. It is reused to avoid allocations.
#[derive(Default)]
pub struct Int8Rows {
    bytes: Vec<u8>,
    stride: usize,
    /// Each row's scale and offset: a value is `scale × byte + offset`.
    terms: Vec<(f32, f32)>,
    sums: Vec<i32>,
}

impl Int8Rows {
    /// Starts anew, with rows of `depth` values.
    pub fn clear(&mut self, depth: usize) {
        self.stride = depth.next_multiple_of(DEPTH_STEP);
        self.terms.clear();
    }

    /// Adds a row, and gives its bytes to fill. The padding may hold anything, as it is multiplied by zeros.
    #[inline(always)]
    pub fn push_bytes(&mut self, scale: f32, offset: f32) -> &mut [u8] {
        let start = self.terms.len() * self.stride;
        self.terms.push((scale, offset));
        &mut room_for(&mut self.bytes, start + self.stride)[start..]
    }

    /// Adds a row, spreading its range over all 256 levels.
    #[inline(always)]
    pub(super) fn push<S: Simd>(&mut self, simd: S, row: &[f32]) {
        let (low, high) = simd::range(simd, row);
        let scale = (high - low).max(1e-20) / 255.0;
        let inverse = scale.recip();
        for (byte, value) in self.push_bytes(scale, low).iter_mut().zip(row) {
            *byte = nearest_byte((value - low) * inverse);
        }
    }
}

/// A product's integer sums.
pub struct Product<'a> {
    matrix: &'a Int8Matrix,
    rows: &'a Int8Rows,
    stride: usize,
}

impl Product<'_> {
    /// One row of the product, as floats.
    #[inline(always)]
    pub fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        let (scale, offset) = self.rows.terms[row];
        let sums = self.rows.sums[row * self.stride..].iter();
        sums.zip(&self.matrix.scales).zip(&self.matrix.totals).map(
            #[inline(always)]
            move |((&sum, column_scale), total)| {
                (sum as f32 * column_scale).mul_add(scale, total * offset)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_operands_do_not_saturate() -> Result<()> {
        for kernel in Int8Kernel::available() {
            // The last column's weights round up, which must not make a 16-bit sum overflow.
            let uneven = std::array::from_fn(|depth| if depth % 4 < 2 { 1.0 } else { 0.0 });
            let columns = [[1.0; 1536], [-1.0; 1536], uneven];
            let matrix = Int8Matrix::from_columns(columns.iter().map(|c| &c[..]), 1536, kernel);
            let mut rows = Int8Rows::default();
            rows.clear(1536);
            for _ in 0..7 {
                rows.push_bytes(1.0 / 255.0, 0.0).fill(255);
            }
            let product = matrix.multiply(&mut rows)?;
            for (found, wanted) in product.row(6).zip([1536.0, -1536.0, 768.0]) {
                assert!((found / wanted - 1.0).abs() < 0.04, "{kernel:?}: {found}, not {wanted}");
            }
        }
        Ok(())
    }
}
