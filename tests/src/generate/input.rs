//! Random facts: the `deffacts` and the input file.

use super::schema::{Kind, Schema, Template};
use crate::reference::Record;

/// A few facts of any template. Only a program without timers gets events before its clock starts.
pub fn deffacts(schema: &Schema) -> Option<String> {
    let dice = schema.dice;
    let allowed = |template: &&Template| !schema.temporal || !template.has(Kind::Time);
    let templates: Vec<_> = schema.templates.iter().filter(allowed).collect();
    let facts = (0..dice.between(1, 4))
        .map(|_| fact(schema, dice.pick::<&Template>(&templates), dice.between(0, 6)));
    dice.chance(50).then(|| format!("(deffacts start {})", facts.collect::<Vec<_>>().join(" ")))
}

/// The records of a file, and the greatest time in it. Times are in seconds.
pub fn records(schema: &Schema, lateness: i64) -> (Vec<Record>, i64) {
    let dice = schema.dice;
    let inputs = || schema.templates.iter().filter(|template| template.level == 0);
    let assertion = |template, time| Record { retract: false, fact: fact(schema, template, time) };
    let mut records = Vec::new();
    for template in inputs().filter(|template| !template.has(Kind::Time)) {
        records.extend((0..dice.below(5)).map(|_| assertion(template, 0)));
    }
    let disorder = if dice.chance(25) { lateness + 3 } else { lateness };
    let mut now = dice.between(0, 3);
    // Facts that never leave pile up, and joins over them would pass the budget.
    let deployed = inputs().filter(|template| !template.has(Kind::Time)).count() as i64;
    for _ in 0..dice.between(24, 40) - 5 * deployed {
        let recent = dice.any(records.iter().rev().take(6)).cloned();
        let record = match (dice.below(100), recent) {
            (0..8, Some(recent)) => Record { retract: true, ..recent },
            (8..15, Some(_)) => records[records.len() - 1].clone(),
            // Input may also collide with what rules derive.
            (15..19, _) => assertion(dice.pick(&schema.templates), now),
            _ => {
                let likely =
                    inputs().filter(|template| template.has(Kind::Time) || dice.chance(50));
                let template = dice.any(likely).unwrap_or(&schema.templates[0]);
                now += if dice.chance(2) { 10 } else { *dice.pick(&[0, 0, 0, 1, 1, 2]) };
                let delay = if dice.chance(25) { dice.between(0, disorder) } else { 0 };
                assertion(template, (now - delay).max(0))
            }
        };
        records.push(record);
    }
    (records, now)
}

fn fact(schema: &Schema, template: &Template, time: i64) -> String {
    template.write(&template.slots, |slot| match slot.kind {
        Kind::Time => Some(time.to_string()),
        _ if template.may_omit(slot) && schema.dice.chance(8) => None,
        kind => Some(schema.observed(kind)),
    })
}
