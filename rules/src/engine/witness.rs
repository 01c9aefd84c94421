//! Notes what the firings of one actor match and make, for a trace, an explanation or a query.
//!
//! The engine calls these hooks only while it has a witness.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::facts::FactId;
use super::tokens::TokenId;
use super::{Engine, NONE, Side, State};
use crate::actor::LineKind;
use crate::functions::Channel;
use crate::inspect::{Cause, Findings, Matches, Origin, Premise, Shape};
use crate::network::Terminal;
use crate::program::{Program, TemplateId, TemplateKind};
use crate::time::{Stamp, seconds_text};
use crate::value::{Value, fingerprint};

/// How many of the latest matches of an aggregate, or events of a detection, are shown.
const SHOWN: usize = 5;

/// Why there is a witness.
#[derive(Clone)]
pub(crate) enum Purpose {
    /// To tell of the firings of these rules, or of all if there are none.
    Trace(Arc<HashSet<String>>),
    Explain(Arc<Mutex<Findings>>),
    Collect(Arc<Mutex<Matches>>),
}

pub(super) struct Witness {
    purpose: Purpose,
    /// The serial of the last fact that came before it.
    unseen: u64,
    /// For each template, whether a rule may assert it.
    is_derived: Vec<bool>,
    /// By fact, with the serial of the fact that was meant.
    origins: Vec<(u64, Origin)>,
    /// The current firing, if that is of interest.
    firing: Option<Arc<Cause>>,
    /// The causes of the hidden facts that this step may show, by their digests.
    results: (Stamp, HashMap<u64, Arc<Cause>>),
    /// The members of queries, by group and number, with their times.
    members: BTreeMap<(u32, u64), (i64, Vec<Premise>)>,
    /// The events that event graphs have taken, and at how many those that left are swept out.
    events: HashMap<(u64, u64), Premise>,
    sweep_at: usize,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    pub fn witness(&mut self, program: &Program, purpose: Purpose) {
        let mut is_derived = vec![false; program.templates.len()];
        let writes = program.rules.iter().flat_map(|rule| &rule.effects.writes);
        writes.for_each(|write| is_derived[write.template as usize] = true);
        let (origins, firing, results, members, events, sweep_at) = Default::default();
        let unseen = self.facts.last_serial;
        self.work.witness = Some(Box::new(Witness {
            purpose,
            unseen,
            is_derived,
            origins,
            firing,
            results,
            members,
            events,
            sweep_at,
        }));
    }
}

impl Witness {
    fn earlier(&self, template: TemplateId) -> Origin {
        if self.is_derived[template as usize] { Origin::Unknown } else { Origin::Given }
    }

    fn follows_operators(&self) -> bool {
        !matches!(self.purpose, Purpose::Collect(_))
    }

    fn note(&mut self, state: &State, fact: FactId, cause: Arc<Cause>) {
        self.origins.resize(self.origins.len().max(fact as usize + 1), (0, Origin::Given));
        self.origins[fact as usize] = (state.facts[fact].serial, Origin::Made(cause));
    }

    fn premise(&mut self, state: &State, fact: FactId) -> Premise {
        let (template, serial) = (state.facts[fact].template, state.facts[fact].serial);
        let origin = match self.origins.get_mut(fact as usize) {
            Some((meant, origin)) if *meant == serial => {
                origin.shorten();
                origin.clone()
            }
            _ if serial <= self.unseen => self.earlier(template),
            _ => Origin::Given,
        };
        Premise { template, row: state.facts.row(fact).to_vec(), origin }
    }

    /// The facts of a match. A partial match from another actor gives those that it was made of.
    fn premises(&mut self, engine: &Engine, facts: impl Iterator<Item = FactId>) -> Vec<Premise> {
        let mut all = Vec::new();
        for fact in facts {
            let mut premise = self.premise(&engine.state, fact);
            match (engine.template_of(fact).kind, &premise.origin) {
                (TemplateKind::Partial, Origin::Made(cause)) => {
                    all.extend_from_slice(&cause.premises)
                }
                (TemplateKind::Partial, _) => {
                    all.extend(engine.constituents(fact).map(|(template, row)| Premise {
                        template,
                        row: row.to_vec(),
                        origin: self.earlier(template),
                    }))
                }
                (TemplateKind::Hidden, _) if engine.state.facts[fact].serial <= self.unseen => {
                    premise.origin = Origin::Unknown;
                    all.push(premise);
                }
                // What only carries values into a query, or wakes a fuzzy model, explains nothing.
                (TemplateKind::Hidden, Origin::Given) => {}
                _ => all.push(premise),
            }
        }
        all
    }

    fn expect_result(&mut self, digest: u64, cause: Arc<Cause>) {
        if std::mem::replace(&mut self.results.0, cause.stamp) != cause.stamp {
            self.results.1.clear();
        }
        self.results.1.insert(digest, cause);
    }
}

fn digest(template: TemplateId, row: &[Value]) -> u64 {
    fingerprint(template.into(), row)
}

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn is_witnessed(&self) -> bool {
        self.state.work.witness.is_some()
    }

    fn with_witness(&mut self, note: impl FnOnce(&mut Witness, &mut Self)) {
        if let Some(mut witness) = self.state.work.witness.take() {
            note(&mut witness, self);
            self.state.work.witness = Some(witness);
        }
    }

    /// The match in the registers of the actions is about to fire.
    #[cold]
    pub(super) fn witness_firing(&mut self, terminal: &Terminal) {
        self.with_witness(|witness, engine| {
            let rule = &engine.program.rules[terminal.rule];
            let is_wanted = match &witness.purpose {
                Purpose::Trace(rules) => rules.is_empty() || rules.contains(&rule.name),
                Purpose::Explain(_) => true,
                Purpose::Collect(_) => rule.inquiry.is_some(),
            };
            witness.firing = None;
            if !is_wanted {
                return;
            }
            let premises =
                witness.premises(engine, engine.facts_up_to(terminal.level, Side::Actions));
            if let Purpose::Trace(_) = witness.purpose {
                let at = seconds_text(engine.time())
                    .map(|time| format!(" at {time}"))
                    .unwrap_or_default();
                let mut text = format!("fire {}{at}\n", rule.name);
                engine.trace_premises(&premises, "  for", &mut text);
                engine.add_line(LineKind::Warned, &text);
            }
            witness.firing =
                Some(Cause::new(Shape::Firing(terminal.rule), engine.stamp(), premises));
        });
    }

    fn trace_premises(&self, premises: &[Premise], lead: &str, text: &mut String) {
        for premise in premises {
            _ = writeln!(text, "{lead} {}", premise.show(self.program));
            if let Origin::Made(cause) = &premise.origin {
                self.trace_premises(&cause.premises, "     ", text);
            }
        }
    }

    /// `fact` has been added, and is not matched yet.
    #[cold]
    pub(super) fn witness_entry(&mut self, fact: FactId) {
        self.with_witness(|witness, engine| {
            let (template, row) = (engine.state.facts[fact].template, engine.row(fact));
            let is_asserted = engine.state.work.firing.is_some();
            let firing = witness.firing.clone().filter(|_| is_asserted);
            match (&witness.purpose, firing) {
                (Purpose::Trace(_), Some(_)) => engine.trace_change("==>", fact),
                (Purpose::Collect(matches), Some(firing)) => {
                    lock(matches).add(engine.program, &firing, row)
                }
                (Purpose::Explain(findings), firing) => {
                    let key = (engine.stamp(), digest(template, row));
                    let cause = match firing {
                        Some(firing) if engine.network.entries[template as usize].forwarded => {
                            lock(findings).sent.entry(key).or_insert_with(|| firing.clone());
                            Some(firing)
                        }
                        None if !engine.state.work.duties.is_input => {
                            lock(findings).sent.get(&key).cloned()
                        }
                        firing => firing,
                    };
                    cause.into_iter().for_each(|cause| witness.note(&engine.state, fact, cause));
                }
                _ => {}
            }
        });
    }

    #[cold]
    pub(super) fn witness_departure(&mut self, fact: FactId) {
        let is_traced =
            |it: &Witness| matches!(it.purpose, Purpose::Trace(_)) && it.firing.is_some();
        if self.state.work.firing.is_some()
            && self.state.work.witness.as_deref().is_some_and(is_traced)
            && self.template_of(fact).is_named()
        {
            self.trace_change("<==", fact);
        }
    }

    fn trace_change(&mut self, arrow: &str, fact: FactId) {
        let text = self.template_of(fact).show(self.row(fact));
        _ = writeln!(self.printer(Channel::Error), "  {arrow} {text}");
    }

    /// The match of `token` has just been sent to another actor, as the last change.
    #[cold]
    pub(super) fn witness_forward(&mut self, template: TemplateId, token: TokenId) {
        self.with_witness(|witness, engine| {
            let Purpose::Explain(findings) = witness.purpose.clone() else { return };
            let changes = &engine.state.work.changes;
            let len = changes.heads.last().map_or(0, |head| head.len as usize);
            let key =
                (engine.stamp(), digest(template, &changes.values[changes.values.len() - len..]));
            let premises = witness.premises(engine, engine.facts_of(token));
            lock(&findings).sent.insert(key, Cause::new(Shape::Partial, key.0, premises));
        });
    }

    fn facts_of(&self, token: TokenId) -> impl Iterator<Item = FactId> + use<> {
        let facts = self.state.tokens.lineage(token).map(|link| link.fact);
        Vec::from_iter(facts.filter(|&fact| fact != NONE)).into_iter().rev()
    }

    /// An item of output: the emitted `fact`, or else what the current firing has printed.
    #[cold]
    pub(super) fn witness_item(&mut self, text: String, fact: Option<FactId>) {
        self.with_witness(|witness, engine| {
            let Purpose::Explain(findings) = witness.purpose.clone() else { return };
            let fact = fact.map(|fact| witness.premise(&engine.state, fact));
            let origin = match &fact {
                Some(fact) => fact.origin.clone(),
                None => witness.firing.clone().map_or(Origin::Unknown, Origin::Made),
            };
            lock(&findings).items.push((engine.stamp(), text, fact, origin));
        });
    }

    #[cold]
    pub(super) fn witness_member(&mut self, id: u32) {
        self.with_witness(|witness, engine| {
            let member = &engine.state.operators.members[id];
            if witness.follows_operators() {
                let premises = witness.premises(engine, engine.facts_of(member.token));
                witness.members.insert((member.group, member.number), (member.time, premises));
            }
        });
    }

    #[cold]
    pub(super) fn witness_dismissal(&mut self, group: u32, number: u64) {
        self.with_witness(|witness, _| _ = witness.members.remove(&(group, number)));
    }

    /// `group` has the result `row`, from its members before the time `end`, of which there are `count`.
    #[cold]
    pub(super) fn witness_result(
        &mut self,
        template: TemplateId,
        row: &[Value],
        group: u32,
        end: i64,
        count: usize,
    ) {
        self.with_witness(|witness, engine| {
            let members = witness.members.range((group, 0)..=(group, u64::MAX)).map(|(_, it)| it);
            let latest = Vec::from_iter(members.rev().filter(|(time, _)| *time < end).take(SHOWN));
            let premises = latest.iter().rev().flat_map(|(_, facts)| facts).cloned().collect();
            let shown = latest.len();
            let shape = Shape::Gathering { count, shown, is_complete: shown == count.min(SHOWN) };
            witness
                .expect_result(digest(template, row), Cause::new(shape, engine.stamp(), premises));
        });
    }

    /// An event graph takes `fact`, and knows it as `event`.
    #[cold]
    pub(super) fn witness_event(&mut self, event: (u64, u64), fact: FactId) {
        self.with_witness(|witness, engine| {
            if !witness.follows_operators() {
                return;
            }
            if witness.events.len() >= witness.sweep_at {
                let entries = engine.state.operators.graphs.queues.entries.iter();
                let held: HashSet<_> =
                    entries.flat_map(|(_, entry)| &entry.occurrence.events).collect();
                witness.events.retain(|event, _| held.contains(event));
                witness.sweep_at = 1024 + 2 * held.len();
            }
            let premise = witness.premise(&engine.state, fact);
            witness.events.insert(event, premise);
        });
    }

    /// These events make the detection `row`.
    #[cold]
    pub(super) fn witness_detection(
        &mut self,
        template: TemplateId,
        row: &[Value],
        events: &[(u64, u64)],
    ) {
        self.with_witness(|witness, engine| {
            let mut events = events.to_vec();
            events.sort_by_key(|&(_, number)| number);
            let latest = &events[events.len().saturating_sub(2 * SHOWN)..];
            let premises =
                Vec::from_iter(latest.iter().filter_map(|it| witness.events.get(it)).cloned());
            let (count, shown) = (events.len(), premises.len());
            let shape = Shape::Gathering { count, shown, is_complete: shown == latest.len() };
            witness
                .expect_result(digest(template, row), Cause::new(shape, engine.stamp(), premises));
        });
    }

    #[cold]
    pub(super) fn witness_hidden(&mut self, fact: FactId) {
        self.with_witness(|witness, engine| {
            let digest = digest(engine.state.facts[fact].template, engine.row(fact));
            if let Some(cause) = witness.results.1.get(&digest).cloned() {
                witness.note(&engine.state, fact, cause);
            }
        });
    }
}
