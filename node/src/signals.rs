//! SIGINT and SIGTERM, for a command that has something to finish.

use crate::platform::Signals;

/// From now on, each of them calls `handle` with how many there have been, and with the exit status
/// of a process that it ends.
pub fn on_stop(mut handle: impl FnMut(u32, i32) + Send + 'static) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = runtime.block_on(async { Signals::new() })?;
    let wait = move || {
        for count in 1.. {
            handle(count, runtime.block_on(signals.next()));
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}
