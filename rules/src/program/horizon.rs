//! How far the clock must go until the last window has closed. A program without windows that close
//! goes on until its events have expired and its timers have run out.

use super::{Condition, EventExpr, Operator, Program, QueryKind, Source};
use crate::time::NO_TIME;

/// The longest that `expr` can wait on timers after its last event. `periodic` has no end.
fn delay(expr: &EventExpr) -> i64 {
    let own = match expr.operator {
        Operator::Plus(delay) | Operator::Absent(delay) => delay,
        _ => 0,
    };
    expr.operands.iter().map(delay).max().unwrap_or(0).saturating_add(own)
}

/// When `conditions` change for the last time, if `last` says so for each template.
fn settled(conditions: &[Condition], last: &[i64], now: i64) -> i64 {
    let one = |condition: &Condition| match condition {
        Condition::Test(_) => i64::MIN,
        Condition::Group { inner, .. } => settled(inner, last, now),
        Condition::Pattern(pattern) => match &pattern.source {
            None => {
                let time = last[pattern.template as usize];
                pattern.window.map_or(time, |window| window.end(time)).max(now)
            }
            Some(Source::On(on)) => settled(&on.leaves, last, now).saturating_add(delay(&on.root)),
            Some(Source::Query(query)) => {
                let inner =
                    query.branches.iter().map(|branch| settled(&branch.conditions, last, now));
                let wait = if let QueryKind::For(wait) = query.kind { wait } else { 0 };
                inner.max().unwrap_or(i64::MIN).saturating_add(wait)
            }
        },
    };
    conditions.iter().map(one).max().unwrap_or(i64::MIN)
}

impl Program {
    /// Where `--until end` takes the clock, given the time of the last event of each template.
    pub(crate) fn horizon(&self, mut last: Vec<i64>) -> i64 {
        last.resize(self.templates.len(), NO_TIME);
        for (id, row) in &self.facts {
            let (template, last) = (self.template(*id), &mut last[*id as usize]);
            let time = template.timing.and_then(|timing| template.time_of(&timing, row).ok());
            *last = time.map_or(*last, |time| time.max(*last));
        }
        let Some(now) = last.iter().copied().max().filter(|&time| time != NO_TIME) else {
            return NO_TIME;
        };
        let mut rules = Vec::from_iter(&self.rules);
        rules.sort_by_key(|rule| rule.layer_number);
        let lifetimes = self.templates.iter().filter_map(|template| template.timing?.expires);
        let (mut closed, mut quiet) = (None, now.saturating_add(lifetimes.max().unwrap_or(0)));
        for rule in rules {
            let wake = rule.inference.as_ref().and_then(|it| self.fuzzy[it.fuzzy as usize].wake);
            let fires = settled(&rule.conditions, &last, now)
                .saturating_add(wake.map_or(0, |(_, delay)| delay));
            for pattern in rule.patterns() {
                let window = pattern.window.filter(|window| window.closes());
                closed =
                    closed.max(window.map(|window| window.end(last[pattern.template as usize])));
            }
            for write in &rule.effects.writes {
                last[write.template as usize] = last[write.template as usize].max(fires);
            }
            quiet = quiet.max(fires);
        }
        closed.unwrap_or(quiet).max(now)
    }
}
