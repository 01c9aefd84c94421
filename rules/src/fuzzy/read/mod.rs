//! Reads a model from FuzzyLite's FLL, from the FCL of IEC 61131-7, or from the forms of a `deffuzzy`.

mod fcl;
mod fll;
mod inline;
mod parts;
mod sentence;
mod word;

use super::draft::Draft;
use crate::diagnostic::{Diagnostic, Span};
pub(crate) use inline::Inline;
pub(crate) use word::Word;

/// Reads the source number `file`. Each faulty rule has its error; any other fault ends the reading.
pub(crate) fn file(name: &str, text: &str, file: u32) -> Result<Draft, Vec<Diagnostic>> {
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
