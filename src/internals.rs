//! The private code that `fuzz/` and `benches/kernels.rs` run. It may change in any release.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use candle_core::Device;

use crate::cli::pair_list;
use crate::matching::BackboneKind;
use crate::model::Backbone;
use crate::ops::{Int8Kernel, Int8Matrix, Int8Rows};
use crate::scene::Scene;
pub use crate::serve::accepts_request;
use crate::store::BackboneWeights;
use crate::train::dataset::Dataset;

/// Whether `edsgm match --pairs` can parse this list.
pub fn accepts_pair_list(text: &str) -> bool {
    pair_list::parse(text).is_ok()
}

/// Whether the trainer can read the dataset at `path`.
pub fn accepts_dataset(path: &Path) -> bool {
    Dataset::read(path).is_ok()
}

/// For each int8 kernel that this CPU can run: its name, and a function that computes one product
/// of a `rows × depth` matrix and a `depth × columns` one.
pub fn int8_products(
    [rows, depth, columns]: [usize; 3],
) -> impl Iterator<Item = (String, impl FnMut() -> Result<Option<f32>>)> {
    Int8Kernel::available().into_iter().map(move |kernel| {
        let column = vec![0.5; depth];
        let matrix =
            Int8Matrix::from_columns(std::iter::repeat_n(&column[..], columns), depth, kernel);
        let mut left = Int8Rows::default();
        left.clear(depth);
        (0..rows).for_each(|_| left.push_bytes(1.0, 0.0).fill(7));
        (format!("{kernel:?}"), move || Ok(matrix.multiply(&mut left)?.row(0).next()))
    })
}

/// For each int8 kernel that this CPU can run, and then for f32: its name, and a function that runs
/// the backbone on `scene`.
pub fn backbone_passes(
    kind: BackboneKind,
    scene: &Scene,
) -> Result<Vec<(String, impl Fn() -> Result<()>)>> {
    let weights = BackboneWeights::open(kind, None, &HashMap::new())?.builder(&Device::Cpu);
    let kernels = Int8Kernel::available().into_iter().map(Some).chain([None]);
    let passes = kernels.map(|kernel| {
        let backbone = Backbone::new(kind, scene.pixels.width(), &weights, kernel.into())?;
        let name = kernel.map_or("f32".to_owned(), |kernel| format!("{kernel:?}"));
        Ok((name, move || Ok(backbone.features(&[scene]).map(drop)?)))
    });
    passes.collect()
}
