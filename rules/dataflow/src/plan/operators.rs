//! Which keys divide the state of a rule's operators, as they divide its matches.

use rete_engine::ShardBy;
use rete_program::{Body, Condition, On, Op, Pattern, Query, Rule};

use super::keys::Key;

/// Whether every shard of `rule`, under `key`, has all that its matches depend on.
pub(super) fn allow(rule: &Rule, key: Key) -> bool {
    if !rule.has_operators() {
        return true;
    }
    let patterns = rule.patterns();
    let owns = |pattern: &Pattern| match (key.shard_by(pattern), pattern.query()) {
        (ShardBy::Column(column), Some(query)) => (column as usize) < query.width,
        (ShardBy::Column(_), None) => true,
        (ShardBy::Row, _) => pattern.source.is_none() && pattern.selection.is_none(),
        (ShardBy::All, _) => false,
    };
    let suits = |it: &&Pattern| match (it.query(), it.on()) {
        (Some(query), _) => divides_demand(&patterns, it, query, key),
        (_, Some(on)) => divides_events(&patterns, it, on, key),
        _ => true,
    };
    rule.matched().any(owns)
        && patterns.iter().all(suits)
        && rule.shared_keys().all(|shared| place_in(shared, key).is_some())
}

fn place_in(shared: &[Body], key: Key) -> Option<usize> {
    let is_key = |op: &Op| matches!(op, Op::Field { place, .. } if key == Key::Variable(*place));
    shared.iter().position(|variable| is_key(&variable.expr.op))
}

/// Which variable of the first shared key of `rule` is `key`.
pub(super) fn place_in_shared_key(rule: &Rule, key: Key) -> Option<usize> {
    place_in(rule.shared_keys().next()?, key)
}

/// If it matters since when a value has been demanded, one shard must see all demands for it.
fn divides_demand(all: &[&Pattern], pattern: &Pattern, query: &Query, key: Key) -> bool {
    if query.parameters.is_none() && !(query.pinned && pattern.nested) {
        return true;
    }
    let mut first = pattern.id;
    for condition in query.branches.iter().flat_map(|branch| &branch.conditions) {
        condition.walk(&mut |it| first = it.as_pattern().map_or(first, |it| it.id.min(first)));
    }
    matches!(key.shard_by(pattern), ShardBy::Column(at) if (at as usize) < query.demand.len())
        || all[..first as usize].iter().all(|earlier| key.shard_by(earlier) == ShardBy::All)
}

fn divides_events(all: &[&Pattern], pattern: &Pattern, on: &On, key: Key) -> bool {
    let Key::Variable(place) = key else { return false };
    if place.pattern != pattern.id {
        let binder = all[place.pattern as usize];
        return on.guard.contains(&place) && key.shard_by(binder) != ShardBy::All;
    }
    // An event that is used up on one side is gone from the others, so they must be on its shard.
    let leaves = || on.leaves.iter().filter_map(Condition::as_pattern);
    let alike =
        |a: &Pattern, b: &Pattern| a.template != b.template || key.shard_by(a) == key.shard_by(b);
    on.partitions.contains(&place.column) && leaves().all(|a| leaves().all(|b| alike(a, b)))
}
