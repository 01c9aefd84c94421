//! What other rules would have put out on the history.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rete_engine::LineKind;
use serde::{Deserialize, Serialize};

use super::replay::{History, Replay, Unanswered, items};
use crate::actor::{Ending, Report};
use crate::plan::{Plan, Spec};

/// The most items of each kind that are listed, and that are shown as text.
const LISTED: (usize, usize) = (100, 10);
/// The most items that wait for an equal one from the other rules.
const MAX_UNMATCHED: usize = 100_000;

/// An item of output that only one of the two has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// Its id, if the running program has put it out.
    pub id: Option<u64>,
    /// The clock then.
    pub time: Option<String>,
    /// What it says.
    pub text: String,
}

/// How many items only one of the two has, and the first of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Differences {
    /// Their number.
    pub total: u64,
    /// The first, in order of time.
    pub first: Vec<Difference>,
}

/// The output of other rules against that of the running ones. Two items are the same if their text and time are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    /// The clock when it begins; none at the program's start.
    pub since: Option<String>,
    /// How many items both have.
    pub same: u64,
    /// Those of the other rules alone.
    pub appear: Differences,
    /// Those of the running rules alone.
    pub vanish: Differences,
    /// What went wrong with the other rules, and what it leaves out.
    pub notes: Vec<String>,
}

/// By time and text, items that one side has more of: the ids of the running rules, or none for the others.
type Unmatched = BTreeMap<(i64, String), Vec<Option<u64>>>;

impl Comparison {
    fn add(&mut self, unmatched: &mut Unmatched, reports: &[Report], is_running: bool) {
        for (id, stamp, text) in items(reports) {
            let key = (stamp.time, text.trim_end().to_owned());
            let mut twins = unmatched.remove(&key).unwrap_or_default();
            match twins.pop_if(|it| it.is_some() != is_running) {
                Some(_) => self.same += 1,
                None => twins.push(is_running.then_some(id)),
            }
            unmatched.extend((!twins.is_empty()).then_some((key, twins)));
        }
    }

    fn settle(&mut self, unmatched: &mut Unmatched, history: &History) {
        for ((time, text), twins) in std::mem::take(unmatched) {
            for id in twins {
                let side = if id.is_some() { &mut self.vanish } else { &mut self.appear };
                side.total += 1;
                let listed =
                    || Difference { id, time: history.time_text(time), text: text.clone() };
                side.first.extend((side.first.len() < LISTED.0).then(listed));
            }
        }
    }
}

impl History<'_> {
    /// Runs the history under its own rules and under those of `spec`, with the options of time that it had.
    pub fn what_if(&self, spec: &Spec) -> Result<Comparison, Unanswered> {
        let plan = self.plan_for(self.plan, spec)?;
        let (mut running, mut other) = (Replay::new(self, 0)?, Replay::new(self, 0)?);
        other.switch_to(&plan)?;
        other.translates_to = Some(Arc::clone(&plan));
        // What comes before the rules can be changed is the same.
        while running.advanced < other.advanced && running.advance()?.is_some() {}
        let since = self.clock_at(0)?.and_then(|time| self.time_text(time));
        let (mut comparison, mut unmatched, mut error) =
            (Comparison { since, ..Comparison::default() }, Unmatched::new(), None);
        loop {
            let (old, new) = match running.advance().and_then(|old| Ok((old, other.advance()?))) {
                Ok((None, None)) => break,
                Ok((old, new)) => (old.unwrap_or_default(), new.unwrap_or_default()),
                Err(Unanswered::TooSlow) => {
                    comparison.notes.push("there was no time for the end of the history".into());
                    break;
                }
                Err(other) => return Err(other),
            };
            comparison.add(&mut unmatched, &old, true);
            comparison.add(&mut unmatched, &new, false);
            if unmatched.len() > MAX_UNMATCHED {
                comparison.settle(&mut unmatched, self);
            }
            let mut errors =
                new.iter().flat_map(|it| it.lines.iter()).filter(|it| it.0.kind == LineKind::Error);
            error = error.or_else(|| errors.next().map(|(_, text)| text.trim_end().to_owned()));
        }
        comparison.settle(&mut unmatched, self);
        comparison.notes.extend(self.gaps(&other, &plan));
        comparison.notes.extend(
            error.map(|it| format!("these rules have errors on this input, first this:\n{it}")),
        );
        comparison.notes.extend(other.ending.map(|ending| match ending {
            Ending::Overrun(why) | Ending::Broken(why) => format!("the new rules stop: {why}"),
            Ending::Done | Ending::Halted => "the new rules stop, as one calls `halt`".into(),
        }));
        if comparison.since.is_some() {
            comparison.notes.push(format!(
                "the history goes back no further (a change of rules starts it anew, and {} sets its size), so new and changed windows start empty there",
                self.option
            ));
        }
        Ok(comparison)
    }

    /// What the stored input could not give to a replay under `plan`.
    fn gaps(&self, replay: &Replay, plan: &Plan) -> Vec<String> {
        let mut notes = Vec::new();
        if let (count, Some(why)) = &replay.unfit {
            notes.push(format!("{count} stored record(s) do not fit these rules, and are left out; the first: {why}"));
        }
        for old in replay.translated.iter().map(|&id| self.plan.program.template(id)) {
            let new = plan.program.template_id(&old.name).map(|id| plan.program.template(id));
            let fresh =
                new.into_iter().flat_map(|it| it.slot_names()).filter(|it| old.slot(it).is_none());
            notes.extend(fresh.map(|slot| {
                format!("the stored input has no slot `{slot}` of `{}`, so that has its default throughout", old.name)
            }));
        }
        let waiting = replay.actors[0].gauge().facts;
        notes.extend(
            (waiting > 0)
                .then(|| format!("{waiting} more record(s) still wait for the lateness to pass")),
        );
        notes
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { since, same, appear, vanish, notes } = self;
        let since = since.as_deref().unwrap_or("the start");
        write!(
            f,
            "on the input since {since}, {} item(s) would appear, {} would vanish and {same} would stay",
            appear.total, vanish.total
        )?;
        for (sign, side) in [('+', appear), ('-', vanish)] {
            for Difference { time, text, .. } in side.first.iter().take(LISTED.1) {
                let at = time.as_ref().map(|it| format!("at {it}: ")).unwrap_or_default();
                write!(f, "\n{sign} {at}{}", text.replace('\n', "\n  "))?;
            }
            if side.total > LISTED.1 as u64 {
                write!(f, "\n{sign} and {} more", side.total - LISTED.1 as u64)?;
            }
        }
        notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
