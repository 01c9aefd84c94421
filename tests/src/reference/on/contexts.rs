//! The combinations that satisfy an operator, and those of them that its context makes matches of.

use std::rc::Rc;

use super::expression::{Context, Node};
use super::history::Dated;
use super::occurrence::Occurrence;
use crate::reference::clock::Clock;
use crate::reference::work::spend;

/// Occurrences of operands, and what they make together.
pub struct Candidate {
    /// The one that has just occurred, if there is such, comes first.
    pub parts: Vec<Rc<Dated>>,
    pub whole: Occurrence,
}

/// Every set of `size` of the occurrences that has no two of one operand, by the age of its oldest,
/// then by that of the next.
pub fn sets(oldest_first: &[Rc<Dated>], size: usize) -> Vec<Vec<Rc<Dated>>> {
    if size == 0 {
        return vec![Vec::new()];
    }
    let mut all = Vec::new();
    for (place, oldest) in oldest_first.iter().enumerate() {
        for mut set in sets(&oldest_first[place + 1..], size - 1) {
            spend(20);
            if set.iter().all(|other| other.node != oldest.node) {
                set.insert(0, oldest.clone());
                all.push(set);
            }
        }
    }
    all
}

/// How many candidates one occurrence may be matched with.
pub fn most(node: &Node) -> usize {
    if node.context == Context::Chronicle { 1 } else { usize::MAX }
}

/// Of the candidates for one new occurrence, those that fit the `within`. Under `cumulative`, all
/// that differ only in the own variables of operands become one.
pub fn offered(node: &Node, mut candidates: Vec<Candidate>, clock: &Clock) -> Vec<Candidate> {
    candidates.retain(|candidate| candidate.whole.lasts_at_most(node.within));
    if node.context != Context::Cumulative {
        return candidates;
    }
    let is_own = |name: &&_| node.operands.iter().any(|operand| operand.own.contains(*name));
    let shared = || node.visible.iter().filter(|name| !is_own(name));
    let mut groups: Vec<Candidate> = Vec::new();
    for candidate in candidates {
        match groups.iter_mut().find(|it| it.whole.agrees_on(&candidate.whole, shared())) {
            Some(group) => group.parts.extend(candidate.parts.into_iter().skip(1)),
            None => groups.push(candidate),
        }
    }
    for Candidate { parts, whole } in &mut groups {
        parts[1..].sort_by_key(|part| part.serial);
        parts.dedup_by_key(|part| part.serial);
        *whole = whole.clone().whole();
        let end = whole.end.time;
        for operand in &node.operands {
            let waited = parts[1..].iter().filter(|part| part.node == operand.id);
            let waited = Vec::from_iter(
                waited.map(|part| part.occurrence.cut_old(node, end, clock).whole()),
            );
            if !waited.is_empty() {
                whole.gather(&Vec::from_iter(&waited), &operand.own);
            }
        }
    }
    groups
}
