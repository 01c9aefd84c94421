//! SIGINT and SIGTERM, for a command that has something to finish.

use tokio::signal::unix::{SignalKind, signal};

/// From now on, each of them calls `handle` with how many there have been, and with the exit status
/// of a process that it ends.
pub fn on_stop(mut handle: impl FnMut(u32, i32) + Send + 'static) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()];
    let (mut first, mut second) = {
        let _within = runtime.enter();
        (signal(interrupt)?, signal(terminate)?)
    };
    let wait = move || {
        for count in 1.. {
            let kind = runtime.block_on(async {
                tokio::select! {
                    _ = first.recv() => interrupt,
                    _ = second.recv() => terminate,
                }
            });
            handle(count, 128 + kind.as_raw_value());
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}
