//! Notes what the firings of one actor match and make, for a trace, an explanation or a query.

mod cause;
mod matches;
mod operators;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rete_expr::collections::NONE;
use rete_expr::{FactId, Side};
use rete_program::{Program, TemplateId, TemplateKind};
use rete_value::functions::Channel;
use rete_value::time::{Stamp, seconds_text};
use rete_value::{Value, fingerprint};

use crate::matcher::{Engine, Event, Observer, SEEKING, TokenId};
use crate::network::{Role, Terminal};
use crate::output::LineKind;
pub use cause::{Cause, Findings, MAX_DEPTH, Origin, Premise, Shape};
pub use matches::{Match, Matches};

/// Why provenance is recorded.
#[derive(Clone)]
pub enum Purpose {
    /// To tell of the firings of these rules, or of all if there are none.
    Trace(Arc<HashSet<String>>),
    Explain(Arc<Mutex<Findings>>),
    Collect(Arc<Mutex<Matches>>),
}

pub(crate) struct Provenance {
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
    members: BTreeMap<(u64, u64), (i64, Vec<Premise>)>,
    /// The events that event graphs have taken, and at how many those that left are swept out.
    events: HashMap<(u64, u64), Premise>,
    sweep_at: usize,
    /// For each fuzzy session, the last firing that gave it input.
    sessions: HashMap<u32, Arc<Cause>>,
    /// The facts that satisfy the `exists` of the match that is about to fire.
    existing: Vec<FactId>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Observer for Provenance {
    fn observe(&mut self, engine: &mut Engine, event: &Event) {
        match *event {
            Event::Charged(_) | Event::Paused { .. } => {}
            Event::Chosen(token) => self.on_match(engine, token),
            Event::Firing(terminal) => self.on_firing(engine, terminal),
            Event::Entered(fact) => self.on_entry(engine, fact),
            Event::Derived(fact) => self.on_hidden(engine, fact),
            Event::Leaving(fact) => self.on_departure(engine, fact),
            Event::Unsupported(fact) => self.on_lapse(engine, fact),
            Event::Forwarded(template, token) => self.on_forward(engine, template, token),
            Event::Emitted(fact) => self.on_item(engine, Some(fact)),
            Event::Printed => self.on_item(engine, None),
            Event::Joined { group, number, time, token } if self.follows_operators() => {
                let event = (token == NONE).then(|| engine.vm.matched(0));
                let premises = self.premises(engine, facts_of(engine, token).chain(event));
                self.members.insert((group, number), (time, premises));
            }
            Event::Joined { .. } => {}
            Event::Dismissed { group, number } => _ = self.members.remove(&(group, number)),
            Event::Lapsed { group, time } => self
                .members
                .extract_if((group, 0)..=(group, u64::MAX), |_, it| it.0 < time)
                .for_each(drop),
            Event::Aggregated { template, row, group, end, count } => {
                self.on_result(engine, template, row, group, end, count)
            }
            Event::Taken { event, fact, held } => self.on_event(engine, event, fact, held),
            Event::Detected { template, row, events } => {
                self.on_detection(engine, template, row, events)
            }
            Event::Evaluated { session, input, is_woken } => {
                self.on_session(session, input, is_woken)
            }
        }
    }
}

impl Provenance {
    /// `unseen` is the serial of the last fact that came before it.
    pub fn new(program: &Program, purpose: Purpose, unseen: u64) -> Self {
        let mut is_derived = vec![false; program.templates.len()];
        let writes = program.rules.iter().flat_map(|rule| &rule.effects.writes);
        writes.for_each(|write| is_derived[write.template as usize] = true);
        let (origins, firing, results, members, events, sweep_at, sessions, existing) =
            Default::default();
        Self {
            purpose,
            unseen,
            is_derived,
            origins,
            firing,
            results,
            members,
            events,
            sweep_at,
            sessions,
            existing,
        }
    }

    fn earlier(&self, template: TemplateId) -> Origin {
        if self.is_derived[template as usize] { Origin::Unknown } else { Origin::Given }
    }

    fn follows_operators(&self) -> bool {
        !matches!(self.purpose, Purpose::Collect(_))
    }

    fn note(&mut self, engine: &Engine, fact: FactId, cause: Arc<Cause>) {
        self.origins.resize(self.origins.len().max(fact as usize + 1), (0, Origin::Given));
        self.origins[fact as usize] = (engine.vm.facts[fact].serial, Origin::Made(cause));
    }

    fn premise(&mut self, engine: &Engine, fact: FactId) -> Premise {
        let (template, serial) = (engine.vm.facts[fact].template, engine.vm.facts[fact].serial);
        let origin = match self.origins.get_mut(fact as usize) {
            Some((meant, origin)) if *meant == serial => {
                origin.shorten();
                origin.clone()
            }
            _ if serial <= self.unseen => self.earlier(template),
            _ => Origin::Given,
        };
        Premise { template, row: engine.vm.facts.row(fact).to_vec(), origin }
    }

    /// The facts of a match. A partial match from another actor gives those that it was made of.
    fn premises(&mut self, engine: &Engine, facts: impl Iterator<Item = FactId>) -> Vec<Premise> {
        let mut all = Vec::new();
        for fact in facts {
            let mut premise = self.premise(engine, fact);
            match (engine.vm.template_of(fact).kind, &premise.origin) {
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
                (TemplateKind::Hidden, _) if engine.vm.facts[fact].serial <= self.unseen => {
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

impl Provenance {
    /// The match in the registers of the actions is about to fire.
    fn on_firing(&mut self, engine: &mut Engine, terminal: &Terminal) {
        let rule = &engine.program.rules[terminal.rule];
        let is_wanted = match &self.purpose {
            Purpose::Trace(rules) => rules.is_empty() || rules.contains(&rule.name),
            Purpose::Explain(_) => true,
            Purpose::Collect(matches) => {
                lock(matches).note_firing(&rule.name);
                rule.question.is_some()
            }
        };
        self.firing = None;
        if !is_wanted {
            return;
        }
        let existing = std::mem::take(&mut self.existing);
        let premises = self
            .premises(engine, engine.vm.facts_up_to(terminal.level, Side::Actions).chain(existing));
        if let Purpose::Trace(_) = self.purpose {
            let at = at(engine);
            let mut text = format!("fire {}{at}\n", rule.name);
            trace_premises(engine, &premises, "  for", &mut text);
            engine.add_line(LineKind::Warned, &text);
        }
        self.firing = Some(Cause::new(Shape::Firing(terminal.rule), engine.vm.stamp(), premises));
    }

    /// `fact` has been added, and is not matched yet.
    fn on_entry(&mut self, engine: &mut Engine, fact: FactId) {
        let (template, row) = (engine.vm.facts[fact].template, engine.vm.row(fact));
        let is_asserted = engine.work.firing.is_some();
        let firing = self.firing.clone().filter(|_| is_asserted);
        match (&self.purpose, firing) {
            (Purpose::Trace(_), Some(_)) => trace_change(engine, "==>", fact),
            (Purpose::Collect(matches), Some(firing)) => {
                lock(matches).add(engine.program, &firing, row)
            }
            (Purpose::Explain(findings), firing) => {
                let key = (engine.vm.stamp(), digest(template, row));
                let cause = match firing {
                    Some(firing) if engine.network.entries[template as usize].forwarded => {
                        lock(findings).sent.entry(key).or_insert_with(|| firing.clone());
                        Some(firing)
                    }
                    None if !engine.work.tasks.is_input => lock(findings).sent.get(&key).cloned(),
                    firing => firing,
                };
                cause.into_iter().for_each(|cause| self.note(engine, fact, cause));
            }
            _ => {}
        }
    }

    fn on_departure(&mut self, engine: &mut Engine, fact: FactId) {
        let is_traced = matches!(self.purpose, Purpose::Trace(_)) && self.firing.is_some();
        if engine.work.firing.is_some() && is_traced && engine.vm.template_of(fact).is_named() {
            trace_change(engine, "<==", fact);
        }
    }

    /// The match of `token` has just been sent to another actor, as the last change.
    fn on_forward(&mut self, engine: &mut Engine, template: TemplateId, token: TokenId) {
        let Purpose::Explain(findings) = self.purpose.clone() else { return };
        let changes = &engine.work.changes;
        let len = changes.heads.last().map_or(0, |head| head.len as usize);
        let key =
            (engine.vm.stamp(), digest(template, &changes.values[changes.values.len() - len..]));
        let premises = self.premises(engine, facts_of(engine, token));
        lock(&findings).sent.insert(key, Cause::new(Shape::Partial, key.0, premises));
    }

    /// The match of `token` may be about to fire, and is still whole.
    fn on_match(&mut self, engine: &mut Engine, token: TokenId) {
        if self.follows_operators() {
            self.existing = existing(engine, token);
        }
    }

    /// `fact` is about to leave, as it has lost its logical support.
    fn on_lapse(&mut self, engine: &mut Engine, fact: FactId) {
        let traces_all = matches!(&self.purpose, Purpose::Trace(rules) if rules.is_empty());
        if engine.work.firing.is_none() && traces_all {
            let text = engine.vm.template_of(fact).show(engine.vm.row(fact));
            engine.add_line(
                LineKind::Warned,
                &format!("lose support{}\n  <== {text}\n", at(engine,)),
            );
        }
    }

    /// An item of output: the emitted `fact`, or else what the current firing has printed.
    fn on_item(&mut self, engine: &mut Engine, fact: Option<FactId>) {
        let Purpose::Explain(findings) = self.purpose.clone() else { return };
        let mut text = String::new();
        match fact {
            Some(fact) => engine.program.write_emitted(
                engine.vm.facts[fact].template,
                engine.vm.row(fact),
                &mut text,
            ),
            None => text.clone_from(&engine.vm.printers.output),
        }
        let fact = fact.map(|fact| self.premise(engine, fact));
        let origin = match &fact {
            Some(fact) => fact.origin.clone(),
            None => self.firing.clone().map_or(Origin::Unknown, Origin::Made),
        };
        lock(&findings).items.push((engine.vm.stamp(), text, fact, origin));
    }
}

fn trace_premises(engine: &Engine, premises: &[Premise], lead: &str, text: &mut String) {
    for premise in premises {
        _ = writeln!(text, "{lead} {}", premise.show(engine.program));
        if let Origin::Made(cause) = &premise.origin {
            trace_premises(engine, &cause.premises, "     ", text);
        }
    }
}

fn trace_change(engine: &mut Engine, arrow: &str, fact: FactId) {
    let text = engine.vm.template_of(fact).show(engine.vm.row(fact));
    _ = writeln!(engine.vm.printer(Channel::Error), "  {arrow} {text}");
}

/// The facts of the match of `token`, and then those that satisfy its `exists`.
fn facts_of(engine: &Engine, token: TokenId) -> impl Iterator<Item = FactId> + use<> {
    let facts = engine.state.tokens.lineage(token).map(|link| link.fact);
    Vec::from_iter(facts.filter(|&fact| fact != NONE))
        .into_iter()
        .rev()
        .chain(existing(engine, token))
}

/// One fact for each `exists` on a single pattern in the match of `token`.
fn existing(engine: &Engine, token: TokenId) -> Vec<FactId> {
    let tokens = &engine.state.tokens;
    let found = tokens.lineage(token).filter(|it| {
        matches!(engine.network.memories[it.memory as usize].role, Role::Negation(_))
            && it.link < SEEKING
    });
    Vec::from_iter(found.map(|it| tokens[it.link].fact)).into_iter().rev().collect()
}

fn at(engine: &Engine) -> String {
    seconds_text(engine.vm.time()).map(|time| format!(" at {time}")).unwrap_or_default()
}
