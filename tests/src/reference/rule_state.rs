//! What one rule has matched, and what its operators hold.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::clock::{Clock, Phase};
use super::fact::Fact;
use super::layers::Layer;
use super::matching::{Detection, Identity, Match, Past, View, find, find_from};
use super::on::Watch;
use super::program::Rule;
use super::tracking::Tracker;

/// One life of a match of a rule's `logical` conditions. A match that returns is another support.
pub type Support = u64;

pub struct Activation {
    pub matched: Match,
    /// The number of the firing of its own layer that made it, or else 0. Among modules, that of the change.
    pub recency: u64,
    /// Whether it has fired or was discarded.
    pub done: bool,
    /// Whether `auto-focus` has yet to see it.
    pub is_new: bool,
}

pub struct RuleState<'a> {
    pub rule: &'a Rule,
    pub layer: Layer,
    pub activations: BTreeMap<Identity, Activation>,
    pub supports: BTreeMap<Identity, Support>,
    failures: BTreeSet<Identity>,
    /// One for each operator, as is `held`.
    pub trackers: Vec<Tracker<'a>>,
    pub held: Vec<Vec<Rc<Fact>>>,
    pub settled: Vec<Past>,
    /// Whether a catch-up could change anything. It only saves time.
    pub stale: bool,
    pub watch: Option<Watch<'a>>,
    /// The current matches of the conditions before `on`.
    pub earlier: Vec<Match>,
    /// Those that are being checked, or wait to fire.
    pub detections: Vec<Detection>,
}

impl<'a> RuleState<'a> {
    pub fn new(rule: &'a Rule, layer: Layer) -> Self {
        Self {
            rule,
            layer,
            activations: BTreeMap::new(),
            supports: BTreeMap::new(),
            failures: BTreeSet::new(),
            trackers: rule.parts.operators.iter().map(Tracker::new).collect(),
            held: vec![Vec::new(); rule.parts.operators.len()],
            settled: vec![
                Past {
                    facts: Vec::new(),
                    held: vec![Vec::new(); rule.parts.operators.len()]
                };
                rule.parts.operators.len()
            ],
            stale: false,
            watch: rule.parts.on.as_ref().map(|on| Watch::new(on, layer)),
            earlier: Vec::new(),
            detections: Vec::new(),
        }
    }

    /// Finds all its matches anew. Tells whether a test failed where it did not the last time: an
    /// engine evaluates it once, not after every change.
    pub fn rematch(&mut self, facts: &[Rc<Fact>], recency: u64, supports: &mut Support) -> bool {
        self.touch();
        for (tracker, held) in self.trackers.iter().zip(&mut self.held) {
            match tracker {
                Tracker::Latest(latest, _) => held.retain(|fact| latest.sees(fact, facts)),
                Tracker::Changed(changed, ..) => held.retain(|fact| changed.sees(fact, facts)),
                _ => {}
            }
        }
        let view =
            View { facts, held: &self.held, detections: &self.detections, settled: &self.settled };
        let found = find(&self.rule.conditions, view);
        let failed = !found.failures.is_subset(&self.failures);
        self.failures = found.failures;

        let on = self.rule.parts.on.as_ref();
        let mut before = std::mem::take(&mut self.activations);
        for matched in found.matches {
            let identity = matched.identity.clone();
            // With `on`, only the check of a detection makes a match.
            let new =
                on.is_none().then_some(Activation { matched, recency, done: false, is_new: true });
            self.activations.extend(before.remove(&identity).or(new).map(|it| (identity, it)));
        }
        if let Some(on) = on {
            self.earlier = find(&self.rule.conditions[..on.position], view).matches;
        }
        if let Some(logical) = self.rule.logical() {
            let before = std::mem::take(&mut self.supports);
            for Match { identity, .. } in find(logical, view).matches {
                *supports += 1;
                let support = before.get(&identity).copied().unwrap_or(*supports);
                self.supports.insert(identity, support);
            }
        }
        failed
    }

    pub fn touch(&mut self) {
        self.stale = !self.trackers.is_empty();
    }

    /// Matches the conditions after `on` for the last detection, and tells whether they hold.
    pub fn check_last_detection(&mut self, facts: &[Rc<Fact>], failed: &mut bool) -> bool {
        let on = self.rule.parts.on.as_ref().expect("the rule has `on`");
        let view =
            View { facts, held: &self.held, detections: &self.detections, settled: &self.settled };
        let start = self.detections[self.detections.len() - 1].matched.clone();
        let found = find_from(start, &self.rule.conditions[on.position + 1..], view);
        *failed |= !found.failures.is_empty();
        if found.matches.is_empty() {
            self.detections.pop();
            self.touch();
            return false;
        }
        for matched in found.matches {
            let identity = matched.identity.clone();
            self.activations
                .insert(identity, Activation { matched, recency: 0, done: false, is_new: true });
        }
        true
    }

    /// Forgets the detections once none is left to fire, so that no step ends with a match.
    pub fn drop_done_detections(&mut self) {
        if !self.detections.is_empty() && self.activations.values().all(|it| it.done) {
            self.drop_detection();
        }
    }

    pub fn drop_detection(&mut self) {
        self.detections.clear();
        self.activations.clear();
        self.touch();
    }

    pub fn wants_to_detect(&self, clock: &Clock) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_behind(&self.earlier, clock))
    }

    /// The results of windows that have closed: all that it holds, expires and is no event.
    pub fn closed(&self) -> impl Iterator<Item = &Rc<Fact>> {
        let held = self.held.iter().flatten();
        held.filter(|fact| fact.expiry.is_some() && fact.content.time().is_none())
    }

    /// Tells whether the fact was one of its closed results.
    pub fn drop_closed(&mut self, fact: &Fact) -> bool {
        let found = self.closed().any(|result| result.arrival == fact.arrival);
        if found {
            self.held.iter_mut().for_each(|held| held.retain(|it| it.arrival != fact.arrival));
        }
        found
    }

    pub fn after_expiry(&mut self, facts: &[Rc<Fact>], clock: &Clock) {
        self.touch();
        let view =
            View { facts, held: &self.held, detections: &self.detections, settled: &self.settled };
        self.trackers.iter_mut().for_each(|tracker| tracker.after_expiry(view, clock));
    }

    pub fn next_timer(&self, clock: &Clock) -> Option<(i64, Phase)> {
        let tracked = self.trackers.iter().filter_map(|tracker| tracker.next_instant(clock));
        let deadlines = self.watch.iter().flat_map(|watch| watch.deadlines(clock));
        let deadlines = deadlines.map(|(_, deadline)| (deadline.time, deadline.phase));
        tracked.map(|time| (time, Phase::Expiry)).chain(deadlines).min()
    }
}
