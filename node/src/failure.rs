//! Why a command fails, which decides its exit status.

use std::io::{Write, stderr, stdout};

use crate::progress::aside;

/// A message for the user, and who is at fault.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The rules or the input were at fault.
    #[error("{0}")]
    Input(String),
    /// The command line was wrong.
    #[error("{0}")]
    Usage(String),
    /// The mesh, or the engine itself, failed.
    #[error("{0}")]
    Mesh(String),
    /// Standard output was closed by its reader, which is no fault.
    #[error("standard output is closed")]
    ClosedPipe,
}

impl Failure {
    /// The exit status.
    pub fn status(&self) -> u8 {
        match self {
            Self::ClosedPipe => 0,
            Self::Input(_) => 1,
            Self::Usage(_) => 2,
            Self::Mesh(_) => 3,
        }
    }

    /// The failure to write to standard output.
    fn of_stdout(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Input(format!("cannot write to standard output: {error}")),
        }
    }
}

impl From<rete_dataflow::CompileError> for Failure {
    fn from(error: rete_dataflow::CompileError) -> Self {
        Self::Input(error.to_string())
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(crate) fn tell(message: impl std::fmt::Display) {
    tell_text(&format!("{message}\n"));
}

/// The same for text that brings its own line ends.
pub(crate) fn tell_text(text: &str) {
    _ = aside(&stderr(), text, || stderr().write_all(text.as_bytes()));
}

/// Writes to standard output, at once.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    let write = || {
        let mut out = stdout().lock();
        out.write_all(text.as_bytes()).and_then(|()| out.flush())
    };
    aside(&stdout(), text, write).map_err(Failure::of_stdout)
}
