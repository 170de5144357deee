//! What /metrics shows.

use std::time::Duration;

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};

use super::admission::Admission;
use crate::matching::ModelInfo;

pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub request_seconds: HistogramVec,
    stage_seconds: HistogramVec,
    pub batch_size: Histogram,
    pub entropy: Histogram,
    pub reloads: IntCounterVec,
    queue_depth: IntGauge,
    uploads: IntGauge,
    model_info: IntGaugeVec,
    device_memory: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("edsgm".to_owned()), None)?;
        let counter =
            |name, help, labels| add(&registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge =
            |name, help, labels| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels)?);
        let histogram = |name, help, buckets| {
            add(&registry, Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets))?)
        };
        let seconds = |name, help, label| {
            let options =
                HistogramOpts::new(name, help).buckets(exponential_buckets(0.00025, 2.0, 19)?);
            add(&registry, HistogramVec::new(options, &[label])?)
        };
        let cuda = cfg!(feature = "cuda").to_string();
        gauge("build_info", "What this program is; always 1.", &["version", "cuda"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION"), &cuda])
            .set(1);
        let reloads = counter("reloads_total", "Reloads of the model.", &["outcome"])?;
        // A counter that first appears at one shows no increase.
        for outcome in ["ok", "failed"] {
            reloads.with_label_values(&[outcome]);
        }
        let entropies = vec![0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0];
        Ok(Self {
            requests: counter("requests_total", "Requests answered.", &["endpoint", "status"])?,
            request_seconds: seconds(
                "request_duration_seconds",
                "Time from a request's arrival to its answer.",
                "endpoint",
            )?,
            stage_seconds: seconds(
                "stage_duration_seconds",
                "Time that each request, or its batch, spent in a stage.",
                "stage",
            )?,
            batch_size: histogram(
                "batch_size",
                "Requests in each batch.",
                exponential_buckets(1.0, 2.0, 8)?,
            )?,
            entropy: histogram(
                "match_entropy",
                "Each answer's mean matching entropy, from 0 to 1.",
                entropies,
            )?,
            reloads,
            queue_depth: add(
                &registry,
                IntGauge::new("queue_depth", "Requests that are whole and not yet answered.")?,
            )?,
            uploads: add(
                &registry,
                IntGauge::new("uploads", "Requests whose bodies are still arriving.")?,
            )?,
            model_info: gauge(
                "model_info",
                "What is serving; always 1.",
                &["version", "model", "device", "precision"],
            )?,
            device_memory: gauge(
                "device_memory_bytes",
                "The GPU's memory after the last batch.",
                &["kind"],
            )?,
            registry,
        })
    }

    pub fn set_model(&self, ModelInfo { model, device, precision, .. }: &ModelInfo) {
        self.model_info.reset();
        self.model_info
            .with_label_values(&[env!("CARGO_PKG_VERSION"), model, device, precision])
            .set(1);
    }

    pub fn set_device_memory(&self, used_and_total: Option<[usize; 2]>) {
        for (kind, bytes) in ["used", "total"].into_iter().zip(used_and_total.into_iter().flatten())
        {
            self.device_memory.with_label_values(&[kind]).set(bytes as i64);
        }
    }

    pub fn observe_stage(&self, stage: &str, time: Duration) {
        self.stage_seconds.with_label_values(&[stage]).observe(time.as_secs_f64());
    }

    pub fn render(&self, admission: &Admission) -> Result<String> {
        self.queue_depth.set(admission.depth() as i64);
        self.uploads.set(admission.uploads() as i64);
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
