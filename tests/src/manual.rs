//! The listings in the manual, so that tests can run them.

use crate::command::root;

/// One fenced block.
pub struct Listing {
    /// What follows its opening fence, such as `sh`.
    pub language: String,
    /// Its lines.
    pub text: String,
    /// The paragraph before it, on one line.
    pub lead: String,
}

impl Listing {
    /// The name under which the reader is told to save it.
    pub fn file(&self) -> Option<&str> {
        let (_, told) = self.lead.split_once("Save ").or_else(|| self.lead.split_once("save "))?;
        told.split_once(" as `")?.1.split('`').next()
    }
}

/// The listings of the page with this path in the repository.
pub fn listings(page: &str) -> Vec<Listing> {
    let text = std::fs::read_to_string(root().join(page)).expect("the page exists");
    let parts = Vec::from_iter(text.split("\n```"));
    let listing = |pair: &[&str]| {
        let (language, text) = pair[1].split_once('\n').expect("a listing has lines");
        let lead = pair[0].trim().rsplit("\n\n").next().unwrap_or_default().replace('\n', " ");
        Listing { language: language.into(), text: format!("{text}\n"), lead }
    };
    parts.chunks_exact(2).map(listing).collect()
}
