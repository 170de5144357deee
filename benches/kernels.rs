//! Times the int8 kernels and both backbones on one core each:
//! `cargo bench --bench kernels --features internals`.

mod timing;

use anyhow::Result;
use edsgm::internals::{backbone_passes, int8_products};
use edsgm::matching::BackboneKind;
use edsgm::scene::{Limits, Photo, Scene};
use timing::time;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    // The first product fits in L1, so it shows the core's arithmetic limit.
    for [rows, depth, columns] in
        [[24, 512, 64], [66, 384, 1536], [66, 1536, 384], [66, 64, 257], [257, 384, 1536]]
    {
        for (kernel, product) in int8_products([rows, depth, columns]) {
            let rate = 2e-9 * (rows * depth * columns) as f64 / time(product)?;
            println!("{rows} × {depth} × {columns}, {kernel}: {rate:.0} GOP/s");
        }
    }

    let photo = include_bytes!("../examples/hopper.jpg");
    let limits = Limits::default();
    let keypoints: Vec<_> = serde_json::from_str(include_str!("../examples/hopper.json"))?;
    for (kind, side) in [(BackboneKind::Dinov2Small, 224), (BackboneKind::Vgg16, 256)] {
        let scene = Scene::new(&Photo::open(photo, &limits)?, &keypoints, None, side, &limits)?;
        for (kernel, pass) in backbone_passes(kind, &scene)? {
            println!("{kind:?}, {kernel}: {:.1} ms a photo", 1e3 * time(pass)?);
        }
    }
    Ok(())
}
