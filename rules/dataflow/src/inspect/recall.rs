//! The whole memory of a program, at one stamp.
//!
//! Live actors drop the events that no rule needs, and each is at a stamp of its own. So the program
//! runs again in one actor that keeps the events in question.

use std::collections::BTreeSet;
use std::sync::Arc;

use rete_engine::LineKind;
use rete_engine::provenance::Matches;
use rete_lang::{Question, Request};
use rete_program::TemplateId;

use super::memory::{Memory, collector};
use super::replay::{History, RECENT_BYTES, Replay, Unanswered};
use crate::plan::ActorId;
use crate::plan::{Plan, PlanMode, Spec, Target};

impl History<'_> {
    /// The memory now, from a base that is early enough for these `events`, and what it may lack.
    pub(super) fn recall(
        &self,
        question: Question,
        events: &[TemplateId],
        follows_time: bool,
        limit: usize,
    ) -> Result<(Memory, Vec<String>), Unanswered> {
        // Without input, a plan has a single matcher.
        let spec = Spec { has_input: false, mode: PlanMode::Auto, ..self.plan.spec().clone() };
        let program = self.plan.compile(&spec, Some(&mut Request::new(question, true)))?;
        let plan = Plan::of(program, &spec, Target { parallelism: 1 });
        let rule = if let Question::Rule(name) = question { Some(name) } else { None };
        let mut base = self.bases.len() - 1;
        let mut memory = self.replay(&plan, base, Matches::new(rule, limit))?;

        let now = memory.stamp.time;
        let lacking = |since: Option<i64>| -> BTreeSet<_> {
            let templates = events.iter().map(|&id| plan.program.template(id));
            let outlived = |expires: Option<i64>| {
                since.is_none_or(|since| expires.is_some_and(|it| since.saturating_add(it) <= now))
            };
            templates
                .filter(|it| it.timing.is_some_and(|it| !outlived(it.expires)))
                .map(|it| it.name.as_str())
                .collect()
        };
        let is_short = |base| follows_time && self.bytes_since(base) < RECENT_BYTES;
        let has_earlier = |base: usize| base > 0 && self.bases[base - 1].paged.is_none();
        while has_earlier(base) && (is_short(base) || !lacking(self.clock_at(base)?).is_empty()) {
            base -= 1;
        }
        if base + 1 < self.bases.len() {
            match self.replay(&plan, base, Matches::new(rule, limit)) {
                Err(Unanswered::TooSlow) => {}
                longer => memory = longer?,
            }
        }
        let since = memory.since.and_then(|time| self.time_text(time));
        let mut notes = Vec::new();
        if follows_time {
            let start = since.as_deref().unwrap_or("the start");
            notes.push(format!("with `on`, `for` or a window that closes, this counts every match of what has happened since {start}"));
        }
        if let (Some(since), names @ [_, ..]) =
            (since, Vec::from_iter(lacking(memory.since)).as_slice())
        {
            notes.push(format!(
                "events of {} from {since} or before are seen only if a rule still holds them, as the replay went back no further (see {})", names.join(", "), self.option
            ));
        }
        Ok((memory, notes))
    }

    fn replay(
        &self,
        plan: &Arc<Plan>,
        base: usize,
        matches: Matches,
    ) -> Result<Memory, Unanswered> {
        let mut replay = Replay::new(self, base)?;
        replay.switch_to(plan)?;
        let gate = ActorId::GATE.0 as usize;
        let since = self.clock_at(base)?.map(|_| replay.actors[gate].stamp().time);
        let (purpose, found) = collector(matches);
        replay.prepare(move |actor| actor.recording(purpose.clone()));
        let hidden = plan.program.rules.iter().filter(|rule| rule.question.is_some());
        let (hidden, mut error) = (Vec::from_iter(hidden.map(|it| format!("`{}`", it.name))), None);
        while let Some(reports) = replay.advance()? {
            let own = reports.iter().flat_map(|it| it.lines.iter()).find(|(line, text)| {
                line.kind == LineKind::Error && hidden.iter().any(|name| text.contains(name))
            });
            error = error.or_else(|| own.map(|(_, text)| text.trim_end().to_owned()));
        }
        replay.check_running()?;
        let state = replay.actors.iter().find_map(|actor| actor.state());
        let facts = state.into_iter().flat_map(|state| state.named_facts(&plan.program));
        Ok(Memory {
            stamp: replay.actors[gate].stamp(),
            waiting: replay.actors[gate].gauge().facts,
            globals: state.map(|state| state.globals().to_vec()).unwrap_or_default(),
            facts: facts.map(|(template, row)| (template, row.to_vec())).collect(),
            since,
            matches: found(),
            error,
        })
    }
}
