//! What a step tells the output actor: printed text, emitted facts, errors, and why it stopped.

use super::facts::FactId;
use super::{Engine, Side, Stop};
use crate::actor::{ERRORS_SHOWN, Line, LineKind};
use crate::diagnostic::{Diagnostic, Span, excerpt};
use crate::functions::Channel;
use crate::network::Check;
use crate::program::{RuleId, TemplateId, TemplateKind};
use crate::value::Value;

/// The text of the current firing, which leaves in one piece when it ends.
#[derive(Default)]
pub(super) struct Printers {
    output: String,
    error: String,
    nowhere: String,
    emitted: String,
    /// The lowest priority that has fired in this round. A firing counts as no more urgent than
    /// those before it, so that merging actors by rank keeps the order of each.
    pub rank: u32,
}

impl Printers {
    pub fn bytes(&self) -> usize {
        self.output.len() + self.error.len() + self.emitted.len()
    }
}

impl Engine<'_> {
    #[inline]
    pub fn printer(&mut self, channel: Channel) -> &mut String {
        let printers = &mut self.state.work.printers;
        match channel {
            Channel::Output => &mut printers.output,
            Channel::Error => &mut printers.error,
            Channel::Nowhere => &mut printers.nowhere,
        }
    }

    pub(super) fn emit(&mut self, fact: FactId) {
        let (template, id) = (self.template_of(fact), self.state.facts[fact].template);
        if self.is_witnessed() {
            let mut text = String::new();
            template.write_json(self.row(fact), &mut text);
            self.witness_item(text, Some(fact));
        }
        let (row, out) = (self.state.facts.row(fact), &mut self.state.work.printers.emitted);
        if self.program.emits_values {
            crate::pack::to_line(&(id, row.to_vec()), out);
        } else {
            template.write_json(row, out);
        }
    }

    #[inline]
    pub(super) fn flush_printers(&mut self) {
        if self.state.work.printers.bytes() == 0 {
            return;
        }
        if self.is_witnessed() && !self.state.work.printers.output.is_empty() {
            self.witness_item(self.state.work.printers.output.clone(), None);
        }
        let stamp = self.stamp();
        let super::Work { printers, lines, .. } = &mut self.state.work;
        let Printers { output, error, emitted, rank, .. } = printers;
        for (kind, text) in
            [(LineKind::Printed, output), (LineKind::Warned, error), (LineKind::Emitted, emitted)]
        {
            if !text.is_empty() {
                lines.push(Line::new(stamp, *rank, kind), text);
                text.clear();
            }
        }
    }

    pub(super) fn add_line(&mut self, kind: LineKind, text: &str) {
        let line = Line::new(self.stamp(), self.state.work.printers.rank, kind);
        self.state.work.lines.push(line, text);
    }

    #[cold]
    pub fn fail(&mut self, span: Span, message: String) -> Stop {
        self.state.work.fault = Some((span, message));
        Stop::Fault
    }

    #[cold]
    pub fn fail_in(&mut self, function: &str, span: Span, why: String) -> Stop {
        self.fail(span, format!("`{function}`: {why}"))
    }

    #[cold]
    pub fn unbound(&mut self, span: Span) -> Stop {
        self.fail(span, format!("`{}` has no value yet", self.program.quote(span)))
    }

    /// The result of a test that did not end normally.
    #[cold]
    pub(super) fn check_stopped(&mut self, check: &Check, stop: Stop, depth: usize) -> bool {
        self.truncate_stack(depth);
        self.state.work.test_failed |= stop != Stop::Unknown;
        let rules = &self.network.nodes[check.node as usize].rules;
        match stop {
            Stop::Return => return std::mem::take(&mut self.state.work.returned).is_true(),
            Stop::Overrun => self.blame_check(check),
            Stop::Unknown => self.state.work.test_was_unknown = true,
            Stop::Fault if self.state.work.repeats_tests => self.state.work.fault = None,
            Stop::Fault if self.shard == 0 || !check.replicated => {
                self.report_fault(rules, check.level, Side::Conditions, "the test counts as false");
            }
            Stop::Fault | Stop::Break => {}
        }
        false
    }

    #[cold]
    pub(super) fn blame_check(&mut self, check: &Check) {
        self.state.work.culprit.get_or_insert(self.network.nodes[check.node as usize].rules[0]);
    }

    /// Reports the fault of the current firing.
    #[cold]
    pub(super) fn action_failed(&mut self, outcome: &str) {
        if let Some(firing) = self.state.work.firing {
            let terminal = &self.network.terminals[firing as usize];
            self.report_fault(&[terminal.rule], terminal.level, Side::Actions, outcome);
        }
    }

    /// Reports an error that, as in CLIPS, does not end the firing.
    #[cold]
    pub fn report_and_go_on(&mut self, span: Span, message: &str) {
        self.fail(span, message.to_owned());
        self.action_failed("this action did nothing");
    }

    pub(super) fn report_fault(&mut self, rules: &[RuleId], level: u32, side: Side, outcome: &str) {
        let Some((span, message)) = self.state.work.fault.take() else { return };
        let place = u64::from(span.file) << 32 | u64::from(span.start);
        let count = self.state.errors.entry(place).or_default();
        *count += 1;
        let (is_shown, mut text) = (*count <= ERRORS_SHOWN, String::new());
        let names = rules.iter().map(|&rule| &self.program.rules[rule].name);
        for name in names.collect::<std::collections::BTreeSet<_>>() {
            *self.state.work.lines.errors.entry(name.clone()).or_default() += 1;
        }
        if is_shown {
            let facts: Vec<_> = self.facts_up_to(level, side).map(|fact| self.show(fact)).collect();
            let on =
                if facts.is_empty() { String::new() } else { format!(" for {}", facts.join(" ")) };
            let error = Diagnostic::new(span, format!("in {}: {message}", self.name_rules(rules)));
            text = error.help(format!("{outcome}{on}")).render(&self.program.sources, true);
        }
        let line = Line {
            place,
            ..Line::new(self.stamp(), self.state.work.printers.rank, LineKind::Error)
        };
        self.state.work.lines.push(line, &text);
    }

    fn show(&self, fact: FactId) -> String {
        if self.template_of(fact).kind != TemplateKind::Partial {
            return excerpt(self.template_of(fact).show(self.row(fact)));
        }
        let facts =
            self.constituents(fact).map(|(id, row)| excerpt(self.program.template(id).show(row)));
        facts.collect::<Vec<_>>().join(" ")
    }

    /// The facts that a partial match from another actor was made of.
    pub(super) fn constituents(
        &self,
        partial: FactId,
    ) -> impl Iterator<Item = (TemplateId, &[Value])> {
        let template = self.template_of(partial);
        let rule = template.part_of.map(|rule| &self.program.rules[rule]);
        let mut fields = template.fields(self.row(partial));
        let patterns = rule.into_iter().flat_map(|rule| rule.matched());
        patterns.map_while(move |pattern| {
            Some((pattern.template, fields.split_off(..pattern.direct as usize)?))
        })
    }

    pub(super) fn name_rules(&self, rules: &[RuleId]) -> String {
        const NAMED: usize = 8;
        let mut names: Vec<_> =
            rules.iter().map(|&rule| format!("`{}`", self.program.rules[rule].name)).collect();
        names.dedup();
        match names.len() {
            1 => format!("rule {}", names[0]),
            0..=NAMED => format!("rules {}", names.join(", ")),
            count => format!("rules {} and {} more", names[..NAMED].join(", "), count - NAMED),
        }
    }
}
