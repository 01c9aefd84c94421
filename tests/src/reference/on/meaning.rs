//! The occurrences that one happening adds to a history, operator by operator.

use std::rc::Rc;

use super::contexts::{Candidate, most, offered, sets};
use super::expression::{Node, Operator, Relation};
use super::history::{Choice, Dated, Happening, History};
use super::occurrence::{Moment, Occurrence};
use super::runs::{Spare, Taken};
use crate::reference::clock::Clock;
use crate::reference::conditions::Pattern;
use crate::reference::functions::Pure;
use crate::reference::matching::match_one;

pub struct Present<'p> {
    pub happening: &'p Happening,
    pub clock: Clock,
    pub history: &'p mut History,
    pub root: &'p Node,
    /// The last serial that the rule has given out.
    pub serials: &'p mut u64,
    pub failed: &'p mut bool,
    /// Whether the conditions after `on` hold for an occurrence of the whole expression.
    pub counts: &'p mut dyn FnMut(&Occurrence) -> bool,
}

impl Present<'_> {
    /// Adds the occurrences of a node and of all below it, and gives the former. If the event
    /// `is_used` by a later operand, it can only forbid and close.
    pub fn occurrences(&mut self, node: &Node, is_used: bool) -> Vec<Rc<Dated>> {
        let known = self.history.occurrences[node.id].len();
        match node.operator {
            Operator::Pattern(ref pattern) if !is_used => self.pattern(node, pattern),
            Operator::Pattern(_) | Operator::At(_) => {}
            Operator::Or => {
                for side in 0..node.operands.len() {
                    for x in self.operand(node, side, is_used) {
                        self.admit(node, Candidate { whole: x.occurrence.clone(), parts: vec![x] });
                    }
                }
            }
            Operator::Any(count) => self.combination(node, count, None, is_used),
            Operator::Related(relation) => self.combination(node, 2, Some(relation), is_used),
            Operator::Without => self.combination(node, 2, Some(Relation::Seq), is_used),
            Operator::Plus(_) => _ = self.operand(node, 0, is_used),
            Operator::Absent(_) => {
                for n in self.operand(node, 1, is_used) {
                    // Only to report the tests that fail. That N forbids is read from the history.
                    self.sequels(node, &n);
                }
                self.operand(node, 0, is_used);
            }
            Operator::Aperiodic { .. } | Operator::Periodic { .. } => self.bracket(node, is_used),
            Operator::Repeat { .. } => {
                self.operand(node, 0, is_used).into_iter().for_each(|x| self.run(node, x));
            }
        }
        self.deadline(node);
        self.history.occurrences[node.id][known..].to_vec()
    }

    fn operand(&mut self, node: &Node, side: usize, is_used: bool) -> Vec<Rc<Dated>> {
        self.occurrences(&node.operands[side], is_used && !node.is_guard(side))
    }

    /// A candidate occurs if it passes every `within` and its `where`, and at the root the
    /// conditions after `on`. Tells whether it does.
    pub fn admit(&mut self, node: &Node, Candidate { parts, mut whole }: Candidate) -> bool {
        if !whole.lasts_at_most(node.within) {
            return false;
        }
        whole = whole.cut_old(node, whole.end.time, &self.clock);
        whole.pending.extend(node.tests.iter().cloned());
        let is_root = node.id == self.root.id;
        let tested = whole.tested((!is_root).then_some(&node.visible), self.failed);
        let around = self.root.all().into_iter().find_map(|outer| {
            Some(outer.takes(outer.operands.iter().position(|it| it.id == node.id)?))
        });
        let tested = tested.map(|it| it.taken(around.unwrap_or(Taken::Whole)));
        let Some(occurrence) = tested.filter(|it| !is_root || (self.counts)(it)) else {
            return false;
        };
        *self.serials += 1;
        let (serial, when, clock) = (*self.serials, self.history.happenings.len(), self.clock);
        let dated = Dated { occurrence, node: node.id, serial, when, clock, parts };
        self.history.occurrences[node.id].push(Rc::new(dated));
        true
    }

    /// Admits those that the context chooses, and tells whether there are any.
    fn admit_chosen(&mut self, node: &Node, candidates: Vec<Candidate>) -> bool {
        let admitted =
            offered(node, candidates, &self.clock).into_iter().map(|it| self.admit(node, it));
        admitted.filter(|&is_admitted| is_admitted).take(most(node)).count() > 0
    }

    /// A pattern occurs once for each way in which the event matches it.
    fn pattern(&mut self, node: &Node, pattern: &Pattern) {
        let Happening::Event(event) = self.happening else { return };
        let found = match_one(pattern, event, &self.history.earlier);
        *self.failed |= !found.failures.is_empty();
        for matched in found.matches {
            let whole = Occurrence::of_event(event, self.clock.step, matched.bindings);
            self.admit(node, Candidate { parts: Vec::new(), whole });
        }
    }

    /// `at`, `plus`, `absent` and `periodic` occur at their deadlines.
    fn deadline(&mut self, node: &Node) {
        if let Happening::Deadline { node: own, cause, time, .. } = self.happening
            && *own == node.id
        {
            let end = Moment { time: *time, step: self.clock.step };
            let start = if node.operands.is_empty() { end } else { cause.occurrence.start };
            let whole = Occurrence { start, end, ..cause.occurrence.clone() };
            self.admit(node, Candidate { parts: vec![cause.clone()], whole });
        }
    }

    /// `and`, `any`, `without` and the relations occur for each set of `count` operands, of which
    /// one has just occurred and the others wait. The last operand is tried first.
    fn combination(&mut self, node: &Node, count: usize, relation: Option<Relation>, used: bool) {
        let (sides, mut is_used) = (0..node.operands.len(), used);
        for side in sides.clone().rev() {
            if node.operands[side].is_relative() {
                is_used |= self.relative_runs(node, is_used);
                continue;
            }
            for new in self.operand(node, side, is_used).iter().filter(|_| !node.is_guard(side)) {
                let others = sides.clone().filter(|&other| other != side);
                let waiting = others.flat_map(|it| self.history.waiting(node, it, &self.clock));
                let mut waiting = Vec::from_iter(waiting);
                waiting.sort_by_key(|it| it.serial);
                let is_related = |set: &Vec<Rc<Dated>>| {
                    let (x, y) = if side == 0 { (new, &set[0]) } else { (&set[0], new) };
                    relation.is_some_and(|it| it.holds(&x.occurrence, &y.occurrence))
                };
                let sets = sets(&waiting, count - 1).into_iter();
                let sets = sets.filter(|set| relation.is_none() || is_related(set));
                let candidates = sets.filter_map(|set| self.candidate(node, new, set)).collect();
                is_used |= self.admit_chosen(node, candidates) && node.context.uses_up();
            }
        }
    }

    /// All of them together, if they unify, pass their tests on each other and are not forbidden.
    fn candidate(
        &mut self,
        node: &Node,
        new: &Rc<Dated>,
        mut parts: Vec<Rc<Dated>>,
    ) -> Option<Candidate> {
        let earlier = &self.history.earlier;
        let mut all = Vec::from_iter(parts.iter().chain([new]));
        all.sort_by_key(|it| it.node);
        let mut all = Vec::from_iter(all.into_iter().map(|it| it.occurrence.clone()));
        match (&node.operator, &mut all[..]) {
            (Operator::Related(Relation::Seq) | Operator::Without, [x, y]) => *y = y.after(x),
            (Operator::Related(Relation::During | Relation::Finishes), [x, y]) => {
                *x = x.cut(|it| it.start.time <= y.start.time)
            }
            _ => {}
        }
        let last = all[all.len() - 1].clone().whole();
        let whole =
            all[1..].iter().try_fold(all[0].clone(), |whole, part| whole.join(part, earlier))?;
        let whole = whole.cut_old(node, whole.end.time, &self.clock);
        let whole = whole.tested(Some(&node.visible), self.failed)?;
        if let Operator::Without = node.operator {
            let between = self.history.forbidders(node, &parts[0]);
            for n in between.filter(|n| n.precedes(&last)) {
                let Some(all) = whole.join(n, earlier) else { continue };
                // The tests that X and Y have left are for an operator further out.
                let all = Occurrence { pending: n.pending.clone(), ..all };
                if all.tested(None, self.failed).is_some() {
                    return None;
                }
            }
        }
        parts.insert(0, new.clone());
        Some(Candidate { parts, whole })
    }

    /// A candidate for each waiting X that `later` comes after and fits.
    fn sequels(&mut self, node: &Node, later: &Rc<Dated>) -> Vec<Candidate> {
        let xs = self.history.waiting(node, 0, &self.clock).into_iter();
        let candidate = |x: Rc<Dated>| {
            let whole = self.history.sequel(node, &x, later, self.failed)?;
            Some(Candidate { parts: vec![later.clone(), x], whole })
        };
        xs.filter_map(candidate).collect()
    }

    /// Gives `later` to the Xs that the context chooses, whatever comes of that.
    fn choose(&mut self, node: &Node, later: &Rc<Dated>) -> Vec<Candidate> {
        let mut chosen = self.sequels(node, later);
        chosen.truncate(most(node));
        let xs = chosen.iter().map(|candidate| candidate.parts[1].clone()).collect();
        self.history.choices[node.id].push(Choice { by: later.clone(), xs });
        chosen
    }

    /// `aperiodic` occurs at each N while an X is open, and the starred forms when Y closes it.
    fn bracket(&mut self, node: &Node, is_used: bool) {
        let last = node.operands.len() - 1;
        for y in self.operand(node, last, is_used) {
            let closed = self.choose(node, &y);
            for mut it in
                if node.is_guard(last) { Vec::new() } else { offered(node, closed, &self.clock) }
            {
                if let Operator::Aperiodic { .. } = node.operator {
                    let held = self.history.held_for(node, &it.parts[1..], &self.clock);
                    let mut ns = Vec::from_iter(held.iter().map(|n| &n.occurrence));
                    let (y, earlier) = (&y.occurrence, &self.history.earlier);
                    ns.retain(|n| n.precedes(y) && n.join(y, earlier).is_some());
                    it.whole = it.whole.whole();
                    it.whole.gather(&ns, &node.operands[1].own);
                }
                self.admit(node, it);
            }
        }
        if let Operator::Aperiodic { starred } = node.operator {
            for n in self.operand(node, 1, is_used) {
                if starred {
                    self.choose(node, &n);
                } else {
                    let open = self.sequels(node, &n);
                    self.admit_chosen(node, open);
                }
            }
        }
        self.operand(node, 0, is_used);
    }

    /// `repeat` occurs at each X whose run is long enough. That run is X after the waiting ones of
    /// its key, or X alone if the test fails against the last of those.
    fn run(&mut self, node: &Node, x: Rc<Dated>) {
        let Operator::Repeat { min, max, by, test } = &node.operator else { return };
        let (operand, mut run) = (&node.operands[0], self.history.waiting(node, 0, &self.clock));
        run.retain(|other| node.have_one_key(&other.occurrence, &x.occurrence));
        if let (Some(test), Some(last)) = (test, run.last()) {
            let [now, before] = [&x, last].map(|it| it.occurrence.bindings_of(&operand.visible));
            if !(Pure { bindings: &now, previous: Some(&before) }).holds(test, self.failed) {
                run.clear();
            }
        }
        run.push(x.clone());
        run.drain(..run.len().saturating_sub(*max));
        self.history.choices[node.id].push(Choice { by: x, xs: run.clone() });
        if run.len() >= *min {
            let all = Vec::from_iter(run.iter().map(|x| &x.occurrence));
            let names =
                Vec::from_iter(operand.own.iter().filter(|name| !by.contains(name)).cloned());
            let (spare, needed) = all.split_at(all.len() - min);
            let mut whole = all[0].clone();
            whole.gather(&all, &names);
            whole.start = needed.iter().map(|x| x.start).min().expect("MIN is at least 1");
            whole.events.retain(|event| needed.iter().any(|x| x.holds(event)));
            whole.spare.extend(
                (!spare.is_empty())
                    .then(|| Spare { names, xs: spare.iter().copied().cloned().collect() }),
            );
            self.admit(node, Candidate { parts: run, whole });
        }
    }
}
