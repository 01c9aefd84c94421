//! The progress bar of long inputs, which shares a terminal with output and warnings.

use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::input::Progress;

/// Input that takes less time than this needs no bar.
const DELAY: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(100);
const STYLE: &str = "{wide_bar} {percent:>3}% of {total_bytes}{msg}";

/// The last line of the terminal, while there is a [`Bar`].
static LINE: Mutex<Option<Line>> = Mutex::new(None);

enum Line {
    Empty,
    /// A rule has printed a part of it, which a bar would wipe out.
    Begun,
    Bar(ProgressBar),
}

fn lock() -> MutexGuard<'static, Option<Line>> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Line {
    fn replace(&mut self, next: Self) {
        if let Self::Bar(bar) = std::mem::replace(self, next) {
            bar.finish_and_clear();
        }
    }

    fn draw(&mut self, files: &[Progress], elapsed: Duration) {
        let total = files.iter().map(Progress::total).sum::<u64>().max(1);
        let done = files.iter().map(Progress::done).sum::<u64>().min(total);
        if let Self::Empty = self {
            let style = ProgressStyle::with_template(STYLE).expect("the style is valid");
            *self = Self::Bar(ProgressBar::new(total).with_style(style).with_position(done));
        }
        let Self::Bar(bar) = self else { return };
        // Output replaces the bar time and again, so its own estimate would have no past.
        let left = elapsed.as_secs_f64() * (total - done) as f64 / done as f64;
        let left = Duration::try_from_secs_f64(left).ok().filter(|left| !left.is_zero());
        bar.set_position(done);
        bar.set_message(left.map_or(String::new(), |it| format!(", {:#} left", HumanDuration(it))));
    }
}

/// Calls `write`, which writes `text` to `stream`, with the bar out of its way.
pub fn aside<T>(stream: &impl IsTerminal, text: &str, write: impl FnOnce() -> T) -> T {
    let mut guard = lock();
    match guard.as_mut().filter(|_| !text.is_empty() && stream.is_terminal()) {
        Some(line) => line.replace(if text.ends_with('\n') { Line::Empty } else { Line::Begun }),
        // A write to a pipe may block for long.
        None => drop(guard),
    }
    write()
}

/// Shows on standard error how far some files have been read, until it is dropped.
pub struct Bar {
    stop: Sender<()>,
    /// One step, or a sort, can keep the reading thread busy for long.
    painter: Option<JoinHandle<()>>,
}

impl Bar {
    /// None without files, or if standard error is no terminal.
    pub fn start(files: &[Progress]) -> Option<Self> {
        if files.is_empty() || !std::io::stderr().is_terminal() {
            return None;
        }
        let (stop, stopped) = crossbeam_channel::bounded(1);
        let (files, started) = (files.to_vec(), Instant::now());
        let paint = move || {
            let mut pause = DELAY;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                lock().iter_mut().for_each(|line| line.draw(&files, started.elapsed()));
                pause = REFRESH;
            }
        };
        let painter = std::thread::Builder::new().name("progress".into()).spawn(paint).ok()?;
        *lock() = Some(Line::Empty);
        Some(Self { stop, painter: Some(painter) })
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.painter.take().map(JoinHandle::join);
        let mut guard = lock();
        guard.take().iter_mut().for_each(|line| line.replace(Line::Empty));
    }
}
