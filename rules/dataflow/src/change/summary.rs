//! Tells the user what a change of rules has kept.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use rete_engine::Snapshot;
use rete_program::Program;

use super::backfill::Filling;
use super::compare::Comparison;

/// The most names in one list, and the most lines on what was dropped.
const SHOWN: usize = 8;

#[derive(Default)]
pub(super) struct Summary {
    /// The names of the rules that are kept, edited, new, changed and dropped.
    rules: [Vec<String>; 5],
    /// Those that are filled from the history: wholly, and in part.
    filled: [Vec<String>; 2],
    /// The globals that start again from a new definition.
    reset: Vec<String>,
    facts: usize,
    events: usize,
    /// Facts that lost all their logical support with the rules that gave it.
    orphans: usize,
    pub held: usize,
    pub deffacts: usize,
    /// For each template and kind of thing, how many were dropped, and one of the reasons.
    dropped: BTreeMap<(String, &'static str), (usize, String)>,
    /// For each template and slot that is gone, how many values it had, and a new slot of like name.
    values: BTreeMap<(String, String), (usize, Option<String>)>,
    /// For each kind of state, the rules or globals that have lost theirs.
    state: BTreeMap<&'static str, BTreeSet<String>>,
}

/// The `defrule` constructs in source order, each with the index of its first branch.
fn written(program: &Program) -> impl Iterator<Item = (usize, &String)> {
    let mut seen = HashSet::new();
    let rules = program.rules.iter().enumerate().filter(|(_, rule)| rule.actions.is_some());
    rules.map(|(id, rule)| (id, &rule.name)).filter(move |(_, name)| seen.insert(*name))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn list(names: &[String]) -> String {
    match names.len() {
        0..=SHOWN => names.join(", "),
        count => format!("{} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

impl Summary {
    pub fn new(comparison: &Comparison) -> Self {
        let Comparison { old, new, .. } = comparison;
        let names = |program| written(program).map(|(_, name)| name).collect::<HashSet<_>>();
        let (before, after) = (names(old), names(new));
        let unchanged: HashSet<_> = comparison.rules.iter().flatten().collect();
        let [mut kept, mut edited, mut added, mut changed] = [const { Vec::new() }; 4];
        for (id, name) in written(new) {
            match (unchanged.contains(&id), before.contains(name)) {
                (true, _) if comparison.edited.contains(name.as_str()) => edited.push(name.clone()),
                (true, _) => kept.push(name.clone()),
                (false, false) => added.push(name.clone()),
                (false, true) => changed.push(name.clone()),
            }
        }
        let gone = written(old).map(|(_, name)| name).filter(|name| !after.contains(name));
        let reset = old.globals.iter().zip(&comparison.globals).filter(|(global, same)| {
            same.is_none() && global.bound && new.globals.iter().any(|g| g.name == global.name)
        });
        Self {
            rules: [kept, edited, added, changed, gone.cloned().collect()],
            reset: reset.map(|(global, _)| format!("?*{}*", global.name)).collect(),
            ..Self::default()
        }
    }

    pub fn fill(&mut self, new: &Program, filling: &Filling) {
        for (_, name) in written(new).filter(|(id, _)| filling.backfill.rules.contains(id)) {
            self.filled[usize::from(!filling.whole.contains(name.as_str()))].push(name.clone());
        }
    }

    pub fn drop(&mut self, noun: &'static str, template: &str, why: String) {
        self.dropped.entry((template.to_owned(), noun)).or_insert((0, why)).0 += 1;
    }

    pub fn drop_value<'a>(
        &mut self,
        template: &str,
        slot: &str,
        near: impl FnOnce() -> Option<&'a str>,
    ) {
        let entry = self.values.entry((template.to_owned(), slot.to_owned()));
        entry.or_insert_with(|| (0, near().map(String::from))).0 += 1;
    }

    pub fn drop_state(&mut self, noun: &'static str, rule: &str) {
        self.state.entry(noun).or_default().insert(format!("`{rule}`"));
    }

    pub fn drop_global(&mut self, name: &str) {
        self.state.entry("value").or_default().insert(format!("?*{name}*"));
    }

    pub fn loses(&self) -> bool {
        !(self.dropped.is_empty() && self.values.is_empty() && self.state.is_empty())
    }

    pub fn count(&mut self, snapshot: &Snapshot, program: &Program) {
        let supported: HashSet<_> = snapshot.supports.values().flatten().collect();
        for (fact, number) in snapshot.facts.iter().zip(0..) {
            let Some(fact) = fact else { continue };
            let is_event = program.template(fact.template).timing.is_some();
            *(if is_event { &mut self.events } else { &mut self.facts }) += 1;
            self.orphans += usize::from(fact.conditional && !supported.contains(&number));
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kinds = ["kept", "edited", "added", "changed", "dropped"].iter().zip(&self.rules);
        for (kind, names) in kinds.filter(|(_, names)| !names.is_empty()) {
            writeln!(f, "{kind} {}: {}", counted(names.len(), "rule"), list(names))?;
        }
        let how = ["from the history", "as far back as the history goes"].iter().zip(&self.filled);
        for (how, names) in how.filter(|(_, names)| !names.is_empty()) {
            writeln!(f, "filled {} {how}: {}", counted(names.len(), "rule"), list(names))?;
        }
        write!(
            f,
            "kept {} and {}",
            counted(self.facts, "plain fact"),
            counted(self.events, "event")
        )?;
        if self.held > 0 {
            write!(f, "\nkept {} waiting for the lateness", counted(self.held, "record"))?;
        }
        if self.orphans > 0 {
            let facts = counted(self.orphans, "fact");
            write!(f, "\nkept {facts} whose logical support came from changed or dropped rules")?;
        }
        if self.deffacts > 0 {
            write!(f, "\nadded {} from deffacts", counted(self.deffacts, "fact"))?;
        }
        if !self.reset.is_empty() {
            write!(f, "\nreset {}: the definition has changed", list(&self.reset))?;
        }
        for (noun, owners) in &self.state {
            write!(f, "\ndropped the {noun} of {}", list(&Vec::from_iter(owners.iter().cloned())))?;
        }
        for ((template, slot), (count, near)) in self.values.iter().take(SHOWN) {
            let values = counted(*count, "value");
            write!(f, "\ndropped {values} of slot `{slot}` in `{template}`: the slot is gone")?;
            near.iter().try_for_each(|near| write!(f, "; is `{near}` a typo for it?"))?;
        }
        if self.values.len() > SHOWN {
            write!(f, "\ndropped the values of {} more slots", self.values.len() - SHOWN)?;
        }
        for ((template, noun), (count, why)) in self.dropped.iter().take(SHOWN) {
            write!(f, "\ndropped {} of `{template}`: {why}", counted(*count, noun))?;
        }
        match self.dropped.values().skip(SHOWN).map(|(count, _)| count).sum::<usize>() {
            0 => Ok(()),
            more => write!(f, "\ndropped {more} more of other templates"),
        }
    }
}
