//! `rete watch`: follows the output of a deployed program, and shows each item once.

use std::collections::HashSet;

use rete_dataflow::{Ending, LineKind, Report, Tally};

use super::deployed::Program;
use crate::Failure;
use crate::api::{ApiError, Cursor, Reading, Wanted};
use crate::failure::{print, tell};
use crate::input::BadRecord;
use crate::output::{self, FactsOf, Table};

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
    /// Print only the emitted facts of this template, as CSV
    #[arg(long, value_name = "TEMPLATE", conflicts_with_all = ["json", "rejects"])]
    csv: Option<String>,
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
        let (stored, table) = (program.describe()?.feeds, self.begin_table(program)?);
        let wanted = if self.rejects { Wanted::Rejects } else { Wanted::All };
        let id_of = |cursor: &Cursor| if self.rejects { cursor.rejects } else { cursor.items };
        let (mut shown, mut seen, mut identity) = (self.from, Tally::default(), None);
        let (mut cursor, mut warned) = (self.first_cursor(), HashSet::new());
        loop {
            let mut reading = Reading::new(cursor, wanted);
            reading.at_once = identity.is_none();
            let (answer, reports) = match program.link.read(reading) {
                Err(ApiError::Unknown(_)) => break,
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
                self.show(&report, last, &mut warned, table.as_ref())?;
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
            Some(items) => Cursor::after_item(items),
            None => Cursor::default(),
        }
    }

    /// Prints what comes after the id `last`, and moves that on. `warned` has the rules of which a
    /// missed event has been shown.
    fn show(
        &self,
        report: &Report,
        last: &mut u64,
        warned: &mut HashSet<String>,
        table: Option<&(FactsOf, Table)>,
    ) -> Result<(), Failure> {
        let mut text = String::new();
        if self.rejects {
            text.extend(
                output::rejects(report).filter(|(id, _)| id > last).map(|(_, json)| json + "\n"),
            );
            *last = report.tally.rejects.max(*last);
            return print(&text);
        }
        for item in output::items(report).filter(|item| item.id > *last) {
            match table {
                Some((facts, table)) => text.extend(facts.has(&item).then(|| table.row(&item))),
                None if self.json => text += &(item.to_json() + "\n"),
                None => text += item.text,
            }
        }
        *last = report.tally.items.max(*last);
        let others = report
            .lines
            .iter()
            .filter(|(line, _)| matches!(line.kind, LineKind::Warned | LineKind::Error));
        others.filter(|(_, text)| !text.is_empty()).for_each(|(_, text)| tell(text.trim_end()));
        for reject in &report.lines.rejects {
            if reject.rule.as_ref().is_some_and(|rule| warned.insert(rule.clone())) {
                let record = BadRecord::rejected(reject, &[]);
                tell(format_args!(
                    "warning: {record}\n  = note: `rete watch --rejects` shows all such events"
                ));
            }
        }
        print(&text)
    }

    /// Prints the heading for `--csv`.
    fn begin_table(&self, program: &Program) -> Result<Option<(FactsOf, Table)>, Failure> {
        let Some(name) = &self.csv else { return Ok(None) };
        let plan = program.rules()?.plan;
        let table = Table::new(plan.program(), name).filter(|_| plan.spec().emit.contains(name));
        let table = table.ok_or_else(|| {
            Failure::Input(format!(
                "--csv: the program does not emit `{name}`; deploy it with --emit {name}"
            ))
        })?;
        print(&table.heading())?;
        Ok(Some((FactsOf::new(name), table)))
    }
}
