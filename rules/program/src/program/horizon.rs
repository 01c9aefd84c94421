//! How far the clock must go until every window has closed, every timer has run out and every event
//! has expired.

use rete_value::time::NO_TIME;

use super::{
    Condition, Dependencies, EventExpr, Instant, Operator, Pattern, Program, QueryKind, Rule,
    Source,
};

/// Later than every step. Timers that never ring lie at `i64::MAX`.
const END_OF_TIME: i64 = i64::MAX - 1;

/// The longest that `expr` can wait on timers after its last event. `periodic` has no end.
fn delay(expr: &EventExpr) -> i64 {
    let own = match expr.operator {
        Operator::Plus(delay) | Operator::Absent(delay) => delay,
        _ => 0,
    };
    expr.operands.iter().map(delay).max().unwrap_or(0).saturating_add(own)
}

/// The last fixed instant that `expr` waits for.
fn last_instant(expr: &EventExpr) -> i64 {
    let own = if let Operator::At(Instant::Fixed(time)) = expr.operator { time } else { NO_TIME };
    expr.operands.iter().map(last_instant).fold(own, i64::max)
}

impl Program {
    /// When `conditions` can match anew for the last time, if `last` says so for each template.
    fn settled(&self, conditions: &[Condition], last: &[i64], now: i64, is_inner: bool) -> i64 {
        let one = |condition: &Condition| match condition {
            Condition::Test(_) => NO_TIME,
            Condition::Group { inner, .. } => self.settled(inner, last, now, true),
            Condition::Pattern(pattern) => match &pattern.source {
                None => {
                    let (time, timing) =
                        (last[pattern.template as usize], self.template(pattern.template).timing);
                    // Only a negation or a query can match anew as an event leaves.
                    let lifetime = timing.and_then(|it| it.expires).filter(|_| is_inner);
                    let expiry = time.saturating_add(lifetime.unwrap_or(0));
                    pattern.window.map_or(expiry, |window| window.end(time)).max(now)
                }
                Some(Source::On(on)) => {
                    let events =
                        self.settled(&on.leaves, last, now, false).max(last_instant(&on.root));
                    events.saturating_add(delay(&on.root))
                }
                Some(Source::Query(query)) => {
                    let inner = query
                        .branches
                        .iter()
                        .map(|it| self.settled(&it.conditions, last, now, true));
                    let wait = if let QueryKind::For(wait) = query.kind { wait } else { 0 };
                    inner.max().unwrap_or(NO_TIME).saturating_add(wait)
                }
            },
        };
        conditions.iter().map(one).max().unwrap_or(NO_TIME)
    }

    /// Whether time alone might keep it firing for ever.
    fn may_never_settle(&self) -> bool {
        let ticks = |rule: &Rule| {
            let keeps_empty = |it: &&Pattern| it.query().is_some_and(|it| it.kind.keeps_empty());
            let mut ticks = rule.inference.is_some() || rule.patterns().iter().any(keeps_empty);
            rule.on().into_iter().for_each(|(_, on)| {
                on.root.walk(&mut |it| {
                    ticks |= matches!(it.operator, Operator::Periodic { star: false, .. })
                })
            });
            ticks
        };
        let sets_timers = |rule: &Rule| {
            let mut writes = rule.effects.writes.iter();
            let waits =
                |it: &&Pattern| it.query().is_some_and(|it| matches!(it.kind, QueryKind::For(_)));
            writes.any(|write| self.template(write.template).timing.is_some())
                || rule.patterns().iter().any(waits)
                || rule.on().is_some_and(|(_, on)| !on.guard.is_empty() && has_instant(&on.root))
        };
        let loops = Dependencies::new(self).looping_rules();
        self.rules.iter().zip(loops).any(|(rule, loops)| ticks(rule) || loops && sets_timers(rule))
    }

    /// Where `--until end` takes the clock, given the time of the last event of each template. Rules
    /// that might never settle go on for as long as one pass through all the rules can take.
    pub fn horizon(&self, mut last: Vec<i64>) -> i64 {
        last.resize(self.templates.len(), NO_TIME);
        for (id, row) in &self.facts {
            let (template, last) = (self.template(*id), &mut last[*id as usize]);
            let time = template.timing.and_then(|timing| template.time_of(&timing, row).ok());
            *last = time.map_or(*last, |time| time.max(*last));
        }
        let Some(now) = last.iter().copied().max().filter(|&time| time != NO_TIME) else {
            return NO_TIME;
        };
        if !self.may_never_settle() {
            return END_OF_TIME;
        }
        let mut rules = Vec::from_iter(&self.rules);
        rules.sort_by_key(|rule| rule.layer_number);
        let lifetimes = self.templates.iter().filter_map(|template| template.timing?.expires);
        let mut end = now.saturating_add(lifetimes.max().unwrap_or(0));
        for rule in rules {
            let wake = rule.inference.as_ref().and_then(|it| self.fuzzy[it.fuzzy as usize].wake);
            let fires = self
                .settled(&rule.conditions, &last, now, false)
                .saturating_add(wake.map_or(0, |(_, delay)| delay));
            for write in &rule.effects.writes {
                last[write.template as usize] = last[write.template as usize].max(fires);
            }
            end = end.max(fires);
        }
        end.min(END_OF_TIME)
    }
}

fn has_instant(expr: &EventExpr) -> bool {
    matches!(expr.operator, Operator::At(_)) || expr.operands.iter().any(has_instant)
}
