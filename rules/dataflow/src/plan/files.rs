//! The files of a spec: its rules, and the models and modules that they name.

use rete_lang::file_paths;
use rete_value::diagnostic::{CompileError, Diagnostic, Source, render_all};

use super::Spec;

impl Spec {
    /// Its files of rules, and then its models.
    pub fn files(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().chain(&self.models)
    }

    /// The size of its rules, models and modules together.
    pub fn bytes(&self) -> usize {
        self.files().map(|source| source.text.len()).sum::<usize>() + self.modules.bytes()
    }

    /// Fills `models`. `read` gives the text at a path, or says why it cannot.
    pub fn read_models(
        &mut self,
        mut read: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<(), CompileError> {
        each_path(&self.sources, "deffuzzy", "model", |name| {
            if self.models.iter().all(|known| known.name != name) {
                self.models.push(Source { text: read(&name)?, name });
            }
            Ok(())
        })
    }

    /// Fills `modules`. `read` gives the bytes at a path, or says why it cannot.
    pub fn read_modules(
        &mut self,
        mut read: impl FnMut(&str) -> Result<Vec<u8>, String>,
    ) -> Result<(), CompileError> {
        each_path(&self.sources, "defwasm", "module", |path| {
            if !self.modules.has(&path) {
                let bytes = read(&path)?;
                self.modules.insert(path, bytes);
            }
            Ok(())
        })
    }
}

/// Has `load` take the path in every `clause` of the constructs `keyword`, and places its errors.
fn each_path(
    sources: &[Source],
    keyword: &str,
    clause: &str,
    mut load: impl FnMut(String) -> Result<(), String>,
) -> Result<(), CompileError> {
    let help = format!("a {clause}'s path starts from the folder of this file");
    let errors = file_paths(sources, keyword, clause)
        .into_iter()
        .filter_map(|(path, span)| Some(Diagnostic::new(span, load(path).err()?).help(&help)));
    let errors: Vec<_> = errors.collect();
    if errors.is_empty() { Ok(()) } else { Err(CompileError(render_all(errors, sources, true))) }
}
