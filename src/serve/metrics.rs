//! What /metrics shows.

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};

pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub request_seconds: HistogramVec,
    pub stage_seconds: HistogramVec,
    pub batch_size: Histogram,
    pub queue_depth: IntGauge,
    pub entropy: Histogram,
    pub model_info: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("edsgm".to_owned()), None)?;
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            collector: prometheus::Result<C>,
        ) -> Result<C> {
            let collector = collector?;
            registry.register(Box::new(collector.clone()))?;
            Ok(collector)
        }
        let seconds = |name, help| {
            Ok::<_, anyhow::Error>(
                HistogramOpts::new(name, help).buckets(exponential_buckets(0.00025, 2.0, 19)?),
            )
        };
        let sizes = HistogramOpts::new("batch_size", "Pairs in each batch.")
            .buckets(exponential_buckets(1.0, 2.0, 8)?);
        let entropies = HistogramOpts::new(
            "match_entropy",
            "Each answer's mean matching entropy, from 0 to 1.",
        )
        .buckets(vec![0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0]);
        Ok(Self {
            requests: add(
                &registry,
                IntCounterVec::new(
                    Opts::new("requests_total", "Requests answered."),
                    &["endpoint", "status"],
                ),
            )?,
            request_seconds: add(
                &registry,
                HistogramVec::new(
                    seconds(
                        "request_duration_seconds",
                        "Time from a request's arrival to its answer.",
                    )?,
                    &["endpoint"],
                ),
            )?,
            stage_seconds: add(
                &registry,
                HistogramVec::new(
                    seconds(
                        "stage_duration_seconds",
                        "Time that each matched pair, or its batch, spent in a stage.",
                    )?,
                    &["stage"],
                ),
            )?,
            batch_size: add(&registry, Histogram::with_opts(sizes))?,
            queue_depth: add(
                &registry,
                IntGauge::new("queue_depth", "Requests admitted and not yet answered."),
            )?,
            entropy: add(&registry, Histogram::with_opts(entropies))?,
            model_info: add(
                &registry,
                IntGaugeVec::new(
                    Opts::new("model_info", "What is serving; always 1."),
                    &["version", "model", "device", "precision"],
                ),
            )?,
            registry,
        })
    }

    pub fn render(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}
