//! The matches of keyed joins that wait to fire, as lists of facts.
//!
//! Nothing seeks one out when it ends. The serials of its facts show whether they are still there, and
//! its negations are asked again before it fires.

use std::ops::Range;

use hashbrown::HashMap;
use rete_expr::{FactId, Facts};
use smallvec::SmallVec;

/// A terminal, and then the facts of a match.
type Name = SmallVec<[u32; 6]>;

#[derive(Default)]
pub(crate) struct Tuples {
    /// Those of each match in turn.
    pub facts: Vec<FactId>,
    /// The latest place of each match that has been prevented and has returned.
    renewed: HashMap<Name, u32>,
}

fn name(terminal: u32, facts: &[FactId]) -> Name {
    [terminal].iter().chain(facts).copied().collect()
}

impl Tuples {
    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.facts) + self.renewed.len() * size_of::<(Name, u32)>()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.facts.clear();
        if !self.renewed.is_empty() {
            self.renewed = HashMap::new();
        }
    }

    /// Makes the match at this `place` end any earlier one of the same facts.
    pub fn renew(&mut self, terminal: u32, place: Range<usize>) {
        self.renewed.insert(name(terminal, &self.facts[place.clone()]), place.start as u32);
    }

    /// Whether the match at this `place`, which was found when the last serial was `since`, is still there.
    #[inline]
    pub fn is_live(&self, terminal: u32, place: Range<usize>, since: u64, facts: &Facts) -> bool {
        let own = &self.facts[place.clone()];
        own.iter().all(|&fact| (1..=since).contains(&facts[fact].serial))
            && (self.renewed.is_empty()
                || self
                    .renewed
                    .get(&name(terminal, own))
                    .is_none_or(|&at| at as usize <= place.start))
    }
}
