//! What the worker runs: tasks, on a matcher that has been checked and warmed up.

use anyhow::{Context, Result};

use super::config::ServeConfig;
use crate::matching::{
    Matcher, ModelInfo, Pair, Reference, SoftMatching, StageTimes, Tracks, Transfer, built_in_pair,
};
use crate::scene::{Overview, Scene};
use crate::store::SavedModel;

const GPU_BATCH: usize = 64;
/// A soft matching of this many cells takes about as long as the backbone does for one pair.
const CELLS_PER_COST: usize = 100_000;
const TRANSFER_COST: usize = 3;

pub enum Task {
    Match(Pair),
    Transfer(Scene, Overview),
    Set(Vec<Scene>),
}

pub enum Product {
    /// The Hungarian step is left to the request, so that the worker can go on to the next batch.
    Match(SoftMatching),
    Transfer(Transfer),
    Set(Tracks),
}

impl Task {
    /// About how many ordinary pairs take as long.
    pub fn cost(&self) -> usize {
        let head = |scene: &Scene| scene.graph.node_count().pow(2) / CELLS_PER_COST;
        match self {
            Self::Match(pair) => 1 + head(&pair.source).max(head(&pair.target)),
            Self::Transfer(source, _) => TRANSFER_COST + head(source),
            Self::Set(scenes) => crate::matching::set_cost(scenes).ordinary_pairs(),
        }
    }
}

pub trait Engine {
    fn info(&self) -> ModelInfo;
    /// The most cost in a batch.
    fn budget(&self) -> usize;
    /// A product for each task, in order.
    fn run(&self, tasks: &[&Task]) -> Result<Vec<(Product, StageTimes)>>;
    /// Whether the device still computes correctly. It is asked after every failure.
    fn check(&self) -> Result<()>;
    /// The bytes used and in all, on a device with memory of its own.
    fn device_memory(&self) -> Option<[usize; 2]> {
        None
    }
}

pub struct CheckedMatcher {
    matcher: Matcher,
    reference: Reference,
    budget: usize,
}

impl CheckedMatcher {
    pub fn load(config: &ServeConfig) -> Result<Self> {
        let saved = SavedModel::open(&config.model)?;
        let matcher = Matcher::new(&saved, &config.runtime.runtime())?;
        let on_gpu = matcher.info().device != "cpu";
        let budget = if on_gpu { GPU_BATCH } else { rayon::current_num_threads() };
        let reference = if on_gpu {
            Reference::of(&Matcher::new(&saved, &config.runtime.runtime().reference())?)
        } else {
            Reference::of(&matcher)
        };
        let engine = Self {
            reference: reference.context("the model failed its warm-up")?,
            budget: config.max_batch.map_or(budget, usize::from),
            matcher,
        };
        if on_gpu {
            engine.check()?;
            engine.run_largest_batches(config.limits.scene.limits().max_keypoints).context(
                "the largest batch failed its warm-up; lower --max-batch or --max-keypoints",
            )?;
        }
        Ok(engine)
    }

    /// A GPU that is too small for the limits should fail now, and not under a request.
    fn run_largest_batches(&self, most_keypoints: usize) -> Result<()> {
        for keypoints in [most_keypoints, 1] {
            let task = Task::Match(built_in_pair(self.info().image_size, Some(keypoints))?);
            self.run(&vec![&task; (self.budget / task.cost()).max(1)])?;
        }
        Ok(())
    }
}

impl Engine for CheckedMatcher {
    fn info(&self) -> ModelInfo {
        self.matcher.info()
    }

    fn budget(&self) -> usize {
        self.budget
    }

    fn run(&self, tasks: &[&Task]) -> Result<Vec<(Product, StageTimes)>> {
        let pairs = tasks
            .iter()
            .filter_map(|task| if let Task::Match(pair) = task { Some(pair) } else { None });
        let mut pair_times = StageTimes::default();
        let soft = self.matcher.soft_batch(&Vec::from_iter(pairs), &mut pair_times)?;
        let mut soft = soft.into_iter();
        let run = |task: &&Task| {
            let mut times = StageTimes::default();
            let product = match task {
                Task::Match(_) => {
                    times = pair_times;
                    Product::Match(soft.next().context("a pair has no result")?)
                }
                Task::Transfer(source, target) => {
                    Product::Transfer(self.matcher.timed_transfer(source, target, &mut times)?)
                }
                Task::Set(scenes) => {
                    Product::Set(self.matcher.match_set_monitored(scenes, &mut times)?)
                }
            };
            Ok((product, times))
        };
        tasks.iter().map(run).collect()
    }

    fn check(&self) -> Result<()> {
        let disagreement =
            || format!("{} does not compute the built-in pair as the CPU does", self.info().device);
        Reference::of(&self.matcher)
            .and_then(|found| found.agrees_with(&self.reference))
            .map(drop)
            .with_context(disagreement)
    }

    fn device_memory(&self) -> Option<[usize; 2]> {
        self.matcher.device_memory()
    }
}
