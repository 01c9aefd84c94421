//! The listings in the manual, so that tests can run them.

use crate::command::root;

/// One fenced block.
pub struct Listing {
    /// What follows its opening fence, such as `sh`.
    pub language: String,
    /// Its lines.
    pub text: String,
}

/// The listings of the page with this path in the repository.
pub fn listings(page: &str) -> Vec<Listing> {
    let text = std::fs::read_to_string(root().join(page)).expect("the page exists");
    let blocks = text.split("\n```").skip(1).step_by(2);
    let parts = blocks.map(|block| block.split_once('\n').expect("a listing has lines"));
    parts
        .map(|(language, text)| Listing { language: language.into(), text: format!("{text}\n") })
        .collect()
}
