//! Runs a deployed program in one thread, and changes its rules as a mesh does.

use std::sync::Arc;

use rete_dataflow::{
    Actor, ActorId, Barrier, Base, Budget, Carried, Ending, Feed, History, Line, LineKind, Message,
    Paged, Plan, PlanMode, Record, Reject, Settled, Source, Spec, Stage, Tally, Target, carry_over,
    carry_over_and_fill, carry_over_paged, settle,
};
use rete_tests::harness::read_fact;

/// Ways to divide a program: the first has a single matcher for its rules.
pub const DIVISIONS: [(PlanMode, u32); 4] =
    [(PlanMode::Auto, 1), (PlanMode::Auto, 3), (PlanMode::Rule, 2), (PlanMode::Node, 2)];

pub fn spec(rules: &str) -> Spec {
    Spec {
        sources: vec![Source { name: "rules.clp".to_owned(), text: rules.to_owned() }],
        has_input: true,
        keep_going: true,
        deployed: true,
        budget: Budget { firings: 10_000, ..Budget::default() },
        ..Spec::default()
    }
}

pub fn plan(spec: &Spec, (mode, shards): (PlanMode, u32)) -> Arc<Plan> {
    let spec = Spec { mode, shards: Some(shards), ..spec.clone() };
    Plan::new(&spec, Target { parallelism: shards }).unwrap_or_else(|error| panic!("{error}"))
}

/// A feed of facts, each with whether it is retracted. Their lines count from `first_line`.
pub fn feed<'a>(
    plan: &Plan,
    first_line: usize,
    facts: impl Iterator<Item = (bool, &'a str)>,
) -> Feed {
    let mut feed = Feed { stage: Stage::Stream, ..Feed::default() };
    for ((retract, fact), line) in facts.zip(first_line as u64..) {
        let (template, row) = read_fact(plan.program(), fact).expect("a known template");
        feed.records.push(Record { template, len: row.len() as u32, retract, source: 0, line });
        feed.values.extend(row);
    }
    feed
}

type Encoded = Vec<Vec<u8>>;

pub struct Host {
    pub plan: Arc<Plan>,
    pub actors: Vec<Actor>,
    pub lines: Vec<(Line, String)>,
    pub rejects: Vec<Reject>,
    pub tally: Tally,
    pub feeds: u64,
    pub ending: Option<Ending>,
    /// The number of feeds and the parts at a checkpoint, and each feed since then.
    pub history: Option<(u64, Encoded, Encoded)>,
    /// What the last change said, and whether it lost something.
    pub summary: String,
    pub lost: bool,
}

impl Host {
    pub fn new(plan: Arc<Plan>) -> Self {
        let actors = plan.actors().iter().map(|actor| Actor::new(&plan, actor.id)).collect();
        let (lines, rejects, tally, summary) = Default::default();
        Self {
            plan,
            actors,
            lines,
            rejects,
            tally,
            feeds: 0,
            ending: None,
            history: None,
            summary,
            lost: false,
        }
    }

    /// From now on, keeps the input to fill new rules with.
    pub fn start_history(&mut self) {
        let parts = self.actors.iter().filter(|_| self.feeds > 0).map(Actor::save).collect();
        self.history = Some((self.feeds, parts, Vec::new()));
    }

    /// Gives the gate `message`, and runs until nothing is left to do. Gives the parts that were saved.
    fn settle(&mut self, message: Message) -> Vec<Vec<u8>> {
        let Settled { reports, mut parts } =
            settle(&mut self.actors, message).expect("the plan has these channels");
        let mut passed = self.feeds;
        for report in reports {
            self.lines.extend(report.lines.iter().map(|(line, text)| (*line, text.to_owned())));
            self.rejects.extend(report.lines.rejects);
            assert_eq!(report.tally.lines, self.lines.len() as u64, "the tally goes on");
            assert!(report.passed + 1 >= self.feeds, "the count of feeds never goes back");
            (self.tally, self.ending, passed) = (report.tally, report.ending, report.passed);
        }
        assert!(self.ending.is_some() || passed == self.feeds, "every feed has passed");
        parts.sort_by_key(|(actor, _)| *actor);
        parts.into_iter().map(|(_, part)| part).collect()
    }

    pub fn send(&mut self, feed: Feed) {
        assert_eq!(
            self.actors[0].want().map(|it| it.feed),
            Some(self.feeds),
            "feeds are numbered on"
        );
        self.feeds += 1;
        let message = Message::Feed(feed);
        self.history.iter_mut().for_each(|(.., feeds)| feeds.push(message.encode()));
        self.settle(message);
    }

    /// Feeds facts, of which those after a `-` are retracted.
    pub fn feed(&mut self, facts: &[&str]) {
        let facts = facts.iter().map(|fact| (fact.starts_with('-'), fact.trim_start_matches('-')));
        self.send(feed(&self.plan, 0, facts));
    }

    /// Moves to `plan` without running the step of the change, and gives the summary.
    pub fn switch(&mut self, plan: Arc<Plan>) -> Result<String, String> {
        let parts = self.settle(Message::Barrier(Barrier::default()));
        let parts: Vec<_> = parts.iter().map(Vec::as_slice).collect();
        let carried = match self.history.take() {
            None => {
                let whole = carry_over(&self.plan, &parts, &plan)?;
                // One plan in two comes from passes, so every comparison of plans also compares the two ways.
                match plan.actors().len() % 2 {
                    0 => in_passes(&self.plan, &parts, &plan, &whole),
                    _ => whole,
                }
            }
            Some((feeds, base, input)) => carry_over_and_fill(
                &[History {
                    plan: &self.plan,
                    bases: vec![Base {
                        plan: None,
                        paged: None,
                        feeds,
                        parts: base.iter().map(Vec::as_slice).collect(),
                    }],
                    feeds: input.iter().map(|feed| (0, feed.as_slice())).collect(),
                    out_of_time: &Arc::default(),
                    abandoned: &false.into(),
                    option: "",
                }],
                &parts,
                &plan,
            )?,
        };
        (self.summary, self.lost) = (carried.summary.clone(), carried.loses);
        let restore = |part: &Vec<u8>| Actor::restore(&plan, part).expect("a saved actor");
        self.actors = carried.parts.iter().map(restore).collect();
        self.plan = plan;
        Ok(carried.summary)
    }

    pub fn change(&mut self, plan: Arc<Plan>) -> String {
        let summary = self.switch(plan).unwrap_or_else(|why| panic!("{why}"));
        self.feed(&[]);
        summary
    }
}

/// The same change as `whole`, with room for a third of the facts.
fn in_passes(old: &Arc<Plan>, parts: &[&[u8]], new: &Arc<Plan>, whole: &Carried) -> Carried {
    let sizes = Vec::from_iter(parts.iter().map(|it| it.len() as u64));
    let room = Paged::GROWTH * sizes[2..].iter().sum::<u64>() / 3 + 1;
    let paged = Paged { fetch: &|id| Ok(parts[id.0 as usize].to_vec()), sizes: &sizes, room };
    let mut parts = vec![Vec::new(); new.actors().len()];
    let keep = |id: ActorId, part| {
        parts[id.0 as usize] = part;
        Ok(())
    };
    let carried = carry_over_paged((old, paged), new, |_| Ok(()), keep).unwrap();
    assert_eq!((&carried.summary, carried.loses), (&whole.summary, whole.loses));
    Carried { parts, ..carried }
}

/// One thing that a user does, with the lines that it must give in any order.
#[expect(clippy::large_enum_variant, reason = "a story has only a few")]
pub enum Act<'a> {
    Feed(&'a [&'a str], &'a [&'a str]),
    Change(Spec, &'a [&'a str]),
    /// The summary of the last change has this line.
    Said(&'a str),
    /// Whether the last change lost something.
    Lost(bool),
    /// The history begins here, and lasts until the next change.
    StartHistory,
}

/// Plays `acts` under every pair of plans, which alternate. Summaries must not depend on them.
pub fn play(first: &Spec, acts: &[Act]) {
    let mut agreed = None;
    for pair in DIVISIONS.iter().flat_map(|&a| DIVISIONS.map(|b| [a, b])) {
        let (mut host, mut summaries) = (Host::new(plan(first, pair[0])), Vec::new());
        for (index, act) in acts.iter().enumerate() {
            let seen = host.lines.len();
            let expected = match act {
                Act::Feed(facts, expected) => {
                    host.feed(facts);
                    expected
                }
                Act::Change(spec, expected) => {
                    summaries.push(host.change(plan(spec, pair[(summaries.len() + 1) % 2])));
                    expected
                }
                Act::StartHistory => {
                    host.start_history();
                    continue;
                }
                Act::Lost(expected) => {
                    assert_eq!(host.lost, *expected, "act {index}:\n{}", host.summary);
                    continue;
                }
                Act::Said(line) => {
                    let summary = summaries.last().expect("a change");
                    assert!(summary.lines().any(|said| said == *line), "act {index}:\n{summary}");
                    continue;
                }
            };
            let lines = host.lines[seen..].iter().flat_map(|(line, text)| match line.kind {
                LineKind::Error => "error".lines(),
                _ => text.lines(),
            });
            let (mut actual, mut expected) = (lines.collect::<Vec<_>>(), expected.to_vec());
            actual.sort_unstable();
            expected.sort_unstable();
            assert_eq!(actual, expected, "act {index} under {pair:?}");
        }
        assert_eq!(agreed.get_or_insert_with(|| summaries.clone()), &summaries, "under {pair:?}");
    }
}
