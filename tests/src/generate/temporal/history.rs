//! Input in which events crowd together, so that their keys, starts and times often coincide.

use crate::generate::schema::{KEY, Kind, SINCE, Schema, TIME, Template};
use crate::reference::Record;

/// From an interval to one that equals, finishes, starts with, contains, overlaps or meets it: how
/// far its start and its end move.
const NEIGHBOURS: [(i64, i64); 11] =
    [(0, 0), (0, 0), (-1, 0), (1, 0), (0, 1), (-1, 1), (-1, 1), (1, 1), (1, 1), (1, 1), (4, 1)];

/// The records of a file, and the greatest time in it. Times are in seconds.
pub fn history(schema: &Schema, lateness: i64) -> (Vec<Record>, i64) {
    let dice = schema.dice;
    let (events, plain): (Vec<_>, Vec<_>) =
        schema.templates.iter().filter(|it| it.level == 0).partition(|it| it.has(Kind::Time));
    let mut key = schema.observed(Kind::Key);
    let mut records = Vec::new();
    for template in &plain {
        for _ in 0..dice.between(2, 3) {
            records.push(assertion(schema, template, &schema.observed(Kind::Key), (0, 0)));
        }
    }
    let mut deployed = records.clone();
    let disorder = if dice.chance(15) { lateness + 2 } else { lateness };
    let mut now = dice.between(0, 3);
    let intervals: Vec<_> = events.iter().copied().filter(|it| it.has_slot(SINCE)).collect();
    for _ in 0..dice.between(35, 50) {
        let recent = dice.pick(&records[records.len().saturating_sub(6)..]).clone();
        let record = match dice.below(100) {
            0..4 => Record { retract: true, ..recent },
            4..7 => Record { retract: true, ..dice.pick(&deployed).clone() },
            7..11 => records[records.len() - 1].clone(),
            11..18 => {
                deployed.push(assertion(schema, dice.pick::<&Template>(&plain), &key, (0, 0)));
                deployed[deployed.len() - 1].clone()
            }
            _ => {
                if dice.chance(35) {
                    key = schema.observed(Kind::Key);
                }
                now += if dice.chance(3) { 6 } else { *dice.pick(&[0, 0, 0, 0, 0, 1, 1, 2]) };
                let time =
                    (now - if dice.chance(15) { dice.between(0, disorder) } else { 0 }).max(0);
                let (template, start) =
                    (*dice.pick(&events), time - *dice.pick(&[0, 1, 2, 2, 3, 3, 4]));
                let mut event = assertion(schema, template, &key, (start.max(0), time));
                // Chance alone would seldom give the relations that need equal ends.
                for _ in 0..if template.has_slot(SINCE) { dice.below(3) } else { 0 } {
                    let (shift, later) = *dice.pick(&NEIGHBOURS);
                    let start = (start + shift).min(time);
                    now += later;
                    let template = *dice.pick(&intervals);
                    records.push(event);
                    event = assertion(schema, template, &key, (start.clamp(0, now), now));
                }
                event
            }
        };
        records.push(record);
    }
    (records, now)
}

fn assertion(schema: &Schema, template: &Template, key: &str, (start, time): (i64, i64)) -> Record {
    let fact = template.write(&template.slots, |slot| {
        Some(match slot.name {
            name if name == KEY.name => key.into(),
            name if name == SINCE.name => start.to_string(),
            name if name == TIME.name => time.to_string(),
            _ => schema.observed(slot.kind),
        })
    });
    Record { retract: false, fact }
}
