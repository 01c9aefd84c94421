//! Reads a model from FuzzyLite's FLL, or from the FCL of IEC 61131-7.

mod fcl;
mod fll;
pub mod parts;
mod sentence;

use rete_value::diagnostic::{Diagnostic, Span};

use super::draft::Draft;
use super::word::Word;

/// Reads the source number `file`. Each faulty rule has its error; any other fault ends the reading.
pub fn file(name: &str, text: &str, file: u32) -> Result<Draft, Vec<Diagnostic>> {
    let whole = Word { text, span: Span { file, start: 0, end: text.len() as u32 } };
    let mut errors = Vec::new();
    let read = match name.rsplit_once('.').map(|(_, kind)| kind.to_lowercase()).as_deref() {
        Some("fll") => fll::read(whole, &mut errors),
        Some("fcl") => fcl::read(whole, &mut errors),
        _ => Err(whole.error(
            "a model must be an .fll or an .fcl file",
            "rename it, or convert it with `fuzzylite FILE FILE.fll`",
        )),
    };
    match read {
        Ok(draft) if errors.is_empty() => Ok(draft),
        read => Err(errors.into_iter().chain(read.err()).collect()),
    }
}
