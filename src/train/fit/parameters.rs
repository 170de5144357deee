//! The weights under training.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{DType, Device, Result, Shape, Tensor, Var, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use rand::RngExt;

use crate::store::{BACKBONE_PREFIX, BackboneWeights};
use crate::train::generator;

/// Makes a variable of each weight that a layer asks for. Its first value is the tensor of that name in
/// `start`, or else in the published backbone, or else is drawn from the seed. The drawing is done here
/// because candle cannot seed its CPU generator.
#[derive(Clone)]
pub struct Parameters {
    variables: Arc<Mutex<BTreeMap<String, Var>>>,
    start: HashMap<String, Tensor>,
    backbone: Option<BackboneWeights>,
    seed: u64,
}

impl Parameters {
    pub fn new(
        start: HashMap<String, Tensor>,
        backbone: Option<BackboneWeights>,
        seed: u64,
    ) -> Self {
        Self { variables: Arc::default(), start, backbone, seed }
    }

    pub fn builder(&self, dtype: DType, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(self.clone()), dtype, device.clone())
    }

    /// The variables made so far, by name.
    pub fn variables(&self) -> Vec<(String, Var)> {
        self.variables.lock().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect()
    }

    /// A copy on the CPU of every weight, trained in this run or only carried over.
    pub fn snapshot(&self) -> Result<HashMap<String, Tensor>> {
        let mut tensors = self.start.clone();
        for (name, variable) in self.variables() {
            tensors.insert(name, variable.detach().copy()?.to_device(&Device::Cpu)?);
        }
        Ok(tensors)
    }

    fn first_value(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        if self.start.contains_key(name) {
            return SimpleBackend::get(&self.start, shape, name, init, dtype, device);
        }
        if let Some((backbone, name)) =
            self.backbone.as_ref().zip(name.strip_prefix(BACKBONE_PREFIX))
        {
            return SimpleBackend::get(&backbone.tensors, shape, name, init, dtype, device);
        }
        let mut rng = generator(self.seed, name, 0);
        let values: Vec<f64> = match init {
            Init::Const(value) => vec![value; shape.elem_count()],
            Init::Uniform { lo, up } => {
                (0..shape.elem_count()).map(|_| rng.random_range(lo..=up)).collect()
            }
            other => bail!("{name} asks for {other:?}, which cannot be seeded"),
        };
        Tensor::from_vec(values, shape, device)?.to_dtype(dtype)
    }
}

impl SimpleBackend for Parameters {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let mut variables = self.variables.lock().unwrap_or_else(PoisonError::into_inner);
        if !variables.contains_key(name) {
            variables.insert(
                name.to_owned(),
                Var::from_tensor(&self.first_value(shape, name, init, dtype, device)?)?,
            );
        }
        Ok(variables[name].as_tensor().clone())
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("{name} needs a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}
