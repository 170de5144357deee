//! The backbones against timm and transformers, and their gradients.

use std::collections::HashMap;

use crate::model::{Backbone, BackboneKind};
use crate::ops::{Int8Kernel, unit_length};
use crate::scene::{Graph, Rect, Scene};
use crate::store::BackboneWeights;
use crate::train::fit::Parameters;
use candle_core::{DType, Device, Tensor};
use image::{Rgb, RgbImage};

const BACKBONES: [(BackboneKind, &str, u32); 2] =
    [(BackboneKind::Dinov2Small, "dinov2", 224), (BackboneKind::Vgg16, "vgg16", 256)];

fn reference() -> HashMap<String, Tensor> {
    let file = include_bytes!("../../tests/reference/backbones.safetensors");
    candle_core::safetensors::load_buffer(file, &Device::Cpu).unwrap()
}

/// The pattern and the points of `tests/reference/backbones.py`.
fn scene(side: u32) -> Scene {
    let pixels = RgbImage::from_fn(side, side, |x, y| {
        let rings = (x.abs_diff(90).pow(2) + y.abs_diff(130).pow(2)) / 40;
        Rgb([rings, x * y / 64, (x / 24 + y / 40) % 2 * 150 + x / 3].map(|value| value as u8))
    });
    let points = reference()["points"].flatten_all().unwrap().to_vec1::<f32>().unwrap();
    Scene { pixels, graph: Graph::new(points.as_chunks().0, Rect::of_size(1, 1)) }
}

#[test]
fn features_agree_with_timm_and_transformers() -> anyhow::Result<()> {
    for (kind, name, side) in BACKBONES {
        let scene = scene(side);
        let vb = BackboneWeights::open(kind, None, &HashMap::new())?.builder(&Device::Cpu);
        let order =
            Tensor::from_iter(scene.graph.order.iter().map(|&index| index as u32), &Device::Cpu)?;
        let expected = reference()[name].index_select(&order, 0)?;
        let features = |int8: Option<Int8Kernel>| {
            Backbone::new(kind, side, &vb, int8.into())?
                .features(&[&scene])
                .map(|mut all| all.remove(0))
        };

        let error = (features(None)? - &expected)?.abs()?.max_all()?.to_scalar::<f32>()?;
        assert!(error < 1e-4, "{name} in f32 is off by {error}");
        for kernel in Int8Kernel::available() {
            let cosine = (unit_length(&features(Some(kernel))?)? * unit_length(&expected)?)?
                .sum(1)?
                .mean_all()?
                .to_scalar::<f32>()?;
            // AVX2 has fewer levels for its weights.
            let least = if format!("{kernel:?}") == "Avx2" { 0.985 } else { 0.99 };
            assert!(cosine > least, "{name} with {kernel:?} has a cosine of {cosine}");
        }
    }
    Ok(())
}

/// A plain background drives two inputs of DINOv2's first MLP to hundreds of times the rest.
#[test]
fn int8_holds_on_a_plain_background() -> anyhow::Result<()> {
    let kind = BackboneKind::Dinov2Small;
    let mut scene = scene(224);
    scene
        .pixels
        .enumerate_pixels_mut()
        .filter(|(x, y, _)| x.abs_diff(112).max(y.abs_diff(112)) > 30)
        .for_each(|(.., pixel)| *pixel = Rgb([128; 3]));
    let vb = BackboneWeights::open(kind, None, &HashMap::new())?.builder(&Device::Cpu);
    let features = |int8: Option<Int8Kernel>| {
        unit_length(&Backbone::new(kind, 224, &vb, int8.into())?.features(&[&scene])?[0])
    };
    let cosine = (features(Some(Int8Kernel::best()))? * features(None)?)?
        .sum(1)?
        .mean_all()?
        .to_scalar::<f32>()?;
    assert!(cosine > 0.97, "{cosine}");
    Ok(())
}

/// In f32, along each weight's own gradient, where the slope stands far above rounding.
#[test]
fn every_backbone_weight_gets_its_true_gradient() -> anyhow::Result<()> {
    for (kind, name, _) in BACKBONES {
        let side = 2 * kind.stride();
        let published = BackboneWeights::open(kind, None, &HashMap::new())?;
        let mut backbone = Backbone::new(
            kind,
            side,
            &published.builder(&Device::Cpu),
            Some(Int8Kernel::best()).into(),
        )?;
        let parameters = Parameters::new(HashMap::new(), Some(published), 0);
        let scene = scene(side);
        let vb = parameters.builder(DType::F32, &Device::Cpu).pp("backbone");
        let mut loss = || {
            backbone.reload_last(kind.layers(), &vb)?;
            (&backbone.features(&[&scene])?[0] * &reference()[name])?.sum_all()
        };
        let gradients = loss()?.backward()?;
        let variables = parameters.variables();
        assert_eq!(variables.len(), if kind == BackboneKind::Vgg16 { 22 } else { 222 });
        for (weight_name, weight) in &variables {
            let gradient = gradients
                .get(weight)
                .unwrap_or_else(|| panic!("{weight_name} got no gradient"))
                .detach();
            let slope = f64::from(gradient.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>()?);
            // A shift of all keys changes no softmax.
            if weight_name.ends_with("key.bias") {
                continue;
            }
            assert!(slope > 0.0, "{weight_name} has a zero gradient");
            // The blocks between the first and the last are the same code.
            if weight_name.contains(".layer.")
                && !weight_name.contains(".layer.0.")
                && !weight_name.contains(".layer.11.")
            {
                continue;
            }
            let start = weight.detach().copy()?;
            let step = 1e-4 / slope;
            let mut at = |step: f64| -> anyhow::Result<f64> {
                weight.set(&(&start + &gradient * (step / slope))?)?;
                Ok(loss()?.to_scalar::<f32>()?.into())
            };
            let measured = (at(step)? - at(-step)?) / (2.0 * step);
            weight.set(&start)?;
            assert!(
                (measured / slope - 1.0).abs() < 0.1,
                "{weight_name}: {measured} against {slope}"
            );
        }
    }
    Ok(())
}
