//! `latest`: the last N events of each key.

use std::rc::Rc;

use super::CatchUp;
use crate::reference::conditions::{Field, Pattern};
use crate::reference::fact::Fact;
use crate::reference::matching::match_one;
use crate::reference::reader::Form;
use crate::reference::value::Name;
use crate::reference::work::spend;

pub struct Latest {
    count: usize,
    /// The slots that hold the `by` variables.
    key: Vec<usize>,
    /// The pattern's window, and its constraints that are made of constants.
    stream: Pattern,
}

impl Latest {
    pub fn new(count: usize, by: &[Name], pattern: &Pattern) -> Self {
        let slot_of = |name: &Name| {
            let binds =
                |fields: &[Field]| matches!(fields, [it] if it.variable.as_ref() == Some(name));
            let slot = pattern.slots.iter().find(|(_, fields)| binds(fields));
            slot.unwrap_or_else(|| panic!("no slot holds ?{name}")).0
        };
        let mut stream = pattern.clone();
        for field in stream.slots.iter_mut().flat_map(|(_, fields)| fields) {
            if let [terms] = field.alternatives.as_mut_slice() {
                terms.retain(|term| matches!(term.expression, Form::Constant(_)));
            }
        }
        stream.slots.retain(|(_, fields)| {
            let mut terms = fields.iter().flat_map(|field| &field.alternatives).flatten();
            terms.all(|term| matches!(term.expression, Form::Constant(_)))
        });
        for field in stream.slots.iter_mut().flat_map(|(_, fields)| fields) {
            field.variable = None;
        }
        Self { count, key: by.iter().map(slot_of).collect(), stream }
    }

    /// Whether an event is among the `facts` in memory, and in its stream.
    pub fn sees(&self, fact: &Rc<Fact>, facts: &[Rc<Fact>]) -> bool {
        spend(facts.len() / 4);
        facts.iter().any(|other| other.arrival == fact.arrival)
            && !match_one(&self.stream, fact, &Vec::new()).matches.is_empty()
    }

    pub fn catch_up(&self, seen: &mut u64, now: &CatchUp) -> Vec<Rc<Fact>> {
        let present = |fact: &&Rc<Fact>| self.sees(fact, now.view.facts);
        let unseen = now.view.facts.iter().filter(|fact| fact.arrival > *seen);
        let mut new: Vec<_> = unseen.filter(present).collect();
        new.sort_by(|a, b| a.arrival_order(b, now.layer));
        *seen = *now.arrivals;

        let mut events: Vec<_> = now.held.iter().filter(present).collect();
        for event in new {
            let last = events.iter().rfind(|it| self.same_key(it, event));
            if !now.clock.is_late || last.is_none_or(|it| it.content.time() <= event.content.time())
            {
                events.push(event);
            }
        }
        let among_last = |&place: &usize| {
            let newer = events[place + 1..].iter().filter(|it| self.same_key(it, events[place]));
            newer.count() < self.count
        };
        (0..events.len()).filter(among_last).map(|place| events[place].clone()).collect()
    }

    fn same_key(&self, a: &Fact, b: &Fact) -> bool {
        self.key.iter().all(|&slot| a.content.slots[slot] == b.content.slots[slot])
    }
}
