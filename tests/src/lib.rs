//! What the end-to-end tests share: the oracles, which have no code in common with the engine,
//! and the means to run the engine against them.

pub mod cases;
pub mod command;
pub mod generate;
pub mod harness;
mod host;
pub mod inline;
pub mod live;
pub mod manual;
pub mod reference;
pub mod trial;

/// The seeds of a property test: those of `RETE_SEEDS=FROM..TO`, or else the `usual` ones.
///
/// # Panics
/// If the variable has another form.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    std::env::var("RETE_SEEDS").map_or(usual, |range| {
        let (from, to) = range.split_once("..").expect("RETE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryPage;
