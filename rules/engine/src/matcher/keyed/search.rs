//! Runs one delta query.

use rete_expr::collections::key_hash;
use rete_expr::{Checks, FactId, Failure, Machine, Side, Stop};

use super::KeyedMemories;
use super::space::Member;
use crate::matcher::joins::is_unbeaten;
use crate::network::{Key, KeyedJoin, Lookup, Step};

/// How many tries one fact of a match is worth, as tokens would have had to be made for it.
const TRIES_PER_FACT: i64 = 4;

/// Why a search has not come to its end.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    /// It needs this index, and is then run again.
    Unbuilt(u32),
    /// It has wasted too much, or has a fault to report.
    NeedsTokens,
    Overrun,
}

/// The reason is in [`Search::interruption`], so that an outcome stays one byte.
pub(super) struct Interrupted;

type Outcome<T> = Result<T, Interrupted>;

pub(super) struct Search<'s> {
    pub memories: &'s KeyedMemories,
    pub maxima: &'s [f64],
    pub join: &'s KeyedJoin,
    /// The fact that is entering.
    pub new: FactId,
    /// How many more facts it may try in vain.
    pub allowance: i64,
    /// The facts of each match in turn.
    pub found: &'s mut Vec<FactId>,
    pub interruption: Option<Interruption>,
}

impl<'s> Search<'s> {
    /// Takes the match in the registers through `steps`.
    pub fn follow(&mut self, vm: &mut Machine, mut steps: &[Step]) -> Outcome<()> {
        while let Some(step) = steps.split_off_first() {
            match step {
                Step::Find(lookup) => {
                    if lookup.below.is_some_and(|below| is_unbeaten(vm, self.maxima, below)) {
                        break;
                    }
                    let (index, mut members, _) = self.candidates(vm, lookup)?;
                    let skipped = if lookup.skips_new { self.new } else { FactId::MAX };
                    // The last to be tried needs no call of its own.
                    let mut goes_on = false;
                    while let Some(member) = members.split_off_last() {
                        goes_on = member.index == index
                            && member.fact != skipped
                            && self.joins(vm, lookup, member)?;
                        if goes_on && !members.is_empty() {
                            self.follow(vm, steps)?;
                        }
                    }
                    if !goes_on {
                        break;
                    }
                }
                Step::Test(checks) if self.passes(vm, checks)? => {}
                Step::Absent(lookup) if !self.is_prevented(vm, lookup)? => {}
                Step::Test(_) | Step::Absent(_) => break,
                Step::Activate => return self.activate(vm),
            }
        }
        Ok(())
    }

    #[cold]
    fn interrupt<T>(&mut self, interruption: Interruption) -> Outcome<T> {
        self.interruption = Some(interruption);
        Err(Interrupted)
    }

    #[inline(never)]
    fn activate(&mut self, vm: &mut Machine) -> Outcome<()> {
        let levels = &self.join.levels;
        self.found.extend(levels.iter().map(|&level| vm.matched(Side::Conditions.register(level))));
        self.allowance += TRIES_PER_FACT * levels.len() as i64;
        vm.spending.matcher_bytes += super::match_bytes(levels.len());
        if vm.spending.is_look_due() && vm.check_memory().is_err() {
            return self.interrupt(Interruption::Overrun);
        }
        Ok(())
    }

    /// Whether some fact matches a negation. The newest is tried first.
    #[inline(never)]
    pub fn is_prevented(&mut self, vm: &mut Machine, lookup: &Lookup) -> Outcome<bool> {
        let (index, members, are_many) = self.candidates(vm, lookup)?;
        // Of facts that came in the order of what is compared, one at either end prevents the most.
        if are_many && self.joins(vm, lookup, &members[0])? {
            return Ok(true);
        }
        for member in members.iter().rev() {
            if member.index == index && self.joins(vm, lookup, member)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The index to use, what it may have for the match in the registers, and whether that is much.
    #[inline(always)]
    fn candidates(&mut self, vm: &Machine, lookup: &Lookup) -> Outcome<(u32, &'s [Member], bool)> {
        self.allowance += lookup.credit;
        match (self.members(vm, &lookup.key), &lookup.whole_key) {
            ((.., true), Some(whole)) => self.narrow(vm, whole),
            (found, _) => Ok(found),
        }
    }

    #[inline(always)]
    fn members(&self, vm: &Machine, key: &Key) -> (u32, &'s [Member], bool) {
        let hash = match key.cells[..] {
            [only] => key_hash([vm.field(only)]),
            _ => key_hash(key.cells.iter().map(|&cell| vm.field(cell))),
        };
        let (members, are_many) = self.memories.spaces[key.space as usize].members(key.index, hash);
        (key.index, members, are_many)
    }

    #[inline(never)]
    fn narrow(&mut self, vm: &Machine, whole: &Key) -> Outcome<(u32, &'s [Member], bool)> {
        match self.memories.is_built[whole.index as usize] {
            true => Ok(self.members(vm, whole)),
            false => self.interrupt(Interruption::Unbuilt(whole.index)),
        }
    }

    /// Loads `member`, and tells whether it joins.
    #[inline(always)]
    fn joins(&mut self, vm: &mut Machine, lookup: &Lookup, member: &Member) -> Outcome<bool> {
        let register = Side::Conditions.register(lookup.level) as usize;
        vm.rows[register] = member.row;
        for &(cell, column) in &lookup.equal {
            if *vm.field(cell) != vm.facts.values[(member.row + column) as usize] {
                return Ok(false);
            }
        }
        vm.matched[register] = member.fact;
        self.allowance -= lookup.cost;
        if vm.spend_pair().is_err() {
            return self.interrupt(Interruption::Overrun);
        }
        if self.allowance < 0 {
            return self.interrupt(Interruption::NeedsTokens);
        }
        Ok(lookup.checks.list.is_empty() || self.passes(vm, &lookup.checks)?)
    }

    #[inline(always)]
    fn passes(&mut self, vm: &mut Machine, checks: &Checks) -> Outcome<bool> {
        match checks.hold(vm) {
            Ok(passes) => Ok(passes),
            Err(Failure(_, Stop::Unknown)) => Ok(false),
            Err(Failure(_, Stop::Overrun)) => self.interrupt(Interruption::Overrun),
            Err(_) => self.interrupt(Interruption::NeedsTokens),
        }
    }
}
