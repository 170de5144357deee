//! The trainer.

use std::os::unix::process::CommandExt;
use std::process::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    restart_without_candles_thread_pool();
    edsgm::run_edsgm_train()
}

/// candle's backward pass uses a pool of spinning threads that ignores a container's CPU quota and
/// takes cores from rayon. Only an environment variable turns it off, and safe code cannot set one in
/// its own process, so the program replaces itself with a copy that has it. If that fails, training
/// is only slower.
fn restart_without_candles_thread_pool() {
    const THREADS: &str = "CANDLE_NUM_THREADS";
    if std::env::var_os(THREADS).is_none()
        && let Ok(program) = std::env::current_exe()
    {
        let error =
            Command::new(program).args(std::env::args_os().skip(1)).env(THREADS, "1").exec();
        eprintln!("warning: training may be slow unless {THREADS}=1 is set ({error})");
    }
}
