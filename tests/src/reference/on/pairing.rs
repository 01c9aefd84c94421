//! How an arrival finds its partners under each context.

use super::expression::{Context, Node, Operator, Relation};
use super::occurrence::Occurrence;
use super::pass::Pass;
use super::queues::Entry;
use crate::reference::functions::Bindings;

/// An arrival together with waiting entries.
struct Pair {
    partners: Vec<Entry>,
    occurrence: Occurrence,
}

impl Pair {
    fn of((partner, occurrence): (Entry, Occurrence)) -> Self {
        Self { partners: vec![partner], occurrence }
    }
}

impl Pass<'_> {
    /// `and`, `any`, `without` and the interval relations.
    pub fn pair_operands(&mut self, node: &Node, mut spent: bool, out: &mut Vec<Occurrence>) {
        let sides = match node.operator {
            Operator::Without => vec![1, 2, 0],
            _ => (0..node.operands.len()).rev().collect(),
        };
        let uses_up = !matches!(node.context, Context::Unrestricted | Context::Recent);
        let mut unused = Vec::new();
        for side in sides {
            for arrival in self.arrivals(node, side, spent) {
                if node.is_guard(side) {
                    let n = self.entry(side, arrival);
                    let blocked = self.queues[node.id].iter_mut();
                    for x in blocked.filter(|x| x.occurrence.precedes(&n.occurrence)) {
                        x.between.push(n.clone());
                    }
                    continue;
                }
                let pairs = self.pairs(node, side, &arrival);
                let paired = self.emit_pairs(node, pairs, out);
                if uses_up && !paired.is_empty() {
                    spent = true;
                    paired.iter().flat_map(|it| &it.partners).for_each(|it| self.use_up(node, it));
                } else if node.waits(side) {
                    unused.push((side, arrival));
                }
            }
        }
        for (side, arrival) in unused {
            let entry = self.entry(side, arrival);
            self.store(node, entry);
        }
    }

    /// The Y of `aperiodic`, `periodic` and their starred forms.
    pub fn close(&mut self, node: &Node, spent: bool, out: &mut Vec<Occurrence>) {
        let side = node.operands.len() - 1;
        for y in self.arrivals(node, side, spent) {
            let mut closed = self.followed_by(node, &y);
            if node.context == Context::Chronicle {
                closed.truncate(1);
            }
            self.remove(node, &closed.iter().map(|(x, _)| x.clone()).collect::<Vec<_>>());
            if node.is_guard(side) {
                continue;
            }
            for mut pair in cumulated(node, closed.into_iter().map(Pair::of).collect()) {
                if let Operator::Aperiodic { .. } = node.operator {
                    gather_between(node, &mut pair, &y, self.bindings);
                }
                self.emit(node, pair.occurrence, out);
            }
        }
    }

    /// The N of `aperiodic` and `aperiodic*`.
    pub fn meet_open(
        &mut self,
        node: &Node,
        spent: bool,
        starred: bool,
        out: &mut Vec<Occurrence>,
    ) {
        for n in self.arrivals(node, 1, spent) {
            let mut open = self.followed_by(node, &n);
            if !starred {
                self.emit_pairs(node, open.into_iter().map(Pair::of).collect(), out);
                continue;
            }
            if node.context == Context::Chronicle {
                open.truncate(1);
            }
            let n = self.entry(1, n);
            for x in &mut self.queues[node.id] {
                if open.iter().any(|(chosen, _)| chosen.number == x.number) {
                    x.between.push(n.clone());
                }
            }
        }
    }

    /// The waiting Xs that an occurrence comes after and fits, each also joined with it.
    pub fn followed_by(&mut self, node: &Node, later: &Occurrence) -> Vec<(Entry, Occurrence)> {
        let mut known = node.visible.clone();
        known.extend(node.operands.iter().flat_map(|operand| operand.visible.iter().cloned()));
        let before = self.queues[node.id].iter().filter(|x| x.occurrence.precedes(later));
        let joined = |x: &Entry| {
            let both =
                x.occurrence.join(later, self.bindings)?.tested(Some(&known), self.failed)?;
            Some((x.clone(), both))
        };
        before.filter_map(joined).collect()
    }

    /// Every choice of partners with which an arrival satisfies the operator, oldest first.
    fn pairs(&mut self, node: &Node, side: usize, arrival: &Occurrence) -> Vec<Pair> {
        let (needed, relation) = match node.operator {
            Operator::Any(needed) => (needed, None),
            Operator::Related(relation) => (2, Some(relation)),
            _ => (2, Some(Relation::Seq)),
        };
        let related = |Entry { occurrence: other, .. }: &&Entry| {
            let (x, y) = if side == 0 { (arrival, other) } else { (other, arrival) };
            relation.is_none_or(|relation| relation.holds(x, y))
        };
        let waiting = self.queues[node.id].iter().filter(|entry| entry.side != side);
        let waiting: Vec<_> = waiting.filter(related).collect();
        let alone = Pair { partners: Vec::new(), occurrence: arrival.clone() };
        let passing = |Pair { partners, occurrence }| {
            let occurrence = occurrence.tested(Some(&node.visible), self.failed)?;
            let blocks = |n: &Entry| {
                let all = occurrence
                    .join(&n.occurrence, self.bindings)
                    .filter(|_| n.occurrence.precedes(arrival));
                // The pair's own pending tests are for an operator further out.
                let all =
                    all.map(|all| Occurrence { pending: n.occurrence.pending.clone(), ..all });
                all.is_some_and(|all| all.tested(None, self.failed).is_some())
            };
            let blocked = partners.iter().flat_map(|x| &x.between).any(blocks);
            (!blocked).then_some(Pair { partners, occurrence })
        };
        combinations(alone, &waiting, needed - 1, self.bindings)
            .into_iter()
            .filter_map(passing)
            .collect()
    }

    /// Gives out the pairs that the context chooses, and returns those that passed.
    fn emit_pairs(
        &mut self,
        node: &Node,
        pairs: Vec<Pair>,
        out: &mut Vec<Occurrence>,
    ) -> Vec<Pair> {
        let most = if node.context == Context::Chronicle { 1 } else { usize::MAX };
        let pairs = cumulated(node, pairs).into_iter();
        pairs.filter(|pair| self.emit(node, pair.occurrence.clone(), out)).take(most).collect()
    }

    fn use_up(&mut self, node: &Node, partner: &Entry) {
        self.queues[node.id].retain(|entry| {
            entry.number != partner.number
                && (entry.side == partner.side
                    || !entry.occurrence.shares_event(&partner.occurrence))
        });
    }
}

/// Every way to add `more` entries of different sides to a pair, in lexicographic order of age.
fn combinations(pair: Pair, waiting: &[&Entry], more: usize, earlier: &Bindings) -> Vec<Pair> {
    if more == 0 {
        return vec![pair];
    }
    let mut all = Vec::new();
    for (place, &entry) in waiting.iter().enumerate() {
        if pair.partners.iter().all(|partner| partner.side != entry.side)
            && let Some(occurrence) = pair.occurrence.join(&entry.occurrence, earlier)
        {
            let partners = pair.partners.iter().chain([entry]).cloned().collect();
            all.extend(combinations(
                Pair { partners, occurrence },
                &waiting[place + 1..],
                more - 1,
                earlier,
            ));
        }
    }
    all
}

/// The pairs that fit the `within`. Under `cumulative`, those that differ only in own variables
/// become one.
fn cumulated(node: &Node, mut pairs: Vec<Pair>) -> Vec<Pair> {
    pairs.retain(|pair| pair.occurrence.lasts_at_most(node.within));
    if node.context != Context::Cumulative {
        return pairs;
    }
    let is_own = |name: &&_| node.operands.iter().any(|operand| operand.own.contains(*name));
    let shared = || node.visible.iter().filter(|name| !is_own(name));
    let mut groups: Vec<Pair> = Vec::new();
    for pair in pairs {
        match groups.iter_mut().find(|it| it.occurrence.agrees_on(&pair.occurrence, shared())) {
            Some(group) => group.partners.extend(pair.partners),
            None => groups.push(pair),
        }
    }
    for Pair { partners, occurrence } in &mut groups {
        for (side, operand) in node.operands.iter().enumerate() {
            let parts = oldest_first(partners.iter().filter(|partner| partner.side == side));
            if !parts.is_empty() {
                occurrence.gather(&parts, &operand.own);
            }
        }
    }
    groups
}

/// Adds the Ns that lie between the Xs of a pair and its Y.
fn gather_between(node: &Node, pair: &mut Pair, y: &Occurrence, earlier: &Bindings) {
    let mut ns = oldest_first(pair.partners.iter().flat_map(|x| &x.between));
    ns.retain(|n| n.precedes(y) && n.join(y, earlier).is_some());
    pair.occurrence.gather(&ns, &node.operands[1].own);
}

/// The occurrence of each entry, once.
fn oldest_first<'e>(entries: impl Iterator<Item = &'e Entry>) -> Vec<&'e Occurrence> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.number);
    entries.dedup_by_key(|entry| entry.number);
    entries.into_iter().map(|entry| &entry.occurrence).collect()
}
