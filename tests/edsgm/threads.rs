//! The model keeps to rayon's threads, with no environment variable set.

use serde_json::json;

use crate::fixtures::{examples, random_points};
use crate::harness::{Server, send};

/// candle starts its pool of spinning threads at the first large operation that would use it, and
/// never stops it.
#[test]
#[cfg(target_os = "linux")]
fn matching_never_starts_candles_thread_pool() -> anyhow::Result<()> {
    let [source, target] = examples().map(|example| example.with(&random_points(0, 300)).json());
    let request = json!({"source": source, "target": target});
    for model in ["edsgm-dinov2", "edsgm-vgg16"] {
        for precision in ["auto", "f32"] {
            let server = Server::start(&["--model", model, "--precision", precision]);
            assert_eq!(send(server.post().json(&request)).0, 200);
            for thread in std::fs::read_dir(format!("/proc/{}/task", server.process.id()))? {
                // A thread may have ended since it was listed.
                let name = std::fs::read_to_string(thread?.path().join("comm")).unwrap_or_default();
                assert!(
                    !name.starts_with("candle-bp"),
                    "{model} in {precision} used an operation that src/ops/elementwise.rs rules out"
                );
            }
        }
    }
    Ok(())
}
