//! Input for the real actors, and what they make of it. `host` runs them.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::syntax::{self, Form};
use rete_dataflow::{
    Ending, Feed, Line, LineKind, Plan, Program, Report, Stage, TemplateId, TemplateKind, Value,
};

use crate::host::Host;
use crate::reference::Record;

/// All that the output actor reported.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Each piece of output, with its text.
    pub lines: Vec<(Line, String)>,
    /// The indexes of the records that the gate rejected.
    pub rejected: Vec<usize>,
    /// Those of the late events that a rule was named for, each with that rule.
    pub missed: Vec<(usize, String)>,
    /// The steps that retracted a plain fact which was not there.
    pub in_vain: Vec<rete_dataflow::time::Stamp>,
    /// The answers to the feeds that wanted one.
    pub decisions: Vec<rete_dataflow::Decision>,
    /// Why the run ended.
    pub ending: Ending,
    /// How many parts of feeds were taken, how many shards were made of others, and how many matchers kept
    /// their state through a recovery.
    pub reached: [u64; 3],
}

impl Outcome {
    /// All that rules printed and emitted, in order.
    pub fn shown(&self) -> String {
        let shown = self.lines.iter().filter(|(line, _)| line.kind != LineKind::Error);
        shown.map(|(_, text)| text.as_str()).collect()
    }

    /// Adds the next report.
    pub fn add(&mut self, report: &Report) {
        self.lines.extend(report.lines.iter().map(|(line, text)| (*line, text.to_owned())));
        for reject in &report.lines.rejects {
            match &reject.rule {
                Some(rule) => self.missed.push((reject.line as usize, rule.clone())),
                None if reject.reason.contains("no such fact") => self.in_vain.push(reject.stamp),
                None => self.rejected.push(reject.line as usize),
            }
        }
        let last = self.decisions.last().map(|it| it.feed);
        self.decisions
            .extend(report.lines.decisions.iter().filter(|it| Some(it.feed) > last).cloned());
        self.ending = report.ending.clone().unwrap_or_default();
    }
}

/// The template and values of a fact in CLIPS text; `None` if the program never mentions it.
pub fn read_fact(program: &Program, text: &str) -> Option<(TemplateId, Vec<Value>)> {
    let constants = |forms: &[Form]| -> Vec<_> {
        forms.iter().map(|form| form.literal().expect("a constant").clone()).collect()
    };
    let (forms, _) = syntax::read(text, 0);
    let (name, args) = forms[0].call().expect("a fact");
    let id = program.template_id(name)?;
    let template = program.template(id);
    if template.kind == TemplateKind::Ordered {
        return Some((id, constants(args)));
    }
    let row = template.slots.iter().map(|slot| {
        match args.iter().filter_map(Form::call).find(|(name, _)| *name == slot.name) {
            Some((_, values)) if slot.many => Value::multi(constants(values)),
            Some((_, values)) => constants(values).remove(0),
            None => slot.input_default().expect("a default"),
        }
    });
    Some((id, row.collect()))
}

/// Cuts `input` into feeds of random sizes, the last of which ends it.
pub fn feeds(program: &Program, input: &[Record], random: &mut StdRng) -> VecDeque<Feed> {
    let most = [1, 2, 5, 1000][random.random_range(0..4)];
    let (mut feeds, mut feed) = (VecDeque::new(), Feed::default());
    for (record, line) in input.iter().zip(0..) {
        let (template, row) = read_fact(program, &record.fact)
            .expect("the program knows every template of its input");
        let streams = record.retract || program.template(template).timing.is_some();
        let stage = if streams { Stage::Stream } else { feed.stage };
        if stage != feed.stage || feed.records.len() >= random.random_range(1..=most) {
            feeds.push_back(std::mem::replace(&mut feed, Feed { stage, ..Feed::default() }));
        }
        feed.records.push(rete_dataflow::Record {
            template,
            len: row.len() as u32,
            retract: record.retract,
            source: 0,
            line,
        });
        feed.values.extend(row);
    }
    feeds.extend([feed, Feed { stage: Stage::End, ..Feed::default() }]);
    let retracts_event = |record: &rete_dataflow::Record| {
        record.retract && program.template(record.template).timing.is_some()
    };
    let is_append_only =
        !feeds.iter().flat_map(|feed| &feed.records).any(retracts_event) && random.random_bool(0.8);
    feeds.iter_mut().for_each(|feed| feed.is_append_only = is_append_only);
    feeds
}

/// Runs `plan` over `input`.
///
/// # Panics
/// If the actors stall, or refuse their own messages or state.
pub fn run(plan: &Arc<Plan>, input: &[Record], seed: u64) -> Outcome {
    let mut random = StdRng::seed_from_u64(seed);
    run_feeds(plan, feeds(plan.program(), input, &mut random), random)
}

/// Runs `plan` over `feeds`, the last of which ends the input.
///
/// # Panics
/// As [`run`] does.
pub fn run_feeds(plan: &Arc<Plan>, feeds: VecDeque<Feed>, random: StdRng) -> Outcome {
    Host::new(plan, feeds.into(), random).run()
}

/// Like [`run_feeds`], and shards are split and merged on the way.
///
/// # Panics
/// As [`run`] does.
pub fn run_elastic(plan: &Arc<Plan>, feeds: VecDeque<Feed>, random: StdRng) -> Outcome {
    Host::new(plan, feeds.into(), random).elastic().run()
}
