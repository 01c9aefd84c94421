//! Finds, in one pass over the text of a column, the alpha nodes whose tests of it may pass.
//!
//! Most tests need some words, and one automaton finds all of those. The regular expressions that their
//! words do not tell apart share another.

use std::collections::HashMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex_automata::meta::Regex;
use regex_automata::{Input, MatchKind, PatternSet};
use rete_value::Value;
use rete_value::functions::{self, RequiredText, shortest};
use smallvec::SmallVec;

use super::alpha_index::REPORTERS;

/// A word that is shorter is in too many texts.
const TELLING: usize = 3;
/// The most regular expressions with the same words that are tried one by one.
const MAX_ALIKE: usize = 8;
/// Up to so many bytes of words get a table of all transitions.
const TABLED_BYTES: usize = 1 << 16;
/// The most that the automaton of the regular expressions takes, and its states on each thread.
const SET_BYTES: usize = 64 << 20;

pub(super) struct TextIndex {
    column: u32,
    words: Option<AhoCorasick>,
    /// For each word, the tests whose rarest clause has it.
    by_word: Vec<Vec<u32>>,
    /// The alpha node of each, and its clauses as the numbers of their words.
    tests: Vec<(u32, Vec<Vec<u32>>)>,
    /// Without the automaton, which may have been too large, each of its nodes is tried.
    set: (Option<Regex>, Vec<u32>),
    reporters: Vec<u32>,
}

fn automaton(sources: &[&str]) -> Option<Regex> {
    let config = Regex::config()
        .match_kind(MatchKind::All)
        .which_captures(regex_automata::nfa::thompson::WhichCaptures::None)
        .nfa_size_limit(Some(SET_BYTES))
        .hybrid_cache_capacity(SET_BYTES);
    Regex::builder().configure(config).build_many(sources).ok().filter(|_| !sources.is_empty())
}

impl TextIndex {
    pub fn new(column: u32, claims: &[(u32, Arc<RequiredText>)]) -> Self {
        let mut alike = HashMap::<_, usize>::new();
        claims.iter().for_each(|(_, it)| *alike.entry(&it.clauses).or_default() += 1);
        let (by_words, by_regex): (Vec<_>, Vec<_>) = claims.iter().partition(|(_, it)| {
            it.regex.is_none()
                || alike[&it.clauses] <= MAX_ALIKE
                    && it.clauses.iter().any(|it| shortest(it) >= TELLING)
        });

        let (mut numbers, mut words, mut uses) =
            (HashMap::new(), Vec::<&str>::new(), Vec::<usize>::new());
        let mut tests = Vec::new();
        for (alpha, required) in by_words {
            let least = required.clauses.iter().map(shortest).max().unwrap_or(0).min(2);
            let clauses =
                required.clauses.iter().filter(|it| shortest(it) >= least).map(|clause| {
                    Vec::from_iter(clause.iter().map(|word| {
                        let number = *numbers.entry(word).or_insert(words.len());
                        if number == words.len() {
                            words.push(word);
                            uses.push(0);
                        }
                        uses[number] += 1;
                        number as u32
                    }))
                });
            tests.push((*alpha, Vec::from_iter(clauses)));
        }
        let mut by_word = vec![Vec::new(); words.len()];
        for ((_, clauses), test) in tests.iter().zip(0..) {
            let rarest = clauses
                .iter()
                .min_by_key(|clause| clause.iter().map(|&it| uses[it as usize]).sum::<usize>());
            rarest.into_iter().flatten().for_each(|&word| by_word[word as usize].push(test));
        }
        let is_small = words.iter().map(|it| it.len()).sum::<usize>() <= TABLED_BYTES;
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(is_small.then_some(AhoCorasickKind::DFA));
        let sources = Vec::from_iter(by_regex.iter().filter_map(|(_, it)| it.regex.as_deref()));
        Self {
            column,
            words: (!words.is_empty())
                .then(|| builder.build(&words).expect("a program has fewer than 2^31 bytes")),
            by_word,
            tests,
            set: (automaton(&sources), by_regex.iter().map(|it| it.0).collect()),
            reporters: claims.iter().take(REPORTERS).map(|it| it.0).collect(),
        }
    }

    /// Adds every node that `row` may pass, perhaps twice, or a few that have an error to report.
    pub fn candidates(&self, row: &[Value], found: &mut Vec<u32>) {
        let Some(value) = row.get(self.column as usize).filter(|it| **it != Value::NIL) else {
            return;
        };
        let Ok(text) = functions::text(value) else { return found.extend(&self.reporters) };
        match &self.set {
            (None, alphas) => found.extend(alphas),
            (Some(set), alphas) if set.is_match(&*text) => {
                let mut matched = PatternSet::new(alphas.len());
                set.which_overlapping_matches(&Input::new(&*text), &mut matched);
                found.extend(matched.iter().map(|it| alphas[it]));
            }
            _ => {}
        }
        let Some(words) = &self.words else { return };
        let (text, mut seen) = (
            if text.is_ascii() { text } else { functions::fold_case(text) },
            SmallVec::<[u32; 32]>::new(),
        );
        for word in words.find_overlapping_iter(&*text).map(|it| it.pattern().as_u32()) {
            if let Err(at) = seen.binary_search(&word) {
                seen.insert(at, word);
            }
        }
        let holds = |clause: &Vec<u32>| clause.iter().any(|word| seen.binary_search(word).is_ok());
        for &test in seen.iter().flat_map(|&word| &self.by_word[word as usize]) {
            let (alpha, clauses) = &self.tests[test as usize];
            found.extend(clauses.iter().all(holds).then_some(alpha));
        }
    }
}
