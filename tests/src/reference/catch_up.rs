//! What happens between firings: operators catch up, and rules with `on` detect.

use std::rc::Rc;

use super::fact::Fact;
use super::functions::Bindings;
use super::layers::Layer;
use super::matching::{Detection, Match, Past, View};
use super::memory::Memory;
use super::rule_state::RuleState;
use super::tracking::CatchUp;
use super::work::spend;

impl Memory<'_> {
    /// Lets every layer catch up that nothing waiting is ahead of.
    pub fn catch_up(&mut self) {
        self.agenda.rules.iter_mut().for_each(RuleState::drop_done_detections);
        while let Some(layer) = self.agenda.layer_to_catch_up(&self.clock) {
            self.catch_up_layer(layer);
            self.agenda.rules.iter_mut().for_each(RuleState::drop_done_detections);
        }
    }

    /// The matches that the firing layer's catch-up makes count as made by the firing.
    pub fn end_firing(&mut self) {
        self.catch_up_layer(self.agenda.firing.expect("a rule is firing"));
        self.agenda.firing = None;
    }

    /// Lets one thing happen to the `on` of a rule, and its next detection make matches.
    pub fn detect(&mut self, rule: usize) {
        let state = &mut self.agenda.rules[rule];
        // A check asserts and retracts nothing, so the watch misses nothing while it is away.
        let mut watch = state.watch.take().expect("the rule has `on`");
        let earlier = state.earlier.clone();
        let clock = self.clock;
        let failed = watch.advance(&earlier, clock, &mut |it, bindings| {
            let holds = self.check(rule, it, bindings);
            self.agenda.rules[rule].drop_detection();
            self.catch_up_rule(rule);
            holds
        });
        self.failed |= failed;
        let next = watch.next_detection();
        self.agenda.rules[rule].watch = Some(watch);
        if let Some((earlier, bindings)) = next {
            self.check(rule, &earlier, bindings);
        }
    }

    /// Whether the conditions after `on` hold for a detection. Their matches then wait to fire.
    fn check(&mut self, rule: usize, earlier: &Match, bindings: Bindings) -> bool {
        let mut matched = Match { bindings, ..earlier.clone() };
        matched.push(&Fact::stand_in(&mut self.arrivals, Vec::new(), None));
        let state = &mut self.agenda.rules[rule];
        state.detections.push(Detection { earlier: earlier.identity.clone(), matched });
        state.touch();
        self.catch_up_rule(rule);
        self.agenda.rules[rule].check_last_detection(&self.facts, &mut self.failed)
    }

    fn catch_up_layer(&mut self, layer: Layer) {
        while let Some(rule) = self.agenda.rules.iter().position(|it| it.stale && it.layer == layer)
        {
            self.catch_up_rule(rule);
        }
    }

    fn catch_up_rule(&mut self, rule: usize) {
        while std::mem::take(&mut self.agenda.rules[rule].stale) {
            for operator in 0..self.agenda.rules[rule].trackers.len() {
                self.catch_up_operator(rule, operator);
            }
        }
    }

    fn catch_up_operator(&mut self, rule: usize, operator: usize) {
        let state = &mut self.agenda.rules[rule];
        let before = state.held[operator].clone();
        let after = state.trackers[operator].catch_up(&mut CatchUp {
            view: View {
                facts: &self.facts,
                held: &state.held,
                detections: &state.detections,
                settled: &state.settled,
            },
            held: &before,
            clock: self.clock,
            layer: state.layer,
            arrivals: &mut self.arrivals,
            failed: &mut self.failed,
        });
        spend(before.len() * after.len());
        let among = |facts: &[Rc<Fact>], fact| facts.iter().any(|other| Rc::ptr_eq(other, fact));
        for new in after.iter().filter(|fact| !among(&before, fact)) {
            self.agenda.rules[rule].held[operator].push(new.clone());
            self.settle(|other| other == rule);
        }
        for old in before.iter().filter(|fact| !among(&after, fact)) {
            self.agenda.rules[rule].held[operator].retain(|fact| !Rc::ptr_eq(fact, old));
            self.settle(|other| other == rule);
        }
        let state = &mut self.agenda.rules[rule];
        if state.rule.parts.settles.contains(&operator) {
            // Copies, since a fact notes in itself which windows it has left.
            let facts = self.facts.iter().map(|fact| Rc::new(Fact::clone(fact))).collect();
            let now = Past { facts, held: state.held.clone() };
            if state.settled[operator] != now {
                state.settled[operator] = now;
                self.settle(|other| other == rule);
            }
        }
    }
}
