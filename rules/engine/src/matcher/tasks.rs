//! Schedules the tasks of the operators, and keeps what their hooks have noted for them.

use std::cmp::Reverse;
use std::ops::Range;

use rete_expr::collections::NONE;
use rete_expr::{FactId, Side};
use rete_program::TemplateId;
use rete_value::Value;

use super::Account;
use super::Operator;
use super::{Engine, Event, TokenId};
use crate::network::PointQuery;
use crate::network::{Hook, MemoryId, Role, TaskId, TaskKind};
use crate::network::{Network, Selection, Task};

#[derive(Default)]
pub(crate) struct Inbox {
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
pub(crate) struct Tasks {
    /// None while its task is performed and nothing new has come.
    inboxes: Vec<Option<Box<Inbox>>>,
    /// For each, the owners of the groups that settle after it, as in [`super::Work::unsettled`].
    pub unsettled: Vec<Vec<Reverse<(MemoryId, u64, TokenId)>>>,
    /// For each, the place of its operator.
    operators: Vec<usize>,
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
    spare_passed: Vec<(u32, u32)>,
}

impl Tasks {
    pub(super) fn prepare(&mut self, network: &Network, operators: &[Option<Box<dyn Operator>>]) {
        let tasks = &network.operators.tasks;
        self.inboxes.resize_with(tasks.len(), || None);
        self.unsettled.resize_with(tasks.len(), Vec::new);
        self.marked.resize(tasks.len().div_ceil(64), 0);
        let owner = |task: &Task| operators.iter().flatten().position(|it| it.performs(&task.kind));
        self.operators =
            tasks.iter().map(|task| owner(task).expect("an operator performs it")).collect();
    }

    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        self.count > 0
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
    pub(crate) fn task(&self, id: TaskId) -> &'a Task {
        &self.network.operators.tasks[id as usize]
    }

    #[inline]
    pub(crate) fn kind_of(&self, id: TaskId) -> &'a TaskKind {
        &self.task(id).kind
    }

    /// Notes that a task has work.
    #[inline]
    pub(crate) fn mark(&mut self, id: TaskId) {
        let rank = self.task(id).rank;
        self.work.tasks.set(rank, true);
    }

    /// Gives a task work.
    #[inline]
    pub(crate) fn inbox(&mut self, id: TaskId) -> &mut Inbox {
        self.mark(id);
        self.work.tasks.inboxes[id as usize].get_or_insert_default()
    }

    pub(crate) fn note_arrival(&mut self, hook: Hook, token: TokenId) {
        let serial = self.state.tokens[token].serial;
        self.inbox(hook.task).arrived.push((token, serial));
    }

    pub(crate) fn note_departure(&mut self, hook: Hook, link: u32) {
        if link == NONE {
            return;
        }
        let lapses = self.work.tasks.lapsing && self.task(hook.task).minds_lapses;
        let inbox = self.inbox(hook.task);
        if lapses { inbox.lapsed.push(link) } else { inbox.left.push(link) }
    }

    #[inline]
    pub(crate) fn hook_of(&self, token: TokenId) -> Option<Hook> {
        match self.network.memories[self.state.tokens[token].memory as usize].role {
            Role::Hook(hook) => Some(hook),
            _ => None,
        }
    }

    /// The part of its task that `token`, which is in a hook, belongs to.
    #[inline]
    pub(crate) fn part_of(&self, token: TokenId) -> u32 {
        self.hook_of(token).map_or(0, |hook| hook.part)
    }

    #[inline]
    pub(crate) fn is_live(&self, (token, serial): (TokenId, u64)) -> bool {
        self.state.tokens[token].serial == serial
    }

    /// The most urgent task that has work.
    #[inline]
    pub(crate) fn next_task(&self) -> Option<TaskId> {
        Some(self.network.operators.by_urgency[self.work.tasks.first(0)? as usize])
    }

    /// Performs the tasks of these ranks that have work.
    pub(crate) fn catch_up(&mut self, ranks: &Range<u32>) {
        while let Some(rank) = self.work.tasks.first(ranks.start)
            && rank < ranks.end
            && !self.vm.overrun
        {
            self.perform(self.network.operators.by_urgency[rank as usize]);
        }
    }

    pub(crate) fn perform(&mut self, id: TaskId) {
        let task = self.task(id);
        let tasks = &mut self.work.tasks;
        tasks.set(task.rank, false);
        let mut inbox = tasks.inboxes[id as usize].take().unwrap_or_default();
        inbox.arrived.retain(|&token| self.is_live(token));
        self.with_task(id, |operator, engine| operator.perform(engine, id, &mut inbox));
        self.settle_after(id);

        if self.check_memory().is_err() {
            self.work.culprit.get_or_insert(task.rule);
        }
        inbox.arrived.clear();
        inbox.left.clear();
        inbox.lapsed.clear();
        inbox.touched.clear();
        // The lists keep their room, unless a result that ended logical support has given new work.
        self.work.tasks.inboxes[id as usize].get_or_insert(inbox);
    }

    #[inline(always)]
    pub(super) fn operator_of(&self, id: TaskId) -> &dyn Operator {
        let operator = self.work.operators[self.work.tasks.operators[id as usize]].as_deref();
        operator.expect("it is not at work")
    }

    /// Lets the operator of a task work with the engine.
    #[inline(always)]
    pub(super) fn with_task(
        &mut self,
        id: TaskId,
        work: impl FnOnce(&mut dyn Operator, &mut Self),
    ) {
        self.charge(|engine| Some(Account::Rule(engine.task(id).rule)));
        self.with_operator(self.work.tasks.operators[id as usize], work);
    }

    /// Extends the match in the registers, which extends `parent`, by the answer to `query`.
    pub(super) fn ask(&mut self, query: &PointQuery, parent: TokenId) {
        let (TaskKind::Query(asked), first) = (self.kind_of(query.task), self.vm.stack_len())
        else {
            return;
        };
        self.with_task(query.task, |operator, engine| operator.answer(engine, query));
        // An operator that is at work does not answer, and no detection can be matched then.
        if self.vm.stack_len() == first {
            return;
        }
        let fact = self.add_hidden_from(asked.results, first);
        let entry = &self.network.entries[asked.results as usize];
        // The tests of the result alone use the first register.
        let (passed, left) =
            (std::mem::take(&mut self.work.passed), (self.vm.matched[0], self.vm.rows[0]));
        self.work.passed = std::mem::take(&mut self.work.tasks.spare_passed);
        self.test_alphas(entry, fact);
        let ways = std::mem::replace(&mut self.work.passed, passed);
        (self.vm.matched[0], self.vm.rows[0]) = left;
        for &(_, row) in &ways {
            self.set_level(query.key.level + 1, fact, row);
            self.send(query.outlet, parent);
        }
        self.work.tasks.spare_passed = ways;
        match self.vm.facts[fact].tokens {
            NONE => self.vm.facts.release(fact),
            _ => self.work.passing.push((fact, self.vm.facts[fact].serial)),
        }
    }

    /// Adds a hidden fact, without matching it.
    #[inline]
    pub(crate) fn add_hidden(
        &mut self,
        template: TemplateId,
        row: impl IntoIterator<Item = Value>,
    ) -> FactId {
        let first = self.vm.stack_len();
        self.vm.stack.extend(row);
        self.add_hidden_from(template, first)
    }

    /// The same for the values on the stack from `first` up.
    #[inline]
    pub(crate) fn add_hidden_from(&mut self, template: TemplateId, first: usize) -> FactId {
        let fact = self.vm.facts.add(template, &mut self.vm.stack, first, 0);
        self.notify(Event::Derived(fact));
        fact
    }

    /// Lets the patterns on a hidden template see a new fact.
    pub(crate) fn show_hidden(
        &mut self,
        template: TemplateId,
        row: impl IntoIterator<Item = Value>,
    ) -> FactId {
        let fact = self.add_hidden(template, row);
        self.test_alphas(&self.network.entries[template as usize], fact);
        self.match_fact(fact);
        self.retract_unsupported();
        fact
    }

    /// Lets the pattern of a selection see an event that has been chosen.
    pub(crate) fn show_selected(&mut self, selection: &Selection, fact: FactId) {
        self.work.passed.clear();
        self.vm.matched[0] = fact;
        self.test_alpha(selection.alpha, fact);
        self.enter_windows(fact);
        self.match_fact(fact);
        self.retract_unsupported();
    }

    /// Removes the token of an event from a hook, and lets the event go if nothing else wants it.
    #[inline]
    pub(crate) fn drop_event(&mut self, token: TokenId) {
        let fact = self.state.tokens[token].fact;
        self.remove_token(token);
        self.release_if_unused(fact);
    }

    /// Reports the fault of a task, for the match of this level in the registers.
    #[cold]
    pub(crate) fn task_failed(&mut self, id: TaskId, level: u32, replicated: bool, outcome: &str) {
        self.tasks_failed(&[id], level, replicated, outcome);
    }

    /// The same for what several tasks share.
    #[cold]
    pub(crate) fn tasks_failed(
        &mut self,
        ids: &[TaskId],
        level: u32,
        replicated: bool,
        outcome: &str,
    ) {
        if self.groups.leads() || !replicated {
            let rules = Vec::from_iter(ids.iter().map(|&id| self.task(id).rule));
            self.report_fault(&rules, level, Side::Conditions, outcome);
        }
    }
}
