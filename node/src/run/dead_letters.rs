//! The file in which a run keeps the facts that its sinks have not taken.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::connect::{SinkRecord, Undelivered};
use crate::failure::{tell, tell_text};

#[derive(Default)]
pub(super) struct DeadLetters(Mutex<State>);

#[derive(Default)]
struct State {
    /// It is made for the first letter, and is private to its owner.
    file: Option<(File, PathBuf)>,
    count: u64,
    /// How many the user has been told of.
    told: u64,
    /// How many could not be written, and went to standard error.
    printed: u64,
}

/// A new file in the working folder, or else in the temporary one.
fn create() -> Option<(File, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("dead-letters-").suffix(".jsonl");
    let file = builder.tempfile_in(".").or_else(|_| builder.tempfile()).ok()?.keep().ok()?;
    tell(format_args!("dead letters go to {}", file.1.display()));
    Some(file)
}

impl DeadLetters {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        self.state().count == 0
    }

    pub fn add(&self, record: &SinkRecord, sink: &str, reason: &str) {
        let (mut state, line) =
            (self.state(), Undelivered::new(record.id, &record.json, sink, reason).line());
        if state.count == 0 {
            state.file = create();
        }
        state.count += 1;
        if state.file.as_mut().is_none_or(|(file, _)| file.write_all(line.as_bytes()).is_err()) {
            state.printed += 1;
            tell_text(&line);
        }
    }

    /// Where they are, unless the user has been told.
    pub fn summary(&self) -> Option<String> {
        let state = &mut *self.state();
        let count = state.count;
        (std::mem::replace(&mut state.told, count) < count).then(|| match &state.file {
            Some((_, path)) if state.printed == 0 => format!(
                "{count} dead letter(s) are in {0}\n  = help: `rete resend {0} --sink TEMPLATE=URL` sends them again",
                path.display()
            ),
            _ => format!(
                "of {count} dead letter(s), {} could not be written to a file, and are printed above",
                state.printed
            ),
        })
    }
}
