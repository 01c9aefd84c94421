//! Rebuilds the memory of an actor from a snapshot, and starts the rules that a change has added.
//!
//! Older rules match the facts again without firing, which gives them back their tokens. The newest
//! rules share no node with them, and get the plain facts in the first step of their era.

use std::sync::Arc;

use rete_expr::collections::NONE;
use rete_expr::{FactId, Machine, ORPHAN, Recall, Side, identity_hash};
use rete_program::Window;
use rete_value::time::Stamp;

use super::snapshot::link;
use super::snapshot::{ANY_WAY, Chain, History, KeptFact, Snapshot, Verdicts};
use super::{Engine, OperatorStates, Origin};
use crate::network::NodeInfo;
use crate::network::ROOT;
use crate::network::{Ages, Role};
use crate::output::{Changes, Part, Position};

/// What the operators read while memory is rebuilt.
pub(crate) struct Replay {
    pub states: Arc<OperatorStates>,
    /// The number in the snapshot of each fact of the state.
    pub numbers: Vec<u32>,
}

impl Engine<'_> {
    /// Fills a new state with the facts of `snapshot` that have these `numbers`, and with the partial
    /// matches that the actor before it has rebuilt. Gives those for the actor after it; none if a
    /// test passed the budget. `opening` is the step that will start the newest rules.
    pub fn replay(
        &mut self,
        snapshot: &Snapshot,
        numbers: &[u32],
        partials: &Changes,
        ages: &Ages,
        opening: Stamp,
    ) -> Option<Changes> {
        self.rebuild(snapshot, numbers, partials, (ages, opening), false)
    }

    /// The same for rules that have not changed, and go on after the round `last`.
    pub fn resume(
        &mut self,
        snapshot: &Snapshot,
        numbers: &[u32],
        ages: &Ages,
        last: Stamp,
    ) -> Option<()> {
        self.rebuild(snapshot, numbers, &Changes::default(), (ages, last), true)?;
        (self.vm.stamp, self.state.history.opening) = (Some(last), Stamp::FIRST);
        Some(())
    }

    /// `have_begun`: whether the newest rules have seen the plain facts.
    fn rebuild(
        &mut self,
        snapshot: &Snapshot,
        numbers: &[u32],
        partials: &Changes,
        (ages, opening): (&Ages, Stamp),
        have_begun: bool,
    ) -> Option<Changes> {
        self.state.history = History { ages: ages.clone(), opening, eras: Vec::new() };
        (self.vm.stamp, self.vm.facts.last_address) = (Some(opening), snapshot.last_address);
        (0..).zip(&snapshot.globals).for_each(|(id, value)| self.vm.set_global(id, value.clone()));
        let kept = numbers
            .iter()
            .filter_map(|&number| Some((number, snapshot.facts[number as usize].as_ref()?)));
        let kept = Vec::from_iter(
            kept.filter(|(_, it)| self.network.entries[it.template as usize].remembered),
        );
        self.vm.facts.last_serial =
            kept.iter().filter_map(|(_, it)| it.made).map(|it| it.1).max().unwrap_or(0);
        // No fact leaves before the last has entered, so they get their ids in order.
        let numbers = Vec::from_iter(kept.iter().map(|(number, _)| *number));
        let replay = Arc::new(Replay { states: Arc::clone(&snapshot.operators), numbers });
        self.vm.recall = Some(self.recall_from(&snapshot.verdicts, &replay));
        self.work.replay = Some(Arc::clone(&replay));
        for root in self.network.older_roots.values().copied().chain(have_begun.then_some(ROOT)) {
            self.pass_through(root, NONE, 0);
            self.settle();
        }
        self.forget_firings();
        for (_, fact) in kept {
            self.replay_fact(fact, have_begun);
            self.forget_firings();
        }
        for (change, row) in partials.after((0, 0)) {
            self.apply(change.kind, change.template, row.iter().cloned(), Origin::default());
            self.release_retracted();
            self.forget_firings();
        }
        while let Some(task) = self.next_task().filter(|_| !self.vm.overrun) {
            self.perform(task);
        }
        self.each_operator(|operator, engine| operator.import(engine, &replay.states));
        self.forget_firings();
        (self.work.replay, self.vm.recall) = (None, None);
        self.link_supports(snapshot, &replay.numbers);
        self.vm.stamp = None;
        self.state.errors.clear();
        self.work.lines = Default::default();
        (!self.vm.overrun).then(|| std::mem::take(&mut self.work.changes))
    }

    /// The fact stays even if no rule here sees it, so that duplicates, keys and retraction treat it
    /// alike in every actor.
    fn replay_fact(&mut self, kept: &KeptFact, have_begun: bool) {
        let (template, Machine { facts, stack, .. }) =
            (self.program.template(kept.template), &mut self.vm);
        let address = kept.address.unwrap_or_else(|| facts.new_address());
        stack.extend_from_slice(&kept.row);
        let fact = facts.add(kept.template, stack, 0, address);
        (facts[fact].maker, facts[fact].recency) = kept.made.unwrap_or((NONE, 0));
        let (history, is_event) = (&mut self.state.history, template.timing.is_some());
        if is_event {
            history.eras.pop_if(|(_, era)| *era == kept.era);
            history.eras.push((facts[fact].serial, kept.era));
        }
        let newest = if is_event { kept.era } else { history.ages.now - u32::from(!have_begun) };
        let (time, now) = (self.vm.event_time(fact), self.vm.time());
        let sees = |window: Window| window.closes() || window.end(time) > now;
        self.test_some_alphas(fact, |alpha| alpha.born <= newest && alpha.window.is_none_or(sees));
        let entry = &self.network.entries[kept.template as usize];
        self.remember(template, entry, fact, identity_hash(&template.key, &kept.row));
        self.vm.facts[fact].supports = if kept.conditional { ORPHAN } else { 0 };
        if self.network.operators.any {
            self.note_entry(fact);
        }
        self.match_fact(fact);
    }

    /// Every match among the kept facts has fired before the change.
    fn forget_firings(&mut self) {
        while let Some((fired, _)) = self.next_activation(0..NONE) {
            self.retire(fired);
        }
        self.vm.spending.begin_step();
    }

    fn link_supports(&mut self, snapshot: &Snapshot, numbers: &[u32]) {
        if snapshot.supports.is_empty() {
            return;
        }
        let ids: hashbrown::HashMap<u32, FactId> = numbers.iter().copied().zip(0..).collect();
        for token in Vec::from_iter(self.state.tokens.live()) {
            let memory = &self.network.memories[self.state.tokens[token].memory as usize];
            if !matches!(memory.role, Role::Support(_)) {
                continue;
            }
            let supported = snapshot.supports.get(&(memory.rule, self.chain(token, numbers)));
            for &id in supported.into_iter().flatten().filter_map(|number| ids.get(number)) {
                let fact = &mut self.vm.facts[id];
                fact.supports = if fact.supports == ORPHAN { 1 } else { fact.supports + 1 };
                self.state.supports.entry(token).or_default().push((id, fact.serial));
            }
        }
    }

    /// Tells what a test gave for the match in the registers, if it must not run again.
    fn recall_from(&self, verdicts: &Arc<Verdicts>, replay: &Arc<Replay>) -> Recall {
        let is_unsteady =
            |node: &NodeInfo| node.rules.iter().any(|rule| verdicts.rules.contains(rule));
        let unsteady = Vec::from_iter(self.network.nodes.iter().map(is_unsteady));
        let (verdicts, replay) = (Arc::clone(verdicts), Arc::clone(replay));
        Box::new(move |vm, check| {
            let salt = check.salt.filter(|_| unsteady[check.node as usize])?;
            let registers =
                (0..=check.level).map(|level| Side::Conditions.register(level) as usize);
            let held = registers.filter(|&at| vm.matched[at] != NONE);
            let chain = Chain::from_iter(
                held.map(|at| link(&vm.facts, vm.matched[at], vm.rows[at], &replay.numbers)),
            );
            let mut key = (salt, chain);
            let exactly = verdicts.passed.contains(&key);
            key.1.last_mut().into_iter().for_each(|(_, way)| *way = ANY_WAY);
            Some(exactly || verdicts.passed.contains(&key))
        })
    }

    /// Lets the newest rules match the plain facts that were in memory before them.
    #[cold]
    pub(crate) fn show_plain_facts(&mut self) {
        let (now, mut emitted) = (self.state.history.ages.now, Vec::new());
        let plain = |id| {
            let template = self.program.template(id);
            template.timing.is_none() && template.is_named()
        };
        for fact in self.vm.facts.by_arrival(plain) {
            self.vm.spending.facts += 1;
            self.test_some_alphas(fact, |alpha| alpha.born == now);
            emitted.extend(self.passes_emitter().then_some(fact));
            self.match_fact(fact);
        }
        let position = |fact| {
            let (name, mut position) = (&self.vm.template_of(fact).name, Position::default());
            position.start(Part::Opening).text(name).values(self.vm.row(fact)).as_bytes().to_vec()
        };
        let mut emitted = Vec::from_iter(emitted.into_iter().map(|fact| (position(fact), fact)));
        // Positions are kept in the order of their facts, and text without one leaves as it comes.
        if !self.network.places_output {
            emitted.sort_unstable();
        }
        for (position, fact) in emitted {
            self.emit_with(fact, self.network.places_output.then_some(position));
        }
    }
}
