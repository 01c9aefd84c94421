//! The duties that have something to do, and what their hooks have noted for them.

use std::ops::Range;

use crate::engine::events::{Scratch, Turns};
use crate::engine::facts::FactId;
use crate::engine::tokens::TokenId;
use crate::engine::{Engine, NONE, Side};
use crate::network::{self, DutyId, Hook, Role, Task};
use crate::program::TemplateId;
use crate::value::Value;

#[derive(Default)]
pub(in crate::engine) struct Inbox {
    /// New tokens, with their serials.
    pub arrived: Vec<(TokenId, u64)>,
    /// The links of tokens that have left; apart from those, the ones that left as windows close.
    pub left: Vec<u32>,
    pub lapsed: Vec<u32>,
    /// The groups to look at.
    pub touched: Vec<u32>,
}

/// Empty between two rounds.
#[derive(Default)]
pub(in crate::engine) struct Duties {
    /// None while its duty is performed and nothing new has come.
    inboxes: Vec<Option<Box<Inbox>>>,
    pub turns: Vec<Turns>,
    pub scratch: Scratch,
    /// A bit for each that has work, by rank, and how many are set.
    marked: Vec<u64>,
    count: usize,
    /// While a detection is matched, the matches that it has made.
    pub detected: Option<Vec<(TokenId, u64)>>,
    /// Whether the change that is being applied comes from the gate.
    pub is_input: bool,
    /// The serial of the last fact before this round.
    pub last_old_fact: u64,
    /// Whether what leaves now still counts in the windows that close.
    pub lapsing: bool,
    /// Room for lists that are needed again and again.
    pub doomed: Vec<(TokenId, u64)>,
    pub changes: Vec<(u32, Vec<Value>)>,
    pub outdated: Vec<FactId>,
}

impl Duties {
    pub fn resize(&mut self, operators: &network::Operators) {
        let count = operators.duties.len();
        self.inboxes.resize_with(count, || None);
        self.turns.resize_with(count, Turns::default);
        self.marked.resize(count.div_ceil(64), 0);
        self.scratch.resize(operators.nodes.len());
    }

    /// The first marked rank from `start` on.
    #[inline]
    fn first(&self, start: u32) -> Option<u32> {
        if self.count == 0 {
            return None;
        }
        let (mut word, mut mask) = (start as usize / 64, u64::MAX << (start % 64));
        while self.marked.get(word)? & mask == 0 {
            (word, mask) = (word + 1, u64::MAX);
        }
        Some(word as u32 * 64 + (self.marked[word] & mask).trailing_zeros())
    }

    #[inline]
    fn set(&mut self, rank: u32, marked: bool) {
        let (word, bit) = (&mut self.marked[rank as usize / 64], 1 << (rank % 64));
        if (*word & bit != 0) != marked {
            *word ^= bit;
            self.count = if marked { self.count + 1 } else { self.count - 1 };
        }
    }
}

impl<'a> Engine<'a> {
    #[inline]
    pub(in crate::engine) fn duty(&self, id: DutyId) -> &'a network::Duty {
        &self.network.operators.duties[id as usize]
    }

    #[inline]
    pub(in crate::engine) fn task(&self, id: DutyId) -> &'a Task {
        &self.duty(id).task
    }

    /// Notes that a duty has work.
    #[inline]
    pub(in crate::engine) fn mark(&mut self, id: DutyId) {
        let rank = self.duty(id).rank;
        self.state.work.duties.set(rank, true);
    }

    /// Gives a duty work.
    #[inline]
    pub(in crate::engine) fn inbox(&mut self, id: DutyId) -> &mut Inbox {
        self.mark(id);
        self.state.work.duties.inboxes[id as usize].get_or_insert_default()
    }

    pub(in crate::engine) fn note_arrival(&mut self, hook: Hook, token: TokenId) {
        let serial = self.state.tokens[token].serial;
        self.inbox(hook.duty).arrived.push((token, serial));
    }

    pub(in crate::engine) fn note_departure(&mut self, hook: Hook, link: u32) {
        if link == NONE {
            return;
        }
        let mut lapses = false;
        if let Task::Query(query) = self.task(hook.duty) {
            self.state.operators.members[link].token = NONE;
            lapses = self.state.work.duties.lapsing && query.kind.closing().is_some();
        }
        let inbox = self.inbox(hook.duty);
        if lapses { inbox.lapsed.push(link) } else { inbox.left.push(link) }
    }

    #[inline]
    pub(in crate::engine) fn hook_of(&self, token: TokenId) -> Option<Hook> {
        match self.network.memories[self.state.tokens[token].memory as usize].role {
            Role::Hook(hook) => Some(hook),
            _ => None,
        }
    }

    /// The part of its duty that `token`, which is in a hook, belongs to.
    #[inline]
    pub(in crate::engine) fn part_of(&self, token: TokenId) -> u32 {
        self.hook_of(token).map_or(0, |hook| hook.part)
    }

    #[inline]
    pub(in crate::engine) fn is_live(&self, (token, serial): (TokenId, u64)) -> bool {
        self.state.tokens[token].serial == serial
    }

    /// The most urgent duty that has work.
    #[inline]
    pub(in crate::engine) fn next_duty(&self) -> Option<DutyId> {
        Some(self.network.operators.by_urgency[self.state.work.duties.first(0)? as usize])
    }

    /// Performs the duties of these ranks that have work.
    pub(in crate::engine) fn catch_up(&mut self, ranks: &Range<u32>) {
        while let Some(rank) = self.state.work.duties.first(ranks.start)
            && rank < ranks.end
            && !self.state.overrun
        {
            self.perform(self.network.operators.by_urgency[rank as usize]);
        }
    }

    pub(in crate::engine) fn perform(&mut self, id: DutyId) {
        let duty = self.duty(id);
        self.charge_rule(|| duty.rule);
        let duties = &mut self.state.work.duties;
        duties.set(duty.rank, false);
        let mut inbox = duties.inboxes[id as usize].take().unwrap_or_default();
        inbox.arrived.retain(|&token| self.is_live(token));
        match &duty.task {
            Task::Latest(latest) => self.choose_latest(id, latest, &mut inbox),
            Task::Demand(query, key) => self.pass_demand(*query, key, &inbox),
            Task::Query(query) => self.update_query(id, query, &mut inbox),
            Task::Once(limit, key) => self.count_matches(id, *limit, key, &inbox),
            Task::Detect(detector) => self.take_turn(id, detector, &mut inbox),
        }
        if self.check_memory().is_err() {
            self.state.work.culprit.get_or_insert(duty.rule);
        }
        inbox.arrived.clear();
        inbox.left.clear();
        inbox.lapsed.clear();
        inbox.touched.clear();
        // The lists keep their room, unless a result that ended logical support has given new work.
        self.state.work.duties.inboxes[id as usize].get_or_insert(inbox);
    }

    /// Adds a hidden fact, without matching it.
    #[inline]
    pub(in crate::engine) fn add_hidden(
        &mut self,
        template: TemplateId,
        row: impl IntoIterator<Item = Value>,
    ) -> FactId {
        let (first, state) = (self.stack_len(), &mut self.state);
        state.work.stack.extend(row);
        let fact = state.facts.add(template, &mut state.work.stack, first, 0);
        if self.is_witnessed() {
            self.witness_hidden(fact);
        }
        fact
    }

    /// Lets the patterns on a hidden template see a new fact.
    pub(super) fn show_hidden(&mut self, template: TemplateId, row: Vec<Value>) -> FactId {
        let fact = self.add_hidden(template, row);
        self.test_alphas(&self.network.entries[template as usize], fact);
        self.match_fact(fact);
        self.retract_unsupported();
        fact
    }

    /// Reports the fault of a duty, for the match of this level in the registers.
    #[cold]
    pub(in crate::engine) fn duty_failed(
        &mut self,
        id: DutyId,
        level: u32,
        replicated: bool,
        outcome: &str,
    ) {
        if self.shard == 0 || !replicated {
            self.report_fault(&[self.duty(id).rule], level, Side::Conditions, outcome);
        }
    }
}
