//! The facts of a run, and what follows from one of them entering or leaving.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::agenda::{Agenda, Support};
use super::matching::Fact;
use super::program::Program;
use super::template::Content;

pub struct Memory<'a> {
    pub agenda: Agenda<'a>,
    /// In order of arrival.
    facts: Vec<Rc<Fact>>,
    /// The supports of logical facts, by arrival. Any other fact is unconditional.
    supports: BTreeMap<u64, Vec<Support>>,
    arrivals: u64,
    /// What has entered in this step.
    pub entered: Vec<Content>,
    /// Whether a test or an action has failed in this step.
    pub failed: bool,
}

impl<'a> Memory<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut agenda = Agenda::new(program);
        let failed = agenda.rematch(&[], |_| true);
        Self {
            agenda,
            facts: Vec::new(),
            supports: BTreeMap::new(),
            arrivals: 0,
            entered: Vec::new(),
            failed,
        }
    }

    /// The oldest fact that passes a test.
    pub fn oldest(&self, wanted: impl Fn(&Fact) -> bool) -> Option<Rc<Fact>> {
        self.facts.iter().find(|fact| wanted(fact)).cloned()
    }

    /// The fact that expires next, with its instant.
    pub fn next_to_expire(&self) -> Option<(i64, Rc<Fact>)> {
        let expiring =
            self.facts.iter().filter_map(|fact| Some((fact.content.expiry()?, fact.clone())));
        expiring.min_by_key(|(expiry, fact)| (*expiry, fact.arrival))
    }

    /// Asserts an input fact. Unlike all others, an input event may equal one in memory.
    pub fn assert_input(&mut self, content: Content) {
        if content.time().is_some() && !content.template.unique {
            if let Some(replaced) = self.oldest(|fact| fact.content.shares_key(&content)) {
                self.retract(&replaced);
            }
            self.enter(content, None, None);
        } else {
            self.assert(content, None, None);
        }
    }

    /// Asserts a fact, which takes over `address` if it is the result of a `modify`.
    pub fn assert(&mut self, content: Content, support: Option<Support>, mut address: Option<u64>) {
        // As in CLIPS, a firing that has lost its own support asserts nothing.
        let lost = |memory: &Self| support.is_some_and(|support| !memory.agenda.holds(support));
        if lost(self) {
            return;
        }
        if let Some(equal) = self.oldest(|fact| fact.content == content) {
            match (support, self.supports.get_mut(&equal.arrival)) {
                (Some(support), Some(supports)) => supports.push(support),
                (Some(_), None) => {}
                (None, _) => drop(self.supports.remove(&equal.arrival)),
            }
            return;
        }
        if let Some(replaced) = self.oldest(|fact| fact.content.shares_key(&content)) {
            // The replacement counts as a `modify`.
            address = address.or(Some(replaced.address));
            self.retract(&replaced);
        }
        if !lost(self) {
            self.enter(content, support, address);
        }
    }

    pub fn retract(&mut self, fact: &Fact) {
        self.facts.retain(|other| other.arrival != fact.arrival);
        self.supports.remove(&fact.arrival);
        self.settle(&fact.content);
    }

    fn enter(&mut self, content: Content, support: Option<Support>, address: Option<u64>) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        self.supports.extend(support.map(|support| (arrival, vec![support])));
        self.entered.push(content.clone());
        let fact = Rc::new(Fact { arrival, address: address.unwrap_or(arrival), content });
        self.facts.push(fact.clone());
        self.settle(&fact.content);
    }

    /// Brings the matches up to date, then retracts the oldest fact that has no support left.
    /// That retraction settles in turn, until every fact has support.
    fn settle(&mut self, changed: &Content) {
        // Conditions depend on facts alone, so other rules would find just what they found before.
        self.failed |=
            self.agenda.rematch(&self.facts, |rule| rule.reads.contains(&changed.template.name));
        let all_lost =
            |supports: &Vec<Support>| !supports.iter().any(|&support| self.agenda.holds(support));
        if let Some(fact) =
            self.oldest(|fact| self.supports.get(&fact.arrival).is_some_and(all_lost))
        {
            self.retract(&fact);
        }
    }
}
