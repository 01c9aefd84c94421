//! Why an item of output came: the firing behind it, and behind each of its facts in turn.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use rete_engine::provenance::Purpose;
use rete_engine::provenance::{Cause, Findings, MAX_DEPTH, Origin, Premise, Shape};
use rete_lang::syntax::{self, Form};
use rete_program::Rule;
use rete_value::diagnostic::{Span, excerpt};
use rete_value::time::{NO_TIME, SECOND, from_nanos, to_nanos};
use serde::{Deserialize, Serialize};

use super::replay::{History, Replay, Unanswered, items};
use crate::plan::ActorId;

/// The most facts in an explanation, unless one firing alone has more. Depth is given up for it.
const MAX_FACTS: usize = 1000;

/// The answer to `why`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// The id of the item.
    pub id: u64,
    /// What the item says, as its `fact`, and where that came from.
    pub reason: Reason,
    /// What it leaves out, and why.
    pub notes: Vec<String>,
}

/// Where a fact came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Support {
    /// Input, or `deffacts`.
    Input,
    /// A firing.
    Rule,
    /// It is no fact but an `aggregate`, a `for` or an `on`, which has gathered some.
    Condition,
    /// The same firing as an earlier fact of this explanation.
    Above,
    /// It is older than the history.
    Forgotten,
    /// It lies deeper than an explanation goes.
    TooDeep,
}

/// A fact, with all that lies behind it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reason {
    /// As it is written in a program.
    pub fact: String,
    /// Where it came from.
    pub from: Support,
    /// The rule that fired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Its file and line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// The clock at that firing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// The time of an event, or else of the firing, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<f64>,
    /// The facts that it matched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub because: Vec<Reason>,
    /// Its `not`, `exists` and `forall`, which held too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
}

/// Turns causes into reasons, down to some depth.
struct Telling<'a> {
    history: &'a History<'a>,
    /// The files of rules that have been read, by number.
    forms: &'a mut HashMap<u32, Vec<Form>>,
    told: HashSet<*const Cause>,
    facts: usize,
    has_gaps: bool,
    is_cut: bool,
}

impl Telling<'_> {
    fn tell(&mut self, fact: String, origin: &Origin, depth: u32) -> Reason {
        let (rule, place, time, at, because, conditions) = Default::default();
        let mut reason =
            Reason { fact, from: Support::Input, rule, place, time, at, because, conditions };
        self.facts += 1;
        let cause = match origin {
            Origin::Given => return reason,
            Origin::Unknown => {
                self.has_gaps = true;
                return Reason { from: Support::Forgotten, ..reason };
            }
            Origin::Made(cause) if depth > 0 && self.facts <= 2 * MAX_FACTS => cause,
            Origin::Made(_) | Origin::Cut => {
                self.is_cut = true;
                return Reason { from: Support::TooDeep, ..reason };
            }
        };
        let program = self.history.plan.program();
        reason.from = Support::Condition;
        self.has_gaps |= matches!(cause.shape, Shape::Gathering { is_complete: false, .. });
        if let Shape::Firing(rule) = cause.shape {
            let rule = &program.rules[rule];
            (reason.rule, reason.place) = (Some(rule.name.clone()), Some(program.place(rule.span)));
            (reason.from, reason.time) = (Support::Rule, self.history.time_text(cause.stamp.time));
            reason.at =
                Some(cause.stamp.time).filter(|&it| it != NO_TIME).map(|it| from_nanos(it, SECOND));
            if !self.told.insert(Arc::as_ptr(cause)) {
                return Reason { from: Support::Above, ..reason };
            }
            reason.conditions = self.negations(rule);
        }
        let tell = |it: &Premise| {
            let (reason, template) =
                (self.tell(it.show(program), &it.origin, depth - 1), program.template(it.template));
            let timing = template.timing.filter(|_| template.is_named());
            let time = timing
                .and_then(|timing| to_nanos(it.row.get(timing.slot)?.as_number()?, timing.unit));
            Reason { at: time.map(|it| from_nanos(it, SECOND)).or(reason.at), ..reason }
        };
        Reason { because: cause.premises.iter().map(tell).collect(), ..reason }
    }

    /// The `not`, `exists` and `forall` of a rule, as they are written.
    fn negations(&mut self, rule: &Rule) -> Vec<String> {
        let (program, file) = (self.history.plan.program(), rule.span.file);
        let groups = rule.conditions.iter().filter(|condition| condition.is_group());
        let mut spans = Vec::from_iter(groups.filter_map(|group| {
            let mut first = None;
            group.walk(&mut |inner| first = first.or(inner.as_pattern()));
            let read = || syntax::read(&program.sources[file as usize].text, file).0;
            negation_around(self.forms.entry(file).or_insert_with(read), first?.span)
        }));
        spans.dedup();
        spans.into_iter().map(|span| excerpt(program.quote(span))).collect()
    }
}

/// The outermost negation in `forms` that holds `span`.
fn negation_around(forms: &[Form], span: Span) -> Option<Span> {
    let form = forms.iter().find(|form| form.span.holds(span))?;
    match form.call()? {
        ("not" | "exists" | "forall", _) => Some(form.span),
        (_, inner) => negation_around(inner, span),
    }
}

impl History<'_> {
    /// Explains the item of output with this id. It goes back as far as the facts behind that need.
    pub fn why(&self, id: u64) -> Result<Explanation, Unanswered> {
        let (mut base, mut stride) = (self.bases.len() - 1, 1);
        loop {
            let before = self.actor(base, ActorId::OUTPUT)?.items();
            match base {
                _ if before < id => break,
                _ if id == 0 => {
                    return Err(Unanswered::Wrong("the ids of output start at 1".into()));
                }
                0 => {
                    return Err(Unanswered::Forgotten(format!(
                        "output {id} is older than the history, which starts at output {}; it starts anew when the rules change or a peer restarts, and {} sets its size",
                        before + 1,
                        self.option
                    )));
                }
                _ => base -= 1,
            }
        }
        let (mut best, mut has_gaps) = self.explain(id, base)?;
        while has_gaps && base > 0 {
            (base, stride) = (base.saturating_sub(stride), 4 * stride);
            match self.explain(id, base) {
                Ok(better) => (best, has_gaps) = better,
                Err(Unanswered::TooSlow) => break,
                Err(other) => return Err(other),
            }
        }
        if has_gaps {
            let limit = if self.check_time().is_ok() {
                &format!("the history (see {})", self.option)
            } else {
                "there was time to go back"
            };
            best.notes.push(format!("some of it is older than {limit}"));
        }
        Ok(best)
    }

    /// Also tells whether an earlier base would explain more.
    fn explain(&self, id: u64, base: usize) -> Result<(Explanation, bool), Unanswered> {
        let (mut replay, shared) = (Replay::new(self, base)?, Arc::<Mutex<Findings>>::default());
        let purpose = Purpose::Explain(shared.clone());
        replay.prepare(move |actor| actor.recording(purpose.clone()));
        while let Some(reports) = replay.advance()? {
            let findings =
                std::mem::take(&mut *shared.lock().unwrap_or_else(PoisonError::into_inner));
            let Some((_, stamp, text)) = items(&reports).find(|item| item.0 == id) else {
                continue;
            };
            // Equal items of one round are told apart by their order.
            let twins =
                items(&reports).filter(|item| item.0 < id && (item.1, item.2) == (stamp, text));
            let mut found = findings.items.iter().filter(|item| item.0 == stamp && item.1 == text);
            let (fact, origin) = match found.nth(twins.count()) {
                Some((_, _, Some(fact), origin)) => (fact.show(self.plan.program()), origin),
                other => {
                    (text.trim_end().to_owned(), other.map_or(&Origin::Unknown, |item| &item.3))
                }
            };
            return Ok(self.tell(id, &fact, origin));
        }
        let last = replay.actors[ActorId::OUTPUT.0 as usize].items();
        Err(Unanswered::Wrong(format!(
            "there is no output {id} yet, as there have been {last}; `rete watch --json` shows their ids"
        )))
    }

    fn tell(&self, id: u64, fact: &str, origin: &Origin) -> (Explanation, bool) {
        let (mut depth, mut forms) = (MAX_DEPTH, HashMap::new());
        loop {
            let mut telling = Telling {
                history: self,
                forms: &mut forms,
                told: HashSet::new(),
                facts: 0,
                has_gaps: false,
                is_cut: false,
            };
            let reason = telling.tell(fact.to_owned(), origin, depth);
            if telling.facts <= MAX_FACTS || depth == 1 {
                let note =
                    format!("an explanation ends at {MAX_DEPTH} firings deep or {MAX_FACTS} facts");
                let notes = telling.is_cut.then_some(note).into_iter().collect();
                return (Explanation { id, reason, notes }, telling.has_gaps);
            }
            depth -= 1;
        }
    }
}
