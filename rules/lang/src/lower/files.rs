//! The clauses of a construct, and the files that they name.

use std::path::Path;

use rete_value::diagnostic::{Source, Span};

use crate::syntax::{self, Form};

pub(super) fn named<'a>(body: &'a [Form], keyword: &str) -> impl Iterator<Item = &'a Form> {
    body.iter().filter(move |form| form.call().is_some_and(|(head, _)| head == keyword))
}

pub(super) fn args(clause: &Form) -> &[Form] {
    clause.call().unwrap_or_default().1
}

/// The path of the file that a clause in `source` names.
pub(super) fn file_path(clause: &Form, source: &Source) -> Option<(String, Span)> {
    let [path] = args(clause) else { return None };
    let folder = Path::new(&source.name).parent().unwrap_or(Path::new(""));
    Some((folder.join(path.literal()?.as_text()?).to_string_lossy().into_owned(), path.span))
}

/// The paths in every `clause` of the constructs `keyword`, each with its place.
pub fn file_paths(sources: &[Source], keyword: &str, clause: &str) -> Vec<(String, Span)> {
    let mut all = Vec::new();
    for (source, file) in sources.iter().zip(0..).filter(|(it, _)| it.text.contains(keyword)) {
        for construct in named(&syntax::read(&source.text, file).0, keyword) {
            all.extend(named(args(construct), clause).filter_map(|it| file_path(it, source)));
        }
    }
    all
}
