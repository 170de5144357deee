//! The head against its statement in PyTorch, and its gradients.

use std::collections::HashMap;

use crate::model::{AttributedGraph, Head, HeadConfig, ModelConfig, PairBatch, Training};
use crate::scene::{Graph, Point, Rect};
use crate::train::fit::{Parameters, permutation_loss};
use anyhow::Result;
use candle_core::{DType, Device, Shape, Tensor};
use serde::Deserialize;

/// One case of `tests/reference/head.py`.
#[derive(Deserialize)]
struct Case {
    head: HeadConfig,
    allow_unmatched: bool,
    keypoints: [Vec<Point>; 2],
    matrix: Vec<Vec<f64>>,
}

fn cases() -> Vec<Case> {
    serde_json::from_str(include_str!("../../tests/reference/head.json")).unwrap()
}

/// The script's `noise`.
fn noise(name: &str, shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let seed = name.bytes().zip(1..).map(|(byte, place)| place * u64::from(byte)).sum::<u64>();
    let values = (seed..)
        .take(shape.elem_count())
        .map(|index| ((index * index * 31 + index * 7919) % 2003) as f64 / 1001.0 - 1.0);
    Ok(Tensor::from_vec(values.collect(), shape, &Device::Cpu)?)
}

struct Built {
    head: Head,
    parameters: Parameters,
    graphs: [Graph; 2],
    features: [Tensor; 2],
}

impl Case {
    fn build(&self, dtype: DType) -> Result<Built> {
        let parameters = Parameters::new(HashMap::new(), None, 0);
        let head = Head::new(
            &ModelConfig { head: self.head.clone(), ..ModelConfig::default() },
            &parameters.builder(dtype, &Device::Cpu),
        )?;
        for (name, weight) in parameters.variables() {
            let inputs = weight.dim(candle_core::D::Minus1)? as f64;
            weight.set(&(noise(&name, weight.shape())? / inputs.sqrt())?.to_dtype(dtype)?)?;
        }
        let graphs =
            self.keypoints.each_ref().map(|points| Graph::new(points, Rect::of_size(200, 100)));
        let features = |side: usize| {
            Ok::<_, anyhow::Error>(
                (noise(&format!("side{side}"), (graphs[side].node_count(), 384))? / 10.0)?
                    .to_dtype(dtype)?,
            )
        };
        Ok(Built { head, parameters, features: [features(0)?, features(1)?], graphs })
    }
}

impl Built {
    fn sides(&self) -> [AttributedGraph<'_>; 2] {
        [0, 1].map(|side| AttributedGraph {
            graph: &self.graphs[side],
            features: &self.features[side],
        })
    }
}

#[test]
fn agrees_with_the_float64_statement_alone_and_in_a_padded_batch() -> Result<()> {
    let cases = cases();
    for (dtype, tolerance) in [(DType::F64, 2e-5), (DType::F32, 1e-3)] {
        let largest = cases[cases.len() - 1].build(dtype)?;
        for (index, case) in cases.iter().enumerate() {
            let built = case.build(dtype)?;
            let expected = Tensor::new(case.matrix.clone(), &Device::Cpu)?;
            for pairs in [vec![built.sides()], vec![built.sides(), largest.sides()]] {
                let batch = PairBatch::new(&pairs, case.allow_unmatched)?;
                let matrix =
                    built.head.forward(&batch, None)?.matrix.get(0)?.to_dtype(DType::F64)?;
                let padded = expected
                    .pad_with_zeros(0, 0, batch.n - expected.dim(0)?)?
                    .pad_with_zeros(1, 0, batch.n - expected.dim(1)?)?;
                let error = (matrix - padded)?.abs()?.max_all()?.to_scalar::<f64>()?;
                assert!(
                    error < tolerance,
                    "case {index} in {dtype:?} among {} is off by {error}",
                    pairs.len()
                );
            }
        }
    }
    Ok(())
}

/// The f32 kernels' gradients are compared with these f64 forms in the tests of `ops`.
#[test]
fn every_weight_gets_a_gradient_that_matches_finite_differences() -> Result<()> {
    for case in &cases()[..5] {
        let mut built = case.build(DType::F64)?;
        let features = candle_core::Var::from_tensor(&built.features[1])?;
        built.features[1] = features.as_tensor().clone();
        let [rows, n] = built.graphs.each_ref().map(Graph::node_count);
        let truth = Tensor::eye(n, DType::F64, &Device::Cpu)?
            .narrow(0, 0, rows)?
            .pad_with_zeros(0, 0, n - rows)?
            .unsqueeze(0)?;
        let loss = |every_round| {
            let batch = PairBatch::new(&[built.sides()], case.allow_unmatched)?;
            permutation_loss(
                &built.head.forward(&batch, Some(&Training { dropout_mask: None, every_round }))?,
                &truth,
                rows,
            )
        };
        let gradients = loss(false)?.backward()?;
        let by_round = loss(true)?.backward()?;
        for (name, weight) in
            built.parameters.variables().into_iter().chain([("features".to_owned(), features)])
        {
            assert!(
                by_round.get(&weight).is_some(),
                "{name} got no gradient with a loss on every round"
            );
            let gradient =
                gradients.get(&weight).unwrap_or_else(|| panic!("{name} got no gradient"));
            let start = weight.detach().copy()?;
            let direction = noise("direction", weight.shape())?;
            let slope = (gradient * &direction)?.sum_all()?.to_scalar::<f64>()?;
            let at = |step: f64| -> Result<f64> {
                weight.set(&(&start + &direction * step)?)?;
                Ok(loss(false)?.to_scalar()?)
            };
            let measured = (at(1e-7)? - at(-1e-7)?) / 2e-7;
            weight.set(&start)?;
            assert!(
                (measured - slope).abs() < 1e-6 + 1e-4 * slope.abs(),
                "{name} of {:?}: {measured} against {slope}",
                case.head
            );
        }
    }
    Ok(())
}
