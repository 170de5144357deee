//! Times the int8 kernels and both backbones on one core each: `cargo bench --bench kernels`.

mod timing;

use std::collections::HashMap;

use anyhow::Result;
use candle_core::Device;
use edsgm::model::{Backbone, BackboneKind};
use edsgm::ops::{Int8Kernel, Int8Matrix, Int8Rows};
use edsgm::scene::{Limits, Photo, Scene};
use edsgm::store::BackboneWeights;
use timing::time;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    // The first product fits in L1, so it shows the core's arithmetic limit.
    for (rows, depth, columns) in
        [(24, 512, 64), (66, 384, 1536), (66, 1536, 384), (66, 64, 257), (257, 384, 1536)]
    {
        for kernel in Int8Kernel::available() {
            let column = vec![0.5; depth];
            let matrix =
                Int8Matrix::from_columns(std::iter::repeat_n(&column[..], columns), depth, kernel);
            let mut left = Int8Rows::default();
            left.clear(depth);
            (0..rows).for_each(|_| left.push_bytes(1.0, 0.0).fill(7));
            let seconds = time(|| Ok(matrix.multiply(&mut left)?.row(0).next()))?;
            println!(
                "{rows} × {depth} × {columns}, {kernel:?}: {:.0} GOP/s",
                2e-9 * (rows * depth * columns) as f64 / seconds
            );
        }
    }

    let photo = include_bytes!("../examples/hopper.jpg");
    let limits = Limits::default();
    let keypoints: Vec<_> = serde_json::from_str(include_str!("../examples/hopper.json"))?;
    for (kind, side) in [(BackboneKind::Dinov2Small, 224), (BackboneKind::Vgg16, 256)] {
        let scene = Scene::new(&Photo::open(photo, &limits)?, &keypoints, None, side, &limits)?;
        let weights = BackboneWeights::open(kind, None, &HashMap::new())?.builder(&Device::Cpu);
        for int8 in Int8Kernel::available().into_iter().map(Some).chain([None]) {
            let backbone = Backbone::new(kind, side, &weights, int8.into())?;
            let seconds = time(|| Ok(backbone.features(&[&scene])?))?;
            println!(
                "{kind:?}, {}: {:.1} ms a photo",
                int8.map_or("f32".to_owned(), |kernel| format!("{kernel:?}")),
                1e3 * seconds
            );
        }
    }
    Ok(())
}
