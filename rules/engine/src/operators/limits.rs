//! `once-per` and `throttle`: the keys for which a rule keeps silent.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rete_expr::collections::{Row, Table, Values};
use rete_program::{Program, RuleId};
use rete_value::time::NO_TIME;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::matcher::{Engine, Export, Inbox, Operator, OperatorStates};
use crate::network::{Limit, LimitId, Network, TaskId, TaskKind, Terminal};
use crate::timers::{Timer, Timers};

/// The owner of a mark is its [`LimitId`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Limits {
    marks: Table<Mark>,
    /// These timers make no step.
    pauses: Timers,
    /// The marks that may have no match when this step has ended.
    emptied: Vec<u32>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    /// How many matches the key of a `once-per` has.
    matches: u32,
    /// When it fired.
    fired: Option<i64>,
    /// For how long a `throttle` then keeps it silent.
    pause: Option<i64>,
}

/// When each key has fired, and for how long that keeps it silent.
#[derive(Default)]
struct Firings(BTreeMap<(u64, Values), (i64, Option<i64>)>);

fn limits(network: &Network) -> impl Iterator<Item = &Limit> {
    network.terminals.iter().flat_map(|terminal| &terminal.surroundings.limits)
}

impl Operator for Limits {
    fn name(&self) -> &'static str {
        "limits"
    }

    fn performs(&self, task: &TaskKind) -> bool {
        matches!(task, TaskKind::Once(..))
    }

    fn is_used_by(&self, network: &Network) -> bool {
        limits(network).next().is_some()
    }

    fn perform(&mut self, engine: &mut Engine, id: TaskId, inbox: &mut Inbox) {
        let TaskKind::Once(limit, key) = engine.kind_of(id) else { return };
        for &mark in &inbox.left {
            self.marks[mark].matches -= 1;
            self.emptied.extend((self.marks[mark].matches == 0).then_some(mark));
        }
        for &(token, _) in &inbox.arrived {
            let key = engine.values_of(id, key, token);
            let mark = self.marks.find_or_add(limit.0, key.iter(), Mark::default);
            self.marks[mark].matches += 1;
            engine.state.tokens[token].link = mark;
        }
    }

    fn alarm(&self) -> i64 {
        if self.emptied.is_empty() { self.pauses.due() } else { i64::MIN }
    }

    /// Forgets the keys that ended the last step without a match, or whose pause is over.
    fn begin_round(&mut self, engine: &mut Engine, is_new_step: bool) {
        if !is_new_step {
            return;
        }
        while let Some(mark) = self.emptied.pop() {
            if self.marks.row(mark).is_some_and(|row| row.2.matches == 0) {
                self.marks.remove(mark);
            }
        }
        while let Some(timer) = self.pauses.pop(engine.vm.time()) {
            self.marks.remove(timer.item);
        }
    }

    fn start_clock(&mut self, engine: &mut Engine) {
        let undated = self.marks.iter().filter(|(_, row)| row.2.fired == Some(NO_TIME));
        for mark in Vec::from_iter(undated.map(|(id, _)| id)) {
            self.marks[mark].fired = Some(engine.vm.time());
            self.time_pause(mark);
        }
        self.begin_round(engine, true);
    }

    fn admits(&mut self, engine: &mut Engine, terminal: &Terminal) -> bool {
        let (limits, mut keys) = (&terminal.surroundings.limits, SmallVec::<[Values; 2]>::new());
        for Limit { id, key, .. } in limits {
            let key = Values::from_iter(
                key.each.iter().map(|it| engine.try_compute(it, key.level).unwrap_or_default()),
            );
            if self
                .marks
                .find(id.0, key.iter())
                .is_some_and(|mark| self.marks[mark].fired.is_some())
            {
                return false;
            }
            keys.push(key);
        }
        for (limit, key) in limits.iter().zip(keys) {
            self.set_mark(limit.id.0, &key, (engine.vm.time(), limit.pause));
        }
        true
    }

    fn bytes(&self) -> usize {
        self.marks.bytes() + self.pauses.bytes()
    }

    fn usage(&self, _: &Program, _: &Network, add: &mut dyn FnMut(RuleId, usize, usize)) {
        self.marks.iter().for_each(|(_, row)| add(LimitId(row.0).parts().0, 1, size_of_val(row)));
    }

    fn unfinished(&mut self, engine: &mut Engine, all: &mut BTreeSet<(RuleId, &'static str)>) {
        let runs = |(fired, pause): (i64, i64)| fired.saturating_add(pause) > engine.vm.time();
        let paused =
            self.marks.iter().filter(|(_, row)| row.2.fired.zip(row.2.pause).is_some_and(runs));
        all.extend(paused.map(|(_, row)| (LimitId(row.0).parts().0, "timers")));
    }

    fn export(&mut self, _: &mut Engine, export: &mut Export) {
        let Firings(firings) = export.states.entry();
        for (_, Row(owner, key, mark)) in self.marks.iter() {
            let (rule, index) = LimitId(*owner).parts();
            let lasts = mark.matches > 0 || mark.pause.is_some();
            if let (Some(rule), Some(fired), true) = (export.kept[rule], mark.fired, lasts) {
                let firing = (fired, mark.pause);
                let known =
                    firings.entry((LimitId::new(rule, index).0, key.clone())).or_insert(firing);
                *known = firing.max(*known);
            }
        }
    }

    fn import(&mut self, engine: &mut Engine, states: &OperatorStates) {
        let own = HashSet::<_>::from_iter(limits(engine.network).map(|limit| limit.id.0));
        let all = states.get::<Firings>().into_iter().flat_map(|it| &it.0);
        for ((id, key), &firing) in all.filter(|((id, _), _)| own.contains(id)) {
            self.set_mark(*id, key, firing);
        }
    }
}

impl Limits {
    fn set_mark(&mut self, limit: u64, key: &Values, (fired, pause): (i64, Option<i64>)) {
        let mark = self.marks.find_or_add(limit, key.iter(), Mark::default);
        (self.marks[mark].fired, self.marks[mark].pause) = (Some(fired), pause);
        if pause.is_none() && self.marks[mark].matches == 0 {
            self.emptied.push(mark);
        }
        self.time_pause(mark);
    }

    fn time_pause(&mut self, mark: u32) {
        if let Mark { fired: Some(fired), pause: Some(pause), .. } = self.marks[mark]
            && fired != NO_TIME
        {
            self.pauses.add(Timer {
                time: fired.saturating_add(pause),
                serial: 0,
                lane: 0,
                item: mark,
            });
        }
    }
}
