//! The output actor: releases what the matchers print, step by step, once all have passed the step.

use std::collections::BTreeMap;
use std::time::Duration;

use rete_engine::Cost;
use rete_value::time::{Stamp, seconds_text};
use serde::{Deserialize, Serialize};

use super::decision::Gathering;
use super::progress::Tracker;
use super::{
    ActorId, Cause, ERRORS_SHOWN, Ending, Frontier, LineKind, Lines, Message, Miss, Reject, Report,
    Summary, Tally, add_by_rule,
};
use crate::plan::Plan;

#[derive(Default, Serialize, Deserialize)]
struct Sender {
    frontier: Frontier,
    lines: Lines,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Output {
    /// By actor id; its own place is unused.
    senders: Vec<Sender>,
    pub released: Frontier,
    pub tally: Tally,
    summary: Summary,
    /// The matching that has been done since the gate last got credit.
    busy: Duration,
    /// How many errors of each place in the source have been shown.
    shown: BTreeMap<u64, u64>,
    ended: bool,
    #[serde(default)]
    decisions: Gathering,
    #[serde(default)]
    tracker: Tracker,
    #[serde(default)]
    costs: BTreeMap<String, Cost>,
}

impl Output {
    pub fn new(plan: &Plan) -> Self {
        let senders = plan.actors().iter().map(|_| Sender::default()).collect();
        let (released, tally, summary, busy, shown, decisions, tracker, costs) = Default::default();
        Self {
            senders,
            released,
            tally,
            summary,
            busy,
            shown,
            ended: false,
            decisions,
            tracker,
            costs,
        }
    }

    /// The output of `plan` that goes on counting from this one, with every sender at `frontier`.
    pub fn carried_to(&self, plan: &Plan, frontier: Frontier) -> Self {
        let (tally, summary) = (self.tally, self.summary.clone());
        let mut next = Self { released: frontier, tally, summary, ..Self::new(plan) };
        next.senders.iter_mut().for_each(|sender| sender.frontier = frontier);
        next
    }

    /// The same for a plan with other shards. At a checkpoint, no matcher has anything waiting here.
    pub fn renumbered(mut self, plan: &Plan) -> Self {
        self.senders.truncate(ActorId::FIRST_MATCHER as usize);
        let frontier = self.released;
        self.senders.resize_with(plan.actors().len(), || Sender { frontier, ..Sender::default() });
        self
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn has_released(&self, frontier: Frontier) -> bool {
        self.released == frontier
    }

    pub fn receive(
        &mut self,
        plan: &Plan,
        from: ActorId,
        mut lines: Lines,
        frontier: Frontier,
    ) -> bool {
        let Some(sender) = self.senders.get_mut(from.0 as usize) else { return false };
        if !self.ended {
            self.tracker.note(plan, from, &mut lines);
            sender.frontier = frontier;
            sender.lines.heads.append(&mut lines.heads);
            sender.lines.text += &lines.text;
            sender.lines.positions.append(&mut lines.positions);
            sender.lines.rejects.append(&mut lines.rejects);
            sender.lines.firings += lines.firings;
            sender.lines.lost += lines.lost;
            sender.lines.pending += lines.pending;
            sender.lines.receipts.append(&mut lines.receipts);
            sender.lines.late.append(&mut lines.late);
            sender.lines.misses.append(&mut lines.misses);
            add_by_rule(&mut sender.lines.errors, &lines.errors);
            lines.clock.into_iter().for_each(|clock| self.summary.clock = clock);
            lines.own_steps.into_iter().for_each(|steps| self.decisions.expect(steps));
            self.busy += lines.busy;
            for (name, more) in lines.costs {
                let cost = self.costs.entry(name).or_default();
                *cost = [*cost, more].into_iter().sum();
            }
        }
        true
    }

    pub fn run(&mut self, plan: &Plan, out: &mut Vec<(ActorId, Message)>) -> bool {
        self.tracker.tell(plan, |id| self.senders[id.0 as usize].frontier, out);
        let others = self.senders.iter().zip(0..).filter(|(_, id)| *id != ActorId::OUTPUT.0);
        let frontier = Frontier::lowest(others.map(|(sender, _)| sender.frontier));
        if self.ended || frontier == self.released {
            return false;
        }
        if frontier.slices > self.released.slices {
            let busy = std::mem::take(&mut self.busy);
            out.push((ActorId::GATE, Message::Credit(frontier.slices, busy)));
        }
        self.released = frontier;
        let mut report = Report { passed: frontier.feeds, ..Report::default() };
        let last_step = self.merge(frontier.stamp, &mut report);
        for Sender { lines, .. } in &mut self.senders {
            let count = lines.heads.partition_point(|line| line.stamp < frontier.stamp);
            lines
                .text
                .drain(..lines.heads[..count].iter().map(|line| line.len as usize).sum::<usize>());
            lines.positions.drain(
                ..lines.heads.drain(..count).map(|line| line.position as usize).sum::<usize>(),
            );
            let count = lines
                .rejects
                .partition_point(|reject| reject.stamp <= last_step.unwrap_or(frontier.stamp));
            report.lines.rejects.extend(lines.rejects.drain(..count));
            report.lines.firings += std::mem::take(&mut lines.firings);
            report.lines.lost += std::mem::take(&mut lines.lost);
            add_by_rule(&mut report.lines.errors, &std::mem::take(&mut lines.errors));
            let count = lines.receipts.partition_point(|receipt| receipt.feed < frontier.feeds);
            report.lines.receipts.extend(lines.receipts.drain(..count));
            if frontier.closed && last_step.is_none() {
                report.lines.pending += lines.pending;
            }
        }
        self.add_misses(frontier.stamp, last_step, &mut report.lines.rejects);
        add_by_rule(&mut self.summary.errors, &report.lines.errors);
        self.summary.late += report.lines.receipts.iter().map(|it| it.late).sum::<u64>();
        report.summary = self.summary.clone();
        self.decisions.take(report.lines.iter(), self.tally.items);
        let cut = last_step.map(|last| (last, report.ending == Some(Ending::Halted)));
        report.lines.decisions = self.decisions.complete(frontier.feeds, cut);
        self.tally.lines += report.lines.heads.len() as u64;
        self.tally.items += report.lines.items().count() as u64;
        self.tally.rejects += report.lines.rejects.len() as u64;
        self.tally.firings += report.lines.firings;
        self.tally.lost += report.lines.lost;
        report.tally = self.tally;
        report.ending = report.ending.or(frontier.closed.then_some(Ending::Done));
        self.ended = report.ending.is_some();
        if self.ended {
            report.lines.costs = std::mem::take(&mut self.costs);
        }
        out.push((ActorId::CLIENT, Message::Report(report)));
        false
    }

    /// Adds a reject for each rule that a late event before `frontier` was too late for, and for each
    /// retraction that found nothing.
    fn add_misses(&mut self, frontier: Stamp, last_step: Option<Stamp>, rejects: &mut Vec<Reject>) {
        let mut misses = Vec::new();
        for Sender { lines, .. } in &mut self.senders {
            let count = lines.misses.partition_point(|miss| miss.step < frontier);
            misses.extend(lines.misses.drain(..count));
        }
        misses.retain(|miss| last_step.is_none_or(|last| miss.step <= last));
        misses.sort_unstable();
        misses.dedup_by(|a, b| (a.step, &a.rule) == (b.step, &b.rule));
        let late = &mut self.senders[ActorId::GATE.0 as usize].lines.late;
        let late = Vec::from_iter(late.drain(..late.partition_point(|it| it.stamp < frontier)));
        let gates = rejects.len();
        for Miss { step, rule, cause } in misses {
            let Ok(event) = late.binary_search_by_key(&step, |it| it.stamp) else { continue };
            if cause == Cause::NotFound {
                rejects.push(Reject { reason: cause.text().into(), ..late[event].clone() });
                continue;
            }
            let reason = format!(
                "the event came too late for rule `{rule}`, with the clock at {}: {}",
                seconds_text(step.time).unwrap_or_default(),
                cause.text()
            );
            *self.summary.missed.entry(rule.clone()).or_default() += 1;
            rejects.push(Reject { late: true, reason, rule: Some(rule), ..late[event].clone() });
        }
        // A stable order, wherever reports are cut: the gate's come before the step of their stamp.
        if rejects.len() > gates {
            rejects.sort_by_key(|reject| reject.stamp);
        }
    }

    /// Adds the lines before `frontier` to `report`. If a step among them ends the run, gives it.
    fn merge(&mut self, frontier: Stamp, report: &mut Report) -> Option<Stamp> {
        let ready = self.senders.iter().flat_map(|sender| {
            sender.lines.placed().take_while(|(line, ..)| line.stamp < frontier)
        });
        let mut ready: Vec<_> = ready.collect();
        ready.sort_by_key(|&(line, _, position)| (line.stamp, position));
        let mut last_step = None;
        for (line, mut text, _) in ready {
            if last_step.is_some_and(|last| line.stamp.step() > last) {
                break;
            }
            match line.kind {
                LineKind::Halt | LineKind::Overrun => {
                    last_step = Some(line.stamp.step());
                    let ending = if line.kind == LineKind::Halt {
                        Ending::Halted
                    } else {
                        Ending::Overrun(text.to_owned())
                    };
                    report.ending = report
                        .ending
                        .take()
                        .filter(|first| *first != Ending::Halted)
                        .or(Some(ending));
                    continue;
                }
                LineKind::Error if !text.is_empty() => {
                    let shown = self.shown.entry(line.place).or_default();
                    *shown += 1;
                    text = if *shown > ERRORS_SHOWN { "" } else { text };
                }
                _ => {}
            }
            report.lines.push(*line, text);
        }
        last_step
    }
}
