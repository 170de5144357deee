//! The int8 matrix product for AVX-512 VNNI and for AVX2. `benches/kernels.rs` compares
//! them with `rten-gemm`, which serves every other CPU and cannot be held to AVX2 for a test.

use std::arch::x86_64::*;

/// Columns in a panel: four vectors of sums.
const PANEL: usize = 64;
/// Rows in a tile. With four vectors a row, the sums take 24 of the 32 registers.
pub const TILE_ROWS: usize = 6;
/// AVX2 adds the products of this many groups in 16 bits before it widens them. A longer run would
/// be faster, and would need coarser weights.
pub const AVX2_RUN: usize = 4;

/// Four consecutive depths of each of a panel's columns.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Group([[i8; 4]; PANEL]);

/// A matrix laid out in the order in which the product reads it.
pub struct Panels {
    groups: Vec<Group>,
    groups_per_panel: usize,
}

pub fn has_vnni() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni")
}

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
}

impl Panels {
    /// `quad(column, g)` gives depths `4g..4g + 4` of a column.
    #[inline(always)]
    pub fn new(columns: usize, depth: usize, quad: impl Fn(usize, usize) -> [i8; 4]) -> Self {
        let groups_per_panel = depth / 4;
        let mut groups = vec![Group([[0; 4]; PANEL]); columns.div_ceil(PANEL) * groups_per_panel];
        for (p, panel) in groups.chunks_exact_mut(groups_per_panel).enumerate() {
            let used = PANEL.min(columns - p * PANEL);
            for (g, group) in panel.iter_mut().enumerate() {
                for (c, slot) in group.0[..used].iter_mut().enumerate() {
                    *slot = quad(p * PANEL + c, g);
                }
            }
        }
        Self { groups, groups_per_panel }
    }

    /// The column count, padded to whole panels.
    pub fn stride(&self) -> usize {
        self.groups.len() / self.groups_per_panel * PANEL
    }

    /// Writes `rows × self` to `sums`, for rows in whole tiles.
    pub fn multiply(&self, rows: &[u8], sums: &mut [i32], use_vnni: bool) {
        let multiply_tile = if use_vnni { vnni_tile } else { avx2_tile };
        let depth = self.groups_per_panel * 4;
        let stride = self.stride();
        assert!(if use_vnni { has_vnni() } else { has_avx2() });
        assert!(rows.len().is_multiple_of(TILE_ROWS * depth));
        assert_eq!(rows.len() / depth * stride, sums.len());
        for (p, panel) in self.groups.chunks_exact(self.groups_per_panel).enumerate() {
            for (t, tile) in rows.chunks_exact(TILE_ROWS * depth).enumerate() {
                let out = &mut sums[t * TILE_ROWS * stride + p * PANEL..];
                // SAFETY: the CPU has the features, and `tile` is TILE_ROWS rows as deep as `panel`.
                unsafe { multiply_tile(tile, panel, out, stride) };
            }
        }
    }
}

/// # Safety
/// The CPU must have the features, and `tile` must hold `TILE_ROWS × 4 × panel.len()` bytes.
#[target_feature(enable = "avx512f,avx512vnni")]
unsafe fn vnni_tile(tile: &[u8], panel: &[Group], out: &mut [i32], stride: usize) {
    let mut sums = [[_mm512_setzero_si512(); 4]; TILE_ROWS];
    for (g, group) in panel.iter().enumerate() {
        // SAFETY: a group is four aligned vectors.
        let weights = unsafe { std::ptr::from_ref(group).cast::<[__m512i; 4]>().read() };
        for (r, row) in sums.iter_mut().enumerate() {
            // SAFETY: r < TILE_ROWS and g < panel.len(), so the four bytes lie in `tile`.
            let quad =
                unsafe { tile.as_ptr().cast::<i32>().add(r * panel.len() + g).read_unaligned() };
            for (sum, weight) in row.iter_mut().zip(weights) {
                *sum = _mm512_dpbusd_epi32(*sum, _mm512_set1_epi32(quad), weight);
            }
        }
    }
    let out = &mut out[..(TILE_ROWS - 1) * stride + PANEL];
    for (r, row) in sums.into_iter().enumerate() {
        // SAFETY: `out` was just cut to end where the last row's four vectors end.
        unsafe { out.as_mut_ptr().add(r * stride).cast::<[__m512i; 4]>().write_unaligned(row) };
    }
}

/// The products of [`AVX2_RUN`] groups are added in 16 bits, so the weights must have been
/// quantised with [`avx2_step`].
///
/// # Safety
/// As for [`vnni_tile`].
#[target_feature(enable = "avx2")]
unsafe fn avx2_tile(tile: &[u8], panel: &[Group], out: &mut [i32], stride: usize) {
    let (runs, rest) = panel.as_chunks::<AVX2_RUN>();
    assert!(rest.is_empty());
    // With two rows and two vectors at a time, the 16-bit and 32-bit sums all fit the 16 registers.
    for (quarter, first_row) in (0..4).flat_map(|quarter| [0, 2, 4].map(|row| (quarter, row))) {
        let mut sums = [[_mm256_setzero_si256(); 2]; 2];
        for (index, run) in runs.iter().enumerate() {
            let mut short = [[_mm256_setzero_si256(); 2]; 2];
            for (g, group) in run.iter().enumerate() {
                // SAFETY: a group is four times two aligned vectors.
                let weights =
                    unsafe { std::ptr::from_ref(group).cast::<[__m256i; 2]>().add(quarter).read() };
                for (r, row) in short.iter_mut().enumerate() {
                    let place = (first_row + r) * panel.len() + index * AVX2_RUN + g;
                    // SAFETY: the row is below TILE_ROWS and the group is in `panel`, so the four bytes lie in `tile`.
                    let quad = unsafe { tile.as_ptr().cast::<i32>().add(place).read_unaligned() };
                    for (sum, weight) in row.iter_mut().zip(weights) {
                        *sum = _mm256_add_epi16(
                            *sum,
                            _mm256_maddubs_epi16(_mm256_set1_epi32(quad), weight),
                        );
                    }
                }
            }
            for (sum, short) in sums.as_flattened_mut().iter_mut().zip(short.as_flattened()) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(*short, _mm256_set1_epi16(1)));
            }
        }
        for (r, row) in sums.iter().enumerate() {
            out[(first_row + r) * stride + quarter * PANEL / 4..][..PANEL / 4]
                .copy_from_slice(bytemuck::cast_slice(row));
        }
    }
}

/// The least quantisation step at which a column cannot overflow [`avx2_tile`]. Within one 16-bit
/// sum, the positive weights may add up to 128, and so may the negative ones: 128 × 255 just fits.
#[inline(always)]
pub fn avx2_step(column: &[f32]) -> f32 {
    const DEPTH: usize = 4 * AVX2_RUN;
    let (runs, rest) = column.as_chunks::<DEPTH>();
    let last = std::array::from_fn(|depth| rest.get(depth).copied().unwrap_or(0.0));
    let mut largest = [0f32; 2];
    for run in runs.iter().chain([&last]) {
        // The larger of the positive and the negative weights' totals is (Σ|w| + |Σw|) / 2.
        let mut plain = [0f32; 4];
        let mut magnitude = [0f32; 4];
        for quad in run.as_chunks::<4>().0 {
            for lane in 0..4 {
                plain[lane] += quad[lane];
                magnitude[lane] += quad[lane].abs();
            }
        }
        for (largest, lane) in largest.iter_mut().zip([0, 2]) {
            let twice =
                magnitude[lane] + magnitude[lane + 1] + (plain[lane] + plain[lane + 1]).abs();
            *largest = if twice > *largest { twice } else { *largest };
        }
    }
    // Rounding adds up to a half to each of a sum's 2 × AVX2_RUN weights.
    largest[0].max(largest[1]) / (2 * (128 - AVX2_RUN)) as f32
}
