//! `changed`: the events that differ in one slot from the one of their key before them.

use std::rc::Rc;

use super::CatchUp;
use crate::reference::conditions::{Field, Pattern};
use crate::reference::fact::Fact;
use crate::reference::matching::match_one;
use crate::reference::reader::Form;
use crate::reference::value::Name;
use crate::reference::work::spend;

pub struct Changed {
    /// The slots of the value and of the `by` variables.
    value: usize,
    key: Vec<usize>,
    /// The pattern's window, and its constraints on whole slots that need no other variable.
    stream: Pattern,
}

impl Changed {
    pub fn new(value: &Name, by: &[Name], pattern: &Pattern) -> Self {
        let slot_of = |name: &Name| {
            let binds =
                |fields: &[Field]| matches!(fields, [it] if it.variable.as_ref() == Some(name));
            pattern.slots.iter().find(|(_, fields)| binds(fields)).map(|(slot, _)| *slot)
        };
        let is_own = |expression: &Form| {
            let mut is_own = true;
            expression.walk(&mut |form| {
                is_own &= !matches!(form, Form::Variable { name, .. } if slot_of(name).is_none());
            });
            is_own
        };
        let mut stream = Pattern { address: None, ..pattern.clone() };
        stream.slots.retain(|(_, fields)| fields.len() == 1);
        for field in stream.slots.iter_mut().flat_map(|(_, fields)| fields) {
            if let [terms] = field.alternatives.as_mut_slice() {
                terms.retain(|term| is_own(&term.expression));
            } else if !field.alternatives.iter().flatten().all(|term| is_own(&term.expression)) {
                field.alternatives = vec![Vec::new()];
            }
        }
        let slot_of =
            |name: &Name| slot_of(name).unwrap_or_else(|| panic!("no slot holds ?{name}"));
        Self { value: slot_of(value), key: by.iter().map(slot_of).collect(), stream }
    }

    /// Whether an event is among the `facts` in memory, and in its window.
    pub fn sees(&self, fact: &Rc<Fact>, facts: &[Rc<Fact>]) -> bool {
        spend(facts.len() / 4);
        facts.iter().any(|other| other.arrival == fact.arrival)
            && fact.in_window(self.stream.window)
    }

    /// `history` has every event of the stream so far.
    pub fn catch_up(
        &self,
        seen: &mut u64,
        history: &mut Vec<Rc<Fact>>,
        now: &mut CatchUp,
    ) -> Vec<Rc<Fact>> {
        let mut new = Vec::new();
        for fact in now.view.facts.iter().filter(|fact| fact.arrival > *seen) {
            let found = match_one(&self.stream, fact, &Vec::new());
            *now.failed |= !found.failures.is_empty();
            new.extend((!found.matches.is_empty()).then_some(fact));
        }
        new.sort_by(|a, b| a.arrival_order(b, now.layer));
        *seen = *now.arrivals;

        let mut held = now.held.to_vec();
        for event in new {
            let same =
                |other: &Fact, slot: usize| other.content.slots[slot] == event.content.slots[slot];
            let last = history.iter().rfind(|it| self.key.iter().all(|&slot| same(it, slot)));
            if !now.clock.is_late || last.is_none_or(|it| it.content.time() <= event.content.time())
            {
                held.extend(last.is_none_or(|it| !same(it, self.value)).then(|| event.clone()));
                history.push(event.clone());
            }
        }
        held
    }
}
