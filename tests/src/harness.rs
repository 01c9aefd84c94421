//! Runs the real actors in one thread, with every freedom that a host has chosen by a seed: the
//! size of feeds, the order in which channels deliver and actors run, and whether a message or an
//! actor is turned into bytes and back on the way.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::syntax::{self, Form};
use rete_dataflow::{
    Actor, ActorId, Ending, Feed, Line, LineKind, Message, Plan, Program, Report, Stage,
    TemplateId, TemplateKind, Value, WINDOW,
};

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
        self.decisions.extend_from_slice(&report.lines.decisions);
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
pub fn run_feeds(plan: &Arc<Plan>, mut feeds: VecDeque<Feed>, mut random: StdRng) -> Outcome {
    let mut actors: Vec<_> = plan.actors().iter().map(|actor| Actor::new(plan, actor.id)).collect();
    let mut channels = BTreeMap::<(ActorId, ActorId), VecDeque<Message>>::new();
    let (mut busy, mut ready) = (Vec::new(), Vec::new());
    let (mut outcome, mut sent, mut passed) = (Outcome::default(), 0, 0);
    loop {
        let mut outgoing = Vec::new();
        let may_feed = usize::from(!feeds.is_empty() && sent - passed < WINDOW);
        let choices = busy.len() + ready.len() + may_feed;
        if choices == 0 {
            assert!(plan.spec().deployed && sent == passed, "the run has stalled");
            return outcome;
        }
        let choice = random.random_range(0..choices);
        let sender = if let Some(&(from, to)) = busy.get(choice) {
            let channel = channels.get_mut(&(from, to)).expect("a busy channel");
            let mut message = channel.pop_front().expect("a message");
            if channel.is_empty() {
                busy.swap_remove(choice);
            }
            if random.random_bool(0.1) {
                message =
                    Message::decode(&message.encode(), plan).expect("a message survives as bytes");
            }
            if let Message::Report(report) = message {
                outcome.add(&report);
                passed = report.passed;
                match report.ending {
                    Some(_) => return outcome,
                    None => continue,
                }
            }
            actors[to.0 as usize].receive(from, message).expect("the plan has this channel");
            ready.extend((!ready.contains(&to)).then_some(to));
            continue;
        } else if choice - busy.len() < ready.len() {
            let id = ready.swap_remove(choice - busy.len());
            let actor = &mut actors[id.0 as usize];
            if random.random_bool(0.1) {
                *actor = Actor::restore(plan, &actor.save()).expect("an actor survives as bytes");
            }
            ready.extend(actor.run(&mut outgoing).then_some(id));
            id
        } else {
            sent += 1;
            outgoing.extend(feeds.pop_front().map(|feed| (ActorId::GATE, Message::Feed(feed))));
            ActorId::CLIENT
        };
        for (to, message) in outgoing {
            let channel = channels.entry((sender, to)).or_default();
            busy.extend(channel.is_empty().then_some((sender, to)));
            channel.push_back(message);
        }
    }
}
