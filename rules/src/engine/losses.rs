//! What rules are in the middle of, which they would lose by being changed.

use std::collections::{BTreeSet, HashSet};

use super::Engine;
use crate::network::{DutyId, LimitId, Task};
use crate::program::{QueryKind, RuleId};

const WINDOWS: &str = "open windows";
const TIMERS: &str = "timers";
const MATCHES: &str = "partial matches";
const SESSIONS: &str = "fuzzy inputs";

impl Engine<'_> {
    /// Each rule that has state which the plain facts would not give back, with a noun for that.
    pub fn unfinished(&self) -> BTreeSet<(RuleId, &'static str)> {
        let (operators, program, mut all) = (&self.state.operators, self.program, BTreeSet::new());
        for (_, row) in operators.groups.iter().filter(|(_, row)| row.2.members > 0) {
            let (rule, task) = (self.duty(row.0 as DutyId).rule, self.task(row.0 as DutyId));
            let Task::Query(query) = task else { continue };
            let is_over =
                |wait: i64| row.2.since.is_some_and(|it| it.saturating_add(wait) <= self.time());
            let has_events = || {
                let patterns = program.rules[rule].patterns();
                let mut inside = Vec::new();
                let own = patterns.iter().find(|it| it.id == query.pattern).into_iter();
                own.flat_map(|it| it.inner())
                    .for_each(|it| it.walk(&mut |it| inside.extend(it.as_pattern())));
                inside.iter().any(|it| program.template(it.template).timing.is_some())
            };
            match query.kind {
                QueryKind::For(wait) if !is_over(wait) => _ = all.insert((rule, TIMERS)),
                QueryKind::For(_) => {}
                _ if all.contains(&(rule, WINDOWS)) || !has_events() => {}
                _ => _ = all.insert((rule, WINDOWS)),
            }
        }
        let entries = operators.graphs.queues.entries.iter();
        let waiting =
            HashSet::<_>::from_iter(entries.map(|(_, it)| (it.queue.node, it.due < i64::MAX)));
        let duties =
            HashSet::<_>::from_iter(operators.graphs.instances.iter().map(|(_, it)| it.duty));
        for duty in duties {
            let Task::Detect(detector) = self.task(duty) else { continue };
            for node in self.nodes_of(detector.root.node) {
                let kinds = [(true, TIMERS), (false, MATCHES)].into_iter();
                let found = kinds.filter(|&(is_timed, _)| waiting.contains(&(node, is_timed)));
                all.extend(found.map(|(_, noun)| (self.duty(duty).rule, noun)));
            }
        }
        let runs = |fired: i64, pause: i64| fired.saturating_add(pause) > self.time();
        for (_, row) in operators.marks.iter() {
            let is_paused =
                row.2.fired.zip(row.2.pause).is_some_and(|(fired, pause)| runs(fired, pause));
            all.extend(is_paused.then(|| (LimitId(row.0).parts().0, TIMERS)));
        }
        let sessions = operators.inferences.sessions.iter();
        all.extend(sessions.map(|(_, row)| (program.fuzzy[row.0 as usize].rule, SESSIONS)));
        all
    }
}
