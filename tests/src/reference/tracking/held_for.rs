//! `for`: conditions that have held for a while.

use std::rc::Rc;

use super::{Body, CatchUp};
use crate::reference::clock::Clock;
use crate::reference::fact::Fact;
use crate::reference::functions::values;
use crate::reference::value::{Name, Value, distinct};
use crate::reference::work::spend;

pub struct For {
    pub body: Body,
    pub length: i64,
    pub variables: Vec<Name>,
}

/// Values of the variables with which every step since `start` has ended.
pub struct Spell {
    row: Vec<Value>,
    start: Option<i64>,
    /// Whether they had a match at the last catch-up.
    holds: bool,
}

pub fn begin_step(spells: &mut Vec<Spell>, clock: &Clock) {
    spells.retain(|spell| spell.holds);
    spells.iter_mut().for_each(|spell| clock.date(&mut spell.start));
}

impl For {
    pub fn catch_up(&self, spells: &mut Vec<Spell>, now: &mut CatchUp) -> Vec<Rc<Fact>> {
        let matches = self.body.matches(now.view, now.failed);
        let rows = distinct(matches.iter().map(|(_, it)| values(&it.bindings, &self.variables)));
        spend(2 * rows.len() * spells.len());
        for spell in spells.iter_mut() {
            spell.holds = rows.contains(&spell.row);
        }
        for row in rows {
            if spells.iter().all(|spell| spell.row != row) {
                spells.push(Spell { row, start: now.clock.now(), holds: true });
            }
        }
        let ripe = |spell: &&Spell| self.due(spell).is_some_and(|due| now.clock.reached(due));
        let rows = spells.iter().filter(ripe).map(|spell| spell.row.clone()).collect();
        now.results(rows)
    }

    pub fn next_instant(&self, spells: &[Spell], clock: &Clock) -> Option<i64> {
        spells.iter().filter_map(|spell| self.due(spell)).filter(|&due| !clock.reached(due)).min()
    }

    fn due(&self, spell: &Spell) -> Option<i64> {
        Some(spell.start.filter(|_| spell.holds)? + self.length)
    }
}
