//! Finds the alpha nodes that a fact passes, taking it apart where a pattern has multifields.

use rete_expr::Fact;
use rete_expr::FactId;
use rete_program::{Constant, Item, Sequence};
use rete_value::Value;

use super::{Account, Engine};
use crate::network::{Alpha, Entry, Target};

#[inline(always)]
pub(super) fn all_hold(constants: &[Constant], row: &[Value]) -> bool {
    for constant in constants {
        if (row[constant.column as usize] == constant.value) != constant.equal {
            return false;
        }
    }
    true
}

/// One fact on its way through the sequences of one alpha node.
struct Split<'a> {
    id: u32,
    alpha: &'a Alpha,
    fact: FactId,
    values: &'a [Value],
    /// The fields that each item has taken so far.
    taken: Vec<(&'a Item, &'a [Value])>,
    ways: i64,
}

impl<'a> Engine<'a> {
    /// Fills `passed` with the nodes that `fact` passes.
    #[inline]
    pub(crate) fn test_alphas(&mut self, entry: &'a Entry, fact: FactId) {
        self.work.passed.clear();
        self.work.test_failed = false;
        self.vm.matched[0] = fact;
        if let Some(all) = entry.index.unindexed() {
            let Fact { row, len, .. } = self.vm.facts[fact];
            for &id in all.iter().rev() {
                let alpha = &self.network.alphas[id as usize];
                if alpha.takes_all {
                    self.work.passed.push((id, row));
                } else if !alpha.screen.stops(&self.vm.facts.values[row as usize..][..len as usize])
                {
                    self.test_alpha(id, fact);
                }
            }
        } else {
            self.test_some_alphas(fact, |_| true);
        }
    }

    /// Like [`Self::test_alphas`], among the nodes that are `wanted`.
    pub(crate) fn test_some_alphas(&mut self, fact: FactId, wanted: impl Fn(&Alpha) -> bool) {
        let entry = &self.network.entries[self.vm.facts[fact].template as usize];
        self.work.passed.clear();
        self.vm.matched[0] = fact;
        entry.index.candidates(self.vm.facts.row(fact), &mut self.work.candidates);
        while let Some(alpha) = self.work.candidates.pop() {
            if wanted(&self.network.alphas[alpha as usize]) {
                self.test_alpha(alpha, fact);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn test_alpha(&mut self, id: u32, fact: FactId) {
        let (alpha, values) = (&self.network.alphas[id as usize], self.vm.facts.row(fact));
        let fits = if alpha.exact {
            values.len() == alpha.direct as usize
        } else {
            values.len() >= alpha.direct as usize
        };
        if !fits
            || !all_hold(&alpha.constants, values)
            || alpha.owner.is_some_and(|by| !self.groups.hold(by, values))
        {
            return;
        }
        if alpha.sequences.is_empty() {
            self.try_row(id, alpha, self.vm.facts[fact].row);
        } else {
            self.take_apart(id, alpha, fact);
        }
    }

    #[inline(always)]
    fn try_row(&mut self, id: u32, alpha: &Alpha, row: u32) -> bool {
        self.charge(|_| {
            alpha
                .rules
                .first()
                .filter(|_| !alpha.checks.list.is_empty())
                .copied()
                .map(Account::Rule)
        });
        self.vm.rows[0] = row;
        let passes = self.all_pass(&alpha.checks);
        if passes {
            self.work.passed.push((id, row));
        }
        passes
    }

    #[inline(never)]
    fn take_apart(&mut self, id: u32, alpha: &Alpha, fact: FactId) {
        let values = self.vm.facts.row(fact).to_vec();
        let mut split = Split { id, alpha, fact, values: &values, taken: Vec::new(), ways: 0 };
        self.split(&mut split, &alpha.sequences, &[], &[]);
    }

    /// Tries every way to give `fields` to `items` and then to match `sequences`, shortest first.
    fn split<'s>(
        &mut self,
        split: &mut Split<'s>,
        sequences: &'s [Sequence],
        items: &'s [Item],
        fields: &'s [Value],
    ) {
        let Some((item, later)) = items.split_first() else {
            match sequences.split_first() {
                _ if !fields.is_empty() => {}
                None => self.try_parts(split),
                Some((next, sequences)) => {
                    let rest = &split.values[split.alpha.direct as usize..];
                    let fields =
                        next.slot.map_or(rest, |slot| split.values[slot as usize].fields());
                    self.split(split, sequences, &next.items, fields);
                }
            }
            return;
        };
        let singles = later.iter().filter(|item| matches!(item, Item::One(_))).count();
        let Some(spare) = fields.len().checked_sub(singles) else { return };
        let lengths = match item {
            Item::One(wanted)
                if spare > 0 && wanted.as_ref().is_none_or(|wanted| *wanted == fields[0]) =>
            {
                1..=1
            }
            Item::One(_) => return,
            Item::Many { .. } if singles == later.len() => spare..=spare,
            Item::Many { .. } => 0..=spare,
        };
        for length in lengths {
            if self.vm.spend_turn().is_err() {
                return self.blame_alpha(split.alpha);
            }
            split.taken.push((item, &fields[..length]));
            self.split(split, sequences, later, &fields[length..]);
            split.taken.pop();
        }
    }

    /// Lays out one way to take the fact apart as a row, and keeps the row if it passes the tests.
    fn try_parts(&mut self, split: &mut Split) {
        let stack = &mut self.vm.stack;
        let first = stack.len();
        stack.push(Value::int(split.ways));
        stack.extend_from_slice(&split.values[..split.alpha.direct as usize]);
        stack.extend(split.taken.iter().map(|(item, fields)| match item {
            Item::One(_) => fields[0].clone(),
            Item::Many { used: true } => Value::multi(*fields),
            Item::Many { used: false } => Value::VOID,
        }));
        split.ways += 1;
        if !all_hold(&split.alpha.late_constants, &stack[first + 1..]) {
            return stack.truncate(first);
        }
        let len = (stack.len() - first) as u32;
        let row = self.vm.facts.add_row(&mut stack[first..]);
        stack.truncate(first);
        if self.try_row(split.id, split.alpha, row + 1) {
            self.vm.facts.attach(split.fact, row, len);
            _ = self.check_memory();
        } else {
            self.vm.facts.release_row(row, len);
        }
    }

    fn blame_alpha(&mut self, alpha: &Alpha) {
        let stored =
            self.network.outlets[alpha.outlet as usize].iter().map(|target| match target {
                Target::Store(memory) => self.network.memories[*memory as usize].rule,
                Target::Filter(checks, _) => {
                    self.network.nodes[checks.list[0].node as usize].rules[0]
                }
                Target::Tap(tap) => self.task(tap.task).rule,
                Target::Ask(query) => self.task(query.task).rule,
            });
        let mut rules = alpha
            .memories
            .iter()
            .map(|&memory| self.network.memories[memory as usize].rule)
            .chain(stored);
        self.work.culprit = self.work.culprit.or(rules.next());
    }
}
