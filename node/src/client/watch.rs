//! `rete watch`: follows the output of a deployed program, and shows each item once.

use std::fmt::Write as _;
use std::io::Write as _;

use rete_rules::{Ending, LineKind, Report, Tally};

use super::deployed::Program;
use crate::Failure;
use crate::failure::tell;
use crate::input::BadRecord;
use crate::peer::api::{Cursor, Reading, Trouble, Wanted};

/// What to show.
#[derive(clap::Args)]
#[group(skip)]
pub struct Watch {
    /// Start after the item with this id [default: at the oldest that is kept]
    #[arg(long, value_name = "ID")]
    from: Option<u64>,
    /// Print each item as a line of JSON, with its "@id"
    #[arg(long)]
    json: bool,
    /// Show the rejected records, as lines of JSON, in place of the output. They have ids of their own
    #[arg(long)]
    rejects: bool,
    /// Stop once the input that is stored by now has had its effects
    #[arg(long)]
    no_follow: bool,
}

impl Watch {
    /// Prints until the program ends or is undeployed.
    pub fn follow(&self, program: &Program) -> Result<(), Failure> {
        let stored = program.describe()?.feeds;
        let wanted = if self.rejects { Wanted::Rejects } else { Wanted::All };
        let id_of = |cursor: &Cursor| if self.rejects { cursor.rejects } else { cursor.items };
        let (mut shown, mut seen, mut identity) = (self.from, Tally::default(), None);
        let mut cursor = self.first_cursor();
        loop {
            let mut reading = Reading::new(cursor, wanted);
            reading.at_once = identity.is_none();
            let (answer, reports) = match program.link.read(reading) {
                Err(Trouble::Unknown(_)) => break,
                answer => answer?,
            };
            let (oldest, end) = (id_of(&answer.excerpt.start), answer.excerpt.end);
            let is_first = identity.is_none();
            if *identity.get_or_insert(answer.program) != answer.program {
                break;
            }
            let last = shown.get_or_insert(oldest);
            if *last < oldest {
                return Err(Failure::Input(format!(
                    "the items from {} to {oldest} are no longer kept; go on with --from {oldest}",
                    *last + 1
                )));
            } else if is_first && *last > id_of(&end) && end.passed >= stored {
                tell(format_args!(
                    "warning: the latest id is {}; waiting for those after {last}",
                    id_of(&end)
                ));
            }
            for mut report in reports {
                report.keep_unseen(&mut seen);
                self.show(&report, last)?;
                match report.ending {
                    Some(Ending::Overrun(why)) => return Err(Failure::Input(why)),
                    Some(_) => return Ok(()),
                    None => {}
                }
            }
            cursor = if is_first { end } else { cursor.and(end) };
            if self.no_follow && cursor.passed >= stored {
                return Ok(());
            }
        }
        tell("the program has been undeployed");
        Ok(())
    }

    /// A place that skips only what is before `--from`.
    fn first_cursor(&self) -> Cursor {
        match self.from {
            Some(rejects) if self.rejects => Cursor { rejects, ..Cursor::default() },
            Some(items) => Cursor { items, lines: u64::MAX, rejects: u64::MAX, passed: u64::MAX },
            None => Cursor::default(),
        }
    }

    /// Prints what comes after the id `last`, and moves that on.
    fn show(&self, report: &Report, last: &mut u64) -> Result<(), Failure> {
        let (Report { lines, tally, .. }, mut text) = (report, String::new());
        let ids = |end: u64, count: usize| (end + 1).saturating_sub(count as u64)..;
        let with_id = |text: &mut String, id: u64, object: &str| {
            _ = writeln!(text, "{{\"@id\":{id},{}", object.trim_end().trim_start_matches('{'))
        };
        if self.rejects {
            for (id, reject) in ids(tally.rejects, lines.rejects.len())
                .zip(&lines.rejects)
                .filter(|(id, _)| id > last)
            {
                with_id(
                    &mut text,
                    id,
                    &serde_json::json!(BadRecord::rejected(reject, &[])).to_string(),
                );
            }
            *last = tally.rejects.max(*last);
        } else {
            for (id, (kind, item)) in ids(tally.items, lines.items().count())
                .zip(lines.items())
                .filter(|(id, _)| id > last)
            {
                match kind {
                    _ if !self.json => text += item,
                    LineKind::Emitted => with_id(&mut text, id, item),
                    _ => with_id(
                        &mut text,
                        id,
                        &serde_json::json!({ "text": item.strip_suffix('\n').unwrap_or(item) })
                            .to_string(),
                    ),
                }
            }
            *last = tally.items.max(*last);
            let others = lines
                .iter()
                .filter(|(line, _)| matches!(line.kind, LineKind::Warned | LineKind::Error));
            others.filter(|(_, text)| !text.is_empty()).for_each(|(_, text)| tell(text.trim_end()));
        }
        let mut out = std::io::stdout().lock();
        out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(Failure::of_stdout)
    }
}
