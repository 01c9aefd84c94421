//! The facts of a run, and what follows from one of them entering or leaving.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::agenda::Agenda;
use super::clock::{Clock, Phase};
use super::fact::Fact;
use super::program::Program;
use super::rule_state::Support;
use super::template::Content;

/// How a fact is asserted.
#[derive(Clone, Copy, Default)]
pub struct Assertion {
    pub support: Option<Support>,
    /// What it takes over as the result of a `modify`.
    pub address: Option<u64>,
    /// Whether an event may equal one in memory, as those of input, `on` and `deffuzzy` may.
    pub may_repeat: bool,
}

pub struct Memory<'a> {
    program: &'a Program,
    pub agenda: Agenda<'a>,
    pub clock: Clock,
    /// In order of arrival.
    pub facts: Vec<Rc<Fact>>,
    /// The supports of logical facts, by arrival. Any other fact is unconditional.
    supports: BTreeMap<u64, Vec<Support>>,
    pub arrivals: u64,
    /// What has entered in this step.
    pub entered: Vec<Content>,
    /// Whether a test or an action has failed in this step.
    pub failed: bool,
}

impl<'a> Memory<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut memory = Self {
            program,
            agenda: Agenda::new(program),
            clock: Clock::START,
            facts: Vec::new(),
            supports: BTreeMap::new(),
            arrivals: 0,
            entered: Vec::new(),
            failed: false,
        };
        memory.settle(|_| true);
        memory
    }

    /// The oldest fact that passes a test.
    pub fn oldest(&self, wanted: impl Fn(&Fact) -> bool) -> Option<Rc<Fact>> {
        self.facts.iter().find(|fact| wanted(fact)).cloned()
    }

    /// The first instant at which time alone changes something.
    pub fn next_instant(&self) -> Option<(i64, Phase)> {
        let leaving = self.next_to_expire().into_iter().chain(self.next_to_leave_window());
        let timers = self.agenda.rules.iter().filter_map(|state| state.next_timer(&self.clock));
        leaving.map(|(time, _)| (time, Phase::Expiry)).chain(timers).min()
    }

    /// Lets all leave that has expired, and then all that is too old for a `window`.
    pub fn expire(&mut self) {
        while let Some((_, fact)) = self.next_to_expire().filter(|it| self.clock.reached(it.0)) {
            match self.agenda.rules.iter_mut().position(|state| state.drop_closed(&fact)) {
                Some(rule) => self.settle(|other| other == rule),
                None => self.remove(&fact),
            }
        }
        while let Some((end, fact)) = self.next_to_leave_window()
            && self.clock.reached(end)
        {
            fact.outlived.set(end - fact.content.time().expect("a window holds events"));
            self.settle_readers(&fact.content);
        }
        for state in &mut self.agenda.rules {
            state.after_expiry(&self.facts, &self.clock);
        }
    }

    /// The fact or result of a closed window that expires next, with its instant.
    fn next_to_expire(&self) -> Option<(i64, Rc<Fact>)> {
        let results = self.agenda.rules.iter().flat_map(|state| state.closed());
        earliest(self.facts.iter().chain(results), |fact| fact.expiry)
    }

    fn next_to_leave_window(&self) -> Option<(i64, Rc<Fact>)> {
        earliest(self.facts.iter(), |fact| {
            let lengths = self.program.windows.get(&fact.content.template.name)?;
            let length = lengths.iter().find(|&&length| fact.in_window(Some(length)))?;
            Some(fact.content.time()? + length)
        })
    }

    /// Asserts an input fact.
    /// A late one that is older than the event of its key is matched beside that, and then leaves.
    pub fn assert_input(&mut self, content: Content) {
        let is_newer =
            |it: &Fact| it.content.shares_key(&content) && it.content.time() > content.time();
        if self.clock.is_late && self.oldest(is_newer).is_some() {
            return self.enter(content, None, None, true);
        }

        self.assert(content, Assertion { may_repeat: true, ..Assertion::default() });
    }

    pub fn assert(&mut self, content: Content, how: Assertion) {
        let Assertion { support, mut address, may_repeat } = how;
        // As in CLIPS, a firing that has lost its own support asserts nothing.
        let lost = |memory: &Self| support.is_some_and(|support| !memory.agenda.holds(support));
        if lost(self) {
            return;
        }
        let repeats = may_repeat && content.time().is_some() && !content.template.unique;
        if !repeats
            && let Some(equal) =
                self.facts.iter().rfind(|it| it.content == content && !it.is_superseded).cloned()
        {
            match (support, self.supports.get_mut(&equal.arrival)) {
                (Some(support), Some(supports)) => supports.push(support),
                (Some(_), None) => {}
                (None, _) => drop(self.supports.remove(&equal.arrival)),
            }
            return;
        }
        if let Some(replaced) =
            self.oldest(|it| it.content.shares_key(&content) && !it.is_superseded)
        {
            // The replacement counts as a `modify`.
            address = address.or(Some(replaced.address));
            self.retract(&replaced);
        }
        if !lost(self) {
            self.enter(content, support, address, false);
        }
    }

    /// False if there is no such fact.
    pub fn retract_input(&mut self, content: &Content) -> bool {
        let newest = self.facts.iter().rfind(|fact| fact.content == *content).cloned();
        newest.inspect(|it| self.retract(it)).is_some()
    }

    pub fn retract(&mut self, fact: &Fact) {
        self.agenda.watches().for_each(|watch| watch.withdraw(fact, &self.clock));
        self.remove(fact);
    }

    fn remove(&mut self, fact: &Fact) {
        self.facts.retain(|other| other.arrival != fact.arrival);
        self.supports.remove(&fact.arrival);
        self.count_change();
        self.settle_readers(&fact.content);
    }

    fn enter(
        &mut self,
        content: Content,
        support: Option<Support>,
        address: Option<u64>,
        is_superseded: bool,
    ) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        self.supports.extend(support.map(|support| (arrival, vec![support])));
        self.entered.push(content.clone());
        // In a late step, an event does not enter the windows that it is too old for.
        let lengths =
            self.program.windows.get(&content.template.name).into_iter().flatten().copied();
        let is_past =
            |length: &i64| content.time().is_some_and(|it| self.clock.reached(it + length));
        let outlived = lengths.filter(is_past).max().filter(|_| self.clock.is_late);
        let leaves = self.clock.now().filter(|_| is_superseded);
        let fact = Rc::new(Fact {
            arrival,
            address: address.unwrap_or(arrival),
            expiry: content.expiry().into_iter().chain(leaves).min(),
            is_superseded,
            content,
            origin: self.agenda.firing,
            round: self.clock.round,
            outlived: Cell::new(outlived.unwrap_or(0)),
        });
        self.facts.push(fact.clone());
        self.agenda.watches().for_each(|watch| watch.enter(&fact));
        self.count_change();
        self.settle_readers(&fact.content);
    }

    fn count_change(&mut self) {
        if self.agenda.counts_facts {
            self.agenda.begin_change(true);
        }
    }

    /// Conditions depend on facts alone, so other rules would find just what they found before.
    fn settle_readers(&mut self, changed: &Content) {
        let rules = &self.program.rules;
        self.settle(|rule| rules[rule].parts.reads.contains(&changed.template.name));
    }

    /// Brings the matches of some rules up to date, then retracts the oldest fact that has no
    /// support left. That retraction settles likewise, until every fact has support.
    pub fn settle(&mut self, affected: impl Fn(usize) -> bool) {
        self.failed |= self.agenda.rematch(&self.facts, affected);
        let all_lost =
            |supports: &Vec<Support>| !supports.iter().any(|&support| self.agenda.holds(support));
        if let Some(fact) =
            self.oldest(|fact| self.supports.get(&fact.arrival).is_some_and(all_lost))
        {
            self.retract(&fact);
        }
    }
}

/// The fact with the earliest instant, and of those the first to arrive.
fn earliest<'f>(
    facts: impl Iterator<Item = &'f Rc<Fact>>,
    instant: impl Fn(&Fact) -> Option<i64>,
) -> Option<(i64, Rc<Fact>)> {
    let timed = facts.filter_map(|fact| Some((instant(fact)?, fact)));
    timed.min_by_key(|(time, fact)| (*time, fact.arrival)).map(|(time, fact)| (time, fact.clone()))
}
