//! Puts the records of a file in the order of their steps.

use super::Record;
use super::program::Program;
use super::reader::read;
use super::template::Content;

/// A record that is a step of its own.
pub struct Entry {
    pub time: Option<i64>,
    pub retract: bool,
    pub content: Content,
    /// Whether it is a live event that is matched after its own time.
    pub is_late: bool,
}

#[derive(Default)]
pub struct Schedule {
    /// The plain facts that belong to the first step.
    pub load: Vec<Content>,
    pub entries: Vec<Entry>,
    pub late: Vec<usize>,
}

pub fn schedule(program: &Program, records: &[Record], lateness: i64) -> Schedule {
    let mut schedule = Schedule::default();
    let mut clock = None;
    let (mut time, mut greatest) = (None, None);
    for (index, &Record { retract, ref fact }) in records.iter().enumerate() {
        let content = program.templates.literal(&read(fact)[0]);
        match content.time().filter(|_| !retract) {
            Some(own) if Some(own) < clock => {
                schedule.late.push(index);
                continue;
            }
            Some(own) => {
                clock = clock.max(Some(own - lateness));
                time = Some(own);
                greatest = greatest.max(time);
            }
            None if !retract && schedule.entries.is_empty() => {
                schedule.load.push(content);
                continue;
            }
            None => {}
        }
        // The retraction of an event must not overtake that event.
        let time = if retract && content.time().is_some() { greatest } else { time };
        schedule.entries.push(Entry { time, retract, content, is_late: false });
    }
    // The sort is stable, so ties go by line and a plain fact stays behind its event.
    schedule.entries.sort_by_key(|entry| entry.time);
    schedule
}
