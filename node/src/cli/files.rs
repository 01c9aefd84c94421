//! Reads the files that a program is made of.

use std::path::{Path, PathBuf};

use rete_dataflow::{MAX_SOURCE_BYTES, Source, Spec};

use crate::Failure;
use crate::input::decode_text;

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    // One byte more than the limit is enough to refuse it.
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn read_model(path: &str) -> Result<String, String> {
    decode_text(&read_bytes(Path::new(path))?).map_err(|why| format!("cannot read {path}: {why}"))
}

fn read_module(path: &str) -> Result<Vec<u8>, String> {
    read_bytes(Path::new(path))
}

pub(super) fn read_source(path: &Path) -> Result<Source, Failure> {
    let (name, bytes) = (path.display().to_string(), read_bytes(path).map_err(Failure::Input)?);
    let text = decode_text(&bytes).map_err(|why| Failure::Input(format!("{name}: {why}")))?;
    Ok(Source { name, text })
}

/// `spec` with the rules in these files, and with the models and modules that those name.
pub(super) fn with_rules(spec: Spec, files: &[PathBuf]) -> Result<Spec, Failure> {
    let sources = files.iter().map(|path| read_source(path)).collect::<Result<_, _>>()?;
    let mut spec = Spec { sources, ..spec };
    spec.read_models(read_model)?;
    spec.read_modules(read_module)?;
    Ok(spec)
}
