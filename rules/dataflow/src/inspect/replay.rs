//! The past of a deployed program, and running it again on one thread.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rete_engine::LineKind;
use rete_program::TemplateId;
use rete_value::diagnostic::CompileError;
use rete_value::time::{NO_TIME, Stamp, show_time};

use super::staged::Staged;
use crate::actor::{Actor, Ending, Feed, Message, Paged, Report, Stage, WireError, settle};
use crate::change::carry_over;
use crate::plan::{ActorId, Plan, PlanMode, Spec, Target};

/// What follows time sees about this many bytes of the latest input, if there are so many.
pub(super) const RECENT_BYTES: usize = 16 << 20;

/// A state from which a program can be run again.
#[derive(Clone, Default)]
pub struct Base<'a> {
    /// How many feeds it covers.
    pub feeds: u64,
    /// What [`Actor::checkpoint`] gave, by actor. Without any, this is the program's start.
    pub parts: Vec<&'a [u8]>,
    /// The plan of those parts, if its shards may be others than those of the history's.
    pub plan: Option<&'a Arc<Plan>>,
    /// Gives the matchers, if `parts` has only the gate and the output.
    pub paged: Option<Paged<'a>>,
}

/// Some checkpoints of a deployed program, and all its input since the first of them.
pub struct History<'a> {
    /// Its plan, which has not changed in that time.
    pub plan: &'a Arc<Plan>,
    /// At least one, oldest first.
    pub bases: Vec<Base<'a>>,
    /// Each encoded feed, with the wall time at which it came.
    pub feeds: Vec<(i64, &'a [u8])>,
    /// Once this is set, replays end, and a question is answered from those that were complete.
    pub out_of_time: &'a Arc<AtomicBool>,
    /// Set some time after that, it ends the matching of a query too.
    pub abandoned: &'a AtomicBool,
    /// What sets the size of a history, as the user writes it.
    pub option: &'static str,
}

/// Why a question has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Unanswered {
    /// The question is at fault, or asks too much.
    #[error("{0}")]
    Wrong(String),
    /// It is about what came before the history. A longer one may do.
    #[error("{0}")]
    Forgotten(String),
    /// The replay did not get there in time.
    #[error(
        "the answer took too long; ask again when the program is less busy, or narrow the question"
    )]
    TooSlow,
}

impl From<CompileError> for Unanswered {
    fn from(error: CompileError) -> Self {
        Self::Wrong(error.to_string())
    }
}

impl From<WireError> for Unanswered {
    fn from(error: WireError) -> Self {
        Self::Forgotten(format!("the program's checkpoint or input cannot be read: {error}"))
    }
}

impl History<'_> {
    pub(super) fn plan_at(&self, base: usize) -> &Arc<Plan> {
        self.bases[base].plan.unwrap_or(self.plan)
    }

    /// One actor as it was at a base.
    pub(super) fn actor(&self, base: usize, id: ActorId) -> Result<Actor, WireError> {
        let (plan, part) = (self.plan_at(base), self.bases[base].parts.get(id.0 as usize));
        part.map_or_else(|| Ok(Actor::new(plan, id)), |part| Actor::restore(plan, part))
    }

    /// The feeds that follow a base.
    pub(super) fn since(&self, base: usize) -> &[(i64, &[u8])] {
        self.feeds
            .get((self.bases[base].feeds - self.bases[0].feeds) as usize..)
            .unwrap_or_default()
    }

    pub(super) fn bytes_since(&self, base: usize) -> usize {
        self.since(base).iter().map(|it| it.1.len()).sum()
    }

    /// The clock at a base, unless that is the program's start.
    pub(super) fn clock_at(&self, base: usize) -> Result<Option<i64>, Unanswered> {
        let time = self.actor(base, ActorId::GATE)?.stamp().time;
        Ok((!self.bases[base].parts.is_empty()).then_some(time))
    }

    /// A plan for a replay under the rules of `new`, with the Rust functions of `host`. The other options stay, so
    /// that the gate lets the same events pass at the same times.
    pub(super) fn plan_for(&self, host: &Plan, new: &Spec) -> Result<Arc<Plan>, CompileError> {
        let Spec { sources, models, modules, version, emit, budget, .. } = new.clone();
        let (mode, shards, old) = (PlanMode::Auto, Some(1), self.plan.spec.clone());
        let spec = Spec { sources, models, modules, version, emit, budget, mode, shards, ..old };
        Ok(Plan::of(host.compile(&spec, None)?, &spec, Target { parallelism: 1 }))
    }

    pub(super) fn time_text(&self, time: i64) -> Option<String> {
        (time != NO_TIME).then(|| show_time(time))
    }

    pub(super) fn check_time(&self) -> Result<(), Unanswered> {
        if self.out_of_time.load(Ordering::Relaxed) { Err(Unanswered::TooSlow) } else { Ok(()) }
    }
}

/// The items of `reports`, each with its id, its round and its text.
pub(super) fn items(reports: &[Report]) -> impl Iterator<Item = (u64, Stamp, &str)> {
    reports.iter().flat_map(|report| {
        let first = report.tally.items + 1 - report.lines.items().count() as u64;
        let stamps = report.lines.iter().flat_map(|(line, text)| {
            let count = match line.kind {
                LineKind::Printed => 1,
                LineKind::Emitted => text.lines().count(),
                _ => 0,
            };
            std::iter::repeat_n(line.stamp, count)
        });
        (first..)
            .zip(stamps)
            .zip(report.lines.items())
            .map(|((id, stamp), (_, text))| (id, stamp, text))
    })
}

/// A program on its way through its history.
pub(super) struct Replay<'a> {
    history: &'a History<'a>,
    /// Without the matchers if those are `paged`.
    pub actors: Vec<Actor>,
    paged: Option<Paged<'a>>,
    /// What is done to each of those before it runs.
    prepare: Box<dyn Fn(Actor) -> Actor>,
    feeds: std::slice::Iter<'a, (i64, &'a [u8])>,
    /// Whether the gate has had what waited in the checkpoint, and whether it has had the last feed.
    has_begun: bool,
    has_ended: bool,
    /// How often it has advanced.
    pub advanced: u64,
    pub ending: Option<Ending>,
    /// The plan that it has switched to, if that may have other templates.
    pub translates_to: Option<Arc<Plan>>,
    /// The templates of the records that it has translated.
    pub translated: BTreeSet<TemplateId>,
    /// How many of those did not fit, and why the first did not.
    pub unfit: (usize, Option<String>),
    /// The histories that follow its own, under the plans that came later.
    pub later: &'a [History<'a>],
}

impl<'a> Replay<'a> {
    pub fn new(history: &'a History<'a>, base: usize) -> Result<Self, Unanswered> {
        let (all, paged) = (history.plan_at(base).actors(), history.bases[base].paged);
        let resident = paged.map_or(all, |_| &all[..ActorId::FIRST_MATCHER as usize]);
        let actors = (resident.iter().map(|actor| history.actor(base, actor.id)))
            .map(|actor| Ok(actor?.abandoned_by(history.out_of_time)))
            .collect::<Result<_, WireError>>()?;
        Ok(Self {
            history,
            actors,
            paged,
            prepare: Box::new(|actor| actor),
            feeds: history.since(base).iter(),
            has_begun: false,
            has_ended: false,
            advanced: 0,
            ending: None,
            translates_to: None,
            translated: BTreeSet::new(),
            unfit: (0, None),
            later: &[],
        })
    }

    /// Applies `prepare` to each actor before it runs.
    pub fn prepare(&mut self, prepare: impl Fn(Actor) -> Actor + 'static) {
        self.actors = self.actors.drain(..).map(&prepare).collect();
        self.prepare = Box::new(prepare);
    }

    /// Runs one more feed, or all if it is paged, and gives the output. None at the end.
    pub fn advance(&mut self) -> Result<Option<Vec<Report>>, Unanswered> {
        self.advance_with(&mut drop)
    }

    /// The same, and each matcher that is paged goes to `visit` once it has run.
    pub fn advance_with(
        &mut self,
        visit: &mut dyn FnMut(Actor),
    ) -> Result<Option<Vec<Report>>, Unanswered> {
        if self.has_ended || self.ending.is_some() {
            return Ok(None);
        }
        let reports = match self.paged {
            None => {
                let message = self.next_message()?;
                settle(&mut self.actors, message)?.reports
            }
            Some(paged) => {
                let plan = Arc::clone(self.actors[0].plan());
                let mut staged = Staged::new(&plan);
                while !self.has_ended {
                    let message = self.next_message()?;
                    staged.admit(&mut self.actors, message)?;
                }
                for id in plan.matchers() {
                    self.history.check_time()?;
                    let matcher = paged.actor(&plan, id).map_err(Unanswered::Forgotten)?;
                    let mut matcher =
                        (self.prepare)(matcher.abandoned_by(self.history.out_of_time));
                    staged.run(&mut matcher, &mut self.actors)?;
                    visit(matcher);
                }
                staged.reports
            }
        };
        self.history.check_time()?;
        self.ending = reports.iter().find_map(|report| report.ending.clone());
        Ok(Some(reports))
    }

    /// What the gate gets next. At first that is nothing, as input may wait in it.
    fn next_message(&mut self) -> Result<Option<Message>, Unanswered> {
        while self.feeds.len() == 0
            && let Some(next) = self.later.split_off_first()
        {
            (self.history, self.feeds) = (next, next.since(0).iter());
        }
        self.advanced += 1;
        Ok(if !std::mem::replace(&mut self.has_begun, true) {
            None
        } else if let Some(&(arrived, bytes)) = self.feeds.next() {
            let Message::Feed(feed) = Message::decode(bytes, self.history.plan)? else {
                return Ok(None);
            };
            let feed = Feed { arrived, ..feed };
            Some(Message::Feed(match &self.translates_to {
                Some(plan) => {
                    self.translated.extend(feed.records.iter().map(|it| it.template));
                    let (feed, misfits) = feed.fitted_to(self.history.plan, plan);
                    self.unfit.0 += misfits.len();
                    self.unfit.1 =
                        self.unfit.1.take().or(misfits.into_iter().next().map(|it| it.why));
                    feed
                }
                None => feed,
            }))
        } else {
            // The first step, or that of a change of rules, may still wait for a feed.
            self.has_ended = true;
            Some(Message::Feed(Feed { stage: Stage::Stream, ..Feed::default() }))
        })
    }

    /// Fails if the program has stopped, as it then has no memory to look at.
    pub fn check_running(&self) -> Result<(), Unanswered> {
        match &self.ending {
            Some(Ending::Overrun(why) | Ending::Broken(why)) => Err(Unanswered::Wrong(why.clone())),
            Some(_) => {
                Err(Unanswered::Wrong("the program has stopped, as a rule called `halt`".into()))
            }
            None => Ok(()),
        }
    }

    /// Goes on under `plan`, from the first moment at which rules can be changed.
    pub fn switch_to(&mut self, plan: &Arc<Plan>) -> Result<(), Unanswered> {
        if self.paged.is_some() {
            return Err(Unanswered::Forgotten(
                "this needs a copy of the whole program on one peer, for which it is too large; raise --program-memory".into(),
            ));
        }
        if self.actors[0].gauge().position.number == 0
            && !self.has_begun
            && self.actors[0].want().is_some()
        {
            let start = |id| Actor::new(plan, id).abandoned_by(self.history.out_of_time);
            self.actors = plan.actors().iter().map(|actor| start(actor.id)).collect();
            return Ok(());
        }
        let is_loading = |it: &Self| {
            it.actors[0].gauge().position.number > 0 && it.actors[0].stamp() == Stamp::FIRST
        };
        while is_loading(self) && self.advance()?.is_some() {}
        // Input may wait in the checkpoint, and so may the step of a change of rules.
        let mut tries = 0..2;
        let parts = loop {
            let saved: Vec<_> = self.actors.iter().map(Actor::save).collect();
            let parts: Vec<_> = saved.iter().map(Vec::as_slice).collect();
            match carry_over(self.actors[0].plan(), &parts, plan) {
                Ok(carried) => break carried.parts,
                Err(why) if tries.next().is_none() || self.advance()?.is_none() => {
                    return Err(Unanswered::Wrong(why));
                }
                Err(_) => {}
            }
        };
        let actors = parts
            .iter()
            .map(|part| Ok(Actor::restore(plan, part)?.abandoned_by(self.history.out_of_time)));
        (self.actors, self.has_ended) = (actors.collect::<Result<_, WireError>>()?, false);
        Ok(())
    }
}
