//! Where a run's items go, if not all go to standard output as they are.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::Sinks;
use crate::Failure;
use crate::output::{FactsOf, Item, Table};

/// Without it, spreadsheets read a CSV file in the encoding of their machine.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// One `--emit`.
pub struct Emission {
    /// Which facts.
    pub facts: FactsOf,
    /// Their columns, for CSV.
    pub table: Option<Table>,
    /// Their file, in place of standard output. Facts of several templates may share one as JSON.
    pub path: Option<PathBuf>,
}

/// The files and the sinks of a run.
pub struct Outputs {
    /// Each with the place of its file.
    emissions: Vec<(Emission, Option<usize>)>,
    files: Vec<(PathBuf, BufWriter<File>)>,
    sinks: Option<Sinks>,
}

/// Creates a file for output. A standard stream is shared, not opened again: if it goes to a file,
/// each opening would write over the other.
pub(super) fn create(path: &Path) -> std::io::Result<File> {
    match path.to_str() {
        Some("/dev/stdout") => crate::platform::duplicate(std::io::stdout()),
        Some("/dev/stderr") => crate::platform::duplicate(std::io::stderr()),
        _ => File::create(path),
    }
}

fn cannot_write(path: &Path, error: std::io::Error) -> Failure {
    Failure::Input(format!("--emit: cannot write {}: {error}", path.display()))
}

impl Outputs {
    /// Creates the files, and adds the heading of a table on standard output to `stdout`.
    pub(super) fn open(
        emissions: Vec<Emission>,
        sinks: Option<Sinks>,
        stdout: &mut String,
    ) -> Result<Self, Failure> {
        let mut outputs = Self { emissions: Vec::new(), files: Vec::new(), sinks };
        for emission in emissions {
            let file = emission.path.as_deref().map(|path| outputs.file(path)).transpose()?;
            if let Some(table) = &emission.table {
                let mark = if file.is_some() { BYTE_ORDER_MARK } else { "" };
                write(&mut outputs.files, file, stdout, &(mark.to_owned() + &table.heading()))?;
            }
            outputs.emissions.push((emission, file));
        }
        Ok(outputs)
    }

    fn file(&mut self, path: &Path) -> Result<usize, Failure> {
        if let Some(at) = self.files.iter().position(|(known, _)| known == path) {
            return Ok(at);
        }
        let file = create(path).map_err(|error| cannot_write(path, error))?;
        self.files.push((path.into(), BufWriter::new(file)));
        Ok(self.files.len() - 1)
    }

    /// Sends an item on its way, or adds it to `stdout`.
    pub(super) fn send(&mut self, item: &Item, stdout: &mut String) -> Result<(), Failure> {
        if !item.is_fact {
            *stdout += item.text;
        }
        for (emission, file) in self.emissions.iter().filter(|(it, _)| it.facts.has(item)) {
            let row = emission.table.as_ref().map(|table| table.row(item));
            write(&mut self.files, *file, stdout, row.as_deref().unwrap_or(item.text))?;
        }
        self.sinks.iter().try_for_each(|sinks| sinks.send(item))
    }

    pub(super) fn has_terminal_file(&self) -> bool {
        self.files.iter().any(|(_, file)| file.get_ref().is_terminal())
    }

    pub(super) fn flush(&mut self) -> Result<(), Failure> {
        self.files
            .iter_mut()
            .try_for_each(|(path, file)| file.flush().map_err(|it| cannot_write(path, it)))
    }

    /// Waits for the sinks.
    pub(super) fn finish(&self) -> Result<(), Failure> {
        self.sinks.iter().try_for_each(Sinks::finish)
    }
}

fn write(
    files: &mut [(PathBuf, BufWriter<File>)],
    file: Option<usize>,
    stdout: &mut String,
    text: &str,
) -> Result<(), Failure> {
    let Some((path, file)) = file.map(|at| &mut files[at]) else {
        *stdout += text;
        return Ok(());
    };
    file.write_all(text.as_bytes()).map_err(|error| cannot_write(path, error))
}
