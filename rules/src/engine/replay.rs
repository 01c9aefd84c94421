//! Rebuilds the memory of an actor from an image, and starts the rules that a change has added.
//!
//! Older rules match the facts again without firing, which gives them back their tokens. The newest
//! rules share no node with them, and get the plain facts in the first step of their era.

use std::sync::Arc;

use super::facts::{FactId, ORPHAN, identity_hash};
use super::image::{ANY_WAY, Chain, History, Image, KeptFact, Verdicts};
use super::{Engine, Memos, NONE, Side};
use crate::actor::Changes;
use crate::network::{Ages, Check, Role};
use crate::program::Window;
use crate::time::Stamp;

pub(super) struct Replay {
    verdicts: Arc<Verdicts>,
    pub memos: Arc<Memos>,
    /// The number in the image of each fact of the state.
    pub numbers: Vec<u32>,
}

impl Engine<'_> {
    /// Fills a new state with the facts of `image` that have these `numbers`, and with the partial
    /// matches that the actor before it has rebuilt. Gives those for the actor after it; none if a
    /// test passed the budget. `opening` is the step that will start the newest rules.
    pub fn replay(
        &mut self,
        image: &Image,
        numbers: &[u32],
        partials: &Changes,
        ages: &Ages,
        opening: Stamp,
    ) -> Option<Changes> {
        let state = &mut self.state;
        state.history = History { ages: ages.clone(), opening, eras: Vec::new() };
        (state.stamp, state.globals) = (Some(opening), image.globals.clone());
        state.facts.last_address = image.last_address;
        let verdicts = Arc::clone(&image.verdicts);
        state.work.replay = Some(Box::new(Replay {
            verdicts,
            memos: Arc::clone(&image.memos),
            numbers: Vec::new(),
        }));
        for &root in self.network.older_roots.values() {
            self.pass_through(root, NONE, 0);
            self.settle();
        }
        self.forget_firings();
        for &number in numbers {
            if let Some(fact) = &image.facts[number as usize] {
                self.replay_fact(number, fact);
                self.forget_firings();
            }
        }
        for (change, row) in partials.after((0, 0)) {
            self.apply(change.kind, change.template, row.iter().cloned(), false);
            self.release_retracted();
            self.forget_firings();
        }
        self.restore_operators(&image.memos);
        self.forget_firings();
        let replay = self.state.work.replay.take()?;
        self.link_supports(image, &replay.numbers);
        self.state.stamp = None;
        self.state.errors.clear();
        (!self.state.overrun).then(|| self.state.take_output().0)
    }

    /// The fact stays even if no rule here sees it, so that duplicates, keys and retraction treat it
    /// alike in every actor.
    fn replay_fact(&mut self, number: u32, kept: &KeptFact) {
        if !self.network.entries[kept.template as usize].remembered {
            return;
        }
        let (template, state) = (self.program.template(kept.template), &mut self.state);
        let address = kept.address.unwrap_or_else(|| state.facts.new_address());
        state.work.stack.extend_from_slice(&kept.row);
        let fact = state.facts.add(kept.template, &mut state.work.stack, 0, address);
        if let Some(replay) = &mut state.work.replay {
            debug_assert_eq!(replay.numbers.len(), fact as usize, "no fact has left yet");
            replay.numbers.push(number);
        }
        let (eras, is_event) = (&mut state.history.eras, template.timing.is_some());
        if is_event {
            eras.pop_if(|(_, era)| *era == kept.era);
            eras.push((state.facts[fact].serial, kept.era));
        }
        let newest = if is_event { kept.era } else { state.history.ages.now - 1 };
        let (time, now) = (self.event_time(fact), self.time());
        let sees = |window: Window| window.closes() || window.end(time) > now;
        self.test_some_alphas(fact, |alpha| alpha.born <= newest && alpha.window.is_none_or(sees));
        self.remember(template, fact, identity_hash(&template.key, &kept.row));
        self.state.facts[fact].supports = if kept.conditional { ORPHAN } else { 0 };
        if self.network.operators.any {
            self.note_entry(fact);
        }
        self.match_fact(fact);
    }

    /// Every match among the kept facts has fired before the change.
    fn forget_firings(&mut self) {
        while let Some(fired) = self.next_activation(NONE) {
            self.remove_token(fired.token);
        }
        self.state.work.spending = Default::default();
    }

    fn link_supports(&mut self, image: &Image, numbers: &[u32]) {
        if image.supports.is_empty() {
            return;
        }
        let ids: hashbrown::HashMap<u32, FactId> = numbers.iter().copied().zip(0..).collect();
        let state = &mut self.state;
        for token in state.tokens.live() {
            let memory = &self.network.memories[state.tokens[token].memory as usize];
            if !matches!(memory.role, Role::Support(_)) {
                continue;
            }
            let supported = image.supports.get(&(memory.rule, state.chain(token, numbers)));
            for &id in supported.into_iter().flatten().filter_map(|number| ids.get(number)) {
                let fact = &mut state.facts[id];
                fact.supports = if fact.supports == ORPHAN { 1 } else { fact.supports + 1 };
                state.supports.entry(token).or_default().push((id, fact.serial));
            }
        }
    }

    /// During a replay, what `check` gave for the match in the registers, if it must not run again.
    #[inline]
    pub(super) fn recall(&self, check: &Check) -> Option<bool> {
        self.recall_from(self.state.work.replay.as_ref()?, check)
    }

    #[cold]
    fn recall_from(
        &self,
        Replay { verdicts, numbers, .. }: &Replay,
        check: &Check,
    ) -> Option<bool> {
        let rules = &self.network.nodes[check.node as usize].rules;
        let salt = check.salt.filter(|_| rules.iter().any(|rule| verdicts.rules.contains(rule)))?;
        let work = &self.state.work;
        let registers = (0..=check.level).map(|level| Side::Conditions.register(level) as usize);
        let chain: Chain = (registers.filter(|&at| work.matched[at] != NONE))
            .map(|at| self.state.link(work.matched[at], work.rows[at], numbers))
            .collect();
        let mut key = (salt, chain);
        let exactly = verdicts.passed.contains(&key);
        key.1.last_mut().into_iter().for_each(|(_, way)| *way = ANY_WAY);
        Some(exactly || verdicts.passed.contains(&key))
    }

    /// Lets the newest rules match the plain facts that were in memory before them.
    #[cold]
    pub(super) fn show_plain_facts(&mut self) {
        let (now, network) = (self.state.history.ages.now, self.network);
        let plain = |id| {
            let template = self.program.template(id);
            template.timing.is_none() && template.is_named()
        };
        for fact in self.state.facts.by_arrival(plain) {
            self.state.work.spending.facts += 1;
            self.test_some_alphas(fact, |alpha| alpha.born == now);
            if self.state.work.passed.iter().any(|&(alpha, _)| network.alphas[alpha as usize].emits)
            {
                self.emit(fact);
            }
            self.match_fact(fact);
        }
    }
}
