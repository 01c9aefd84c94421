//! Runs one test, step by step, on the calling thread.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rete_dataflow::time::{NO_TIME, show_time};
use rete_dataflow::{
    Actor, ActorId, Base, Ending, Feed, History, LineKind, Message, Plan, Profile, Spec, Stage,
    Target, Until, settle,
};

use super::file::{Clock, Step, Test, TestFile};
use super::judge::{Seen, differences};
use crate::Failure;
use crate::cli::inspect::diagnosis;
use crate::input::{BadRecord, Filled, InputArg, Merger};
use crate::run::Dialogue;

const FEED_RECORDS: usize = 1024;
/// The most input that is kept for `why-not`.
const MAX_HISTORY_BYTES: usize = 256 << 20;
/// What messages call the records that are written in the test.
const FACTS: &str = "`facts`";

struct Trial {
    plan: Arc<Plan>,
    actors: Vec<Actor>,
    profile: Arc<Profile>,
    /// The firings of earlier steps.
    counted: BTreeMap<String, u64>,
    /// What has been printed in this step. A dialogue sends its own.
    printed: (mpsc::Sender<String>, mpsc::Receiver<String>),
    /// The names of this step's inputs.
    names: Vec<String>,
    /// The encoded feeds so far, and the bytes of all, kept or not.
    history: (Vec<Vec<u8>>, usize),
    /// Whether facts still belong to the first step of the run.
    is_loading: bool,
    /// The time that a step has last asked for.
    goal: i64,
    has_ended: bool,
}

/// Fails with all that differs in the first step that goes wrong. `fired` is told of each rule that fires.
pub(super) fn run(
    file: &TestFile,
    test: &Test,
    mut fired: impl FnMut(&str),
) -> Result<(), Failure> {
    let mut trial = Trial::start(file, test)?;
    for (number, step) in (1..).zip(&test.steps) {
        let ran = trial
            .feed(file, step)
            .and_then(|()| trial.move_clock(step.clock, number == test.steps.len()));
        let seen = trial.take_seen();
        seen.firings.keys().for_each(|rule| fired(rule));
        let faults = ran.map_or_else(
            |failure| vec![failure.to_string()],
            |()| differences(step, &seen, |rule| trial.why_not(rule)),
        );
        if !faults.is_empty() {
            let place =
                if test.steps.len() > 1 { format!("in step {number}:\n") } else { String::new() };
            return Err(Failure::Input(place + &faults.join("\n")));
        }
    }
    Ok(())
}

impl Trial {
    fn start(file: &TestFile, test: &Test) -> Result<Self, Failure> {
        let runs_out = test.steps.iter().any(|it| it.clock == Clock::Until(Until::End));
        let spec = Spec {
            has_input: test.steps.iter().any(Step::has_input),
            until: if runs_out { Until::End } else { Until::LastEvent },
            ..file.spec.clone()
        };
        let (printed, profile) = (mpsc::channel(), Arc::new(Profile::new(|| Duration::ZERO)));
        let (answers, sender) = (std::io::Cursor::new(test.answers.clone()), printed.0.clone());
        let dialogue = Dialogue::new(answers, move |text| _ = sender.send(text.to_owned()));
        let plan = dialogue.plan(&spec, Target { parallelism: 1 })?;
        let actors =
            plan.actors().iter().map(|it| Actor::new(&plan, it.id).profiled(&profile)).collect();
        let (counted, names, history) = Default::default();
        Ok(Self {
            plan,
            actors,
            profile,
            counted,
            printed,
            names,
            history,
            is_loading: true,
            goal: NO_TIME,
            has_ended: false,
        })
    }

    fn feed(&mut self, file: &TestFile, step: &Step) -> Result<(), Failure> {
        self.names = step.input.iter().map(InputArg::name).chain([FACTS.into()]).collect();
        let facts = step.facts.as_deref().map(|text| (FACTS, text));
        let mut merger = Merger::open(&step.input, facts, &self.plan, &file.options, 1)?;
        loop {
            let mut feed = Feed::default();
            let filled = merger.fill(&mut feed, FEED_RECORDS)?;
            self.is_loading &= feed.stage == Stage::Load;
            let stage = if self.is_loading { Stage::Load } else { Stage::Stream };
            // A later step may retract.
            self.send(Feed { stage, is_append_only: false, ..feed })?;
            match filled {
                Filled::Full => {}
                Filled::Pending => merger.wait(Duration::from_secs(1)),
                Filled::Bad(record) => return Err(Failure::Input(record.to_string())),
                Filled::End => return Ok(()),
            }
        }
    }

    fn move_clock(&mut self, clock: Clock, is_last: bool) -> Result<(), Failure> {
        let reached = self.actors[ActorId::GATE.0 as usize].gauge().frontier.stamp.time;
        let now = if reached == self.goal.saturating_add(1) { self.goal } else { reached };
        let goal = match clock {
            Clock::Until(Until::Time(time)) if time < now => {
                let (time, now) = (show_time(time), show_time(now));
                return Err(Failure::Input(format!(
                    "`until` is {time}, but the clock is at {now} already"
                )));
            }
            Clock::Wait(_) if now == NO_TIME => {
                return Err(Failure::Input(
                    "`wait` needs a clock; set that first, with an event or with `until`".into(),
                ));
            }
            Clock::Until(Until::Time(time)) => Some(time),
            Clock::Wait(nanos) => Some(now.saturating_add(nanos)),
            Clock::Until(_) => None,
        };
        if let Some(goal) = goal {
            // The clock passes that time, so that what ends exactly then is decided.
            self.goal = goal;
            self.send(Feed {
                stage: Stage::Stream,
                clock: Some(goal.saturating_add(1)),
                ..Feed::default()
            })?;
        }
        if is_last { self.send(Feed { stage: Stage::End, ..Feed::default() }) } else { Ok(()) }
    }

    fn send(&mut self, feed: Feed) -> Result<(), Failure> {
        if self.has_ended {
            return Ok(());
        }
        let (is_history, message) = (feed.stage != Stage::End, Message::Feed(feed));
        if is_history && self.history.1 <= MAX_HISTORY_BYTES {
            let bytes = message.encode();
            self.history.1 += bytes.len();
            self.history.0.push(bytes);
        }
        let settled =
            settle(&mut self.actors, message).map_err(|error| Failure::Mesh(error.to_string()))?;
        for report in settled.reports {
            for (line, text) in report.lines.iter() {
                match line.kind {
                    LineKind::Printed | LineKind::Emitted => {
                        _ = self.printed.0.send(text.to_owned())
                    }
                    LineKind::Error => return Err(Failure::Input(text.trim_end().to_owned())),
                    _ => {}
                }
            }
            if let Some(reject) = report.lines.rejects.first() {
                let mut record = BadRecord::rejected(reject, &self.names);
                if reject.late {
                    record.reason = format!(
                        "{}; write events in order, and after the time of an earlier `until` or `wait`",
                        reject.reason
                    );
                }
                return Err(Failure::Input(record.to_string()));
            }
            match report.ending {
                Some(Ending::Overrun(why) | Ending::Broken(why)) => {
                    return Err(Failure::Input(why));
                }
                ending => self.has_ended |= ending.is_some(),
            }
        }
        Ok(())
    }

    fn take_seen(&mut self) -> Seen {
        let mut firings = BTreeMap::new();
        for (rule, cost) in self.profile.costs() {
            let more = cost.firings - self.counted.insert(rule.clone(), cost.firings).unwrap_or(0);
            firings.extend((more > 0).then_some((rule, more)));
        }
        Seen { firings, printed: self.printed.1.try_iter().collect() }
    }

    /// The matches of `rule` now, condition by condition.
    fn why_not(&self, rule: &str) -> String {
        if self.plan.program().reads_console || self.history.1 > MAX_HISTORY_BYTES {
            return String::new();
        }
        let (out_of_time, abandoned) = (&Arc::default(), &Default::default());
        let feeds = self.history.0.iter().map(|bytes| (0, bytes.as_slice())).collect();
        let history = History {
            plan: &self.plan,
            bases: vec![Base::default()],
            feeds,
            out_of_time,
            abandoned,
            option: "",
        };
        history.why_not(rule).map_or_else(
            |why| format!("its matches cannot be counted: {why}"),
            |it| diagnosis(rule, &it),
        )
    }
}
