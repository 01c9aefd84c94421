//! What a step tells the output actor: printed text, emitted facts, errors, and why it stopped.

use rete_expr::{FactId, Printers, Side, Stop};
use rete_program::{RuleId, TemplateId, TemplateKind};
use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, excerpt};

use super::{Engine, Event, Work};
use crate::network::Check;
use crate::output::{ERRORS_SHOWN, Line, LineKind};

/// How much text is kept of a step that has passed its budget.
const OUTPUT_OF_RUNAWAY: usize = 1 << 20;

impl Engine<'_> {
    /// Emits a fact that has just entered.
    pub(super) fn emit(&mut self, fact: FactId) {
        let position = self.network.places_output.then(|| self.fact_position());
        self.emit_with(fact, position);
    }

    pub(super) fn emit_with(&mut self, fact: FactId, position: Option<Vec<u8>>) {
        self.notify(Event::Emitted(fact));
        let (id, row, mut alone) = (self.vm.facts[fact].template, self.vm.row(fact), String::new());
        let out = if position.is_some() { &mut alone } else { &mut self.work.emitted };
        self.program.write_emitted(id, row, out);
        position
            .into_iter()
            .for_each(|position| self.emit_at(fact, position, std::mem::take(&mut alone)));
    }

    #[inline(always)]
    pub(super) fn flush_printers(&mut self) {
        if self.vm.printers.bytes() + self.work.emitted.len() > 0 {
            self.add_printed();
        }
    }

    fn add_printed(&mut self) {
        if !self.vm.printers.output.is_empty() {
            self.notify(Event::Printed);
            self.vm.flush_console();
        }
        let (stamp, position, overrun) = (self.vm.stamp(), self.line_position(), self.vm.overrun);
        let (Printers { output, error, .. }, Work { emitted, lines, .. }) =
            (&mut self.vm.printers, &mut self.work);
        for (kind, text) in
            [(LineKind::Printed, output), (LineKind::Warned, error), (LineKind::Emitted, emitted)]
        {
            if overrun && text.len() > OUTPUT_OF_RUNAWAY {
                let start = &text[..text.floor_char_boundary(OUTPUT_OF_RUNAWAY)];
                *text = start[..start.rfind('\n').map_or(0, |end| end + 1)].to_owned();
            }
            if !text.is_empty() {
                lines.push(Line::new(stamp, kind), &position, text);
                text.clear();
            }
        }
        self.vm.spending.output_bytes = self.work.lines.bytes();
    }

    pub(crate) fn add_line(&mut self, kind: LineKind, text: &str) {
        self.work.lines.push(Line::new(self.vm.stamp(), kind), &self.line_position(), text);
    }

    /// Ends the output with the reason why the step was stopped.
    #[cold]
    pub(super) fn report_overrun(&mut self) {
        let (work, spending) = (&self.work, &self.vm.spending);
        let fired = work.last_fired.iter().take(spending.firings as usize);
        let mut rules = Vec::from_iter(
            fired.map(|&id| self.network.terminals[id as usize].rule).chain(work.culprit),
        );
        rules.sort_unstable();
        let culprits =
            if rules.is_empty() { "its input".to_owned() } else { self.name_rules(&rules) };
        let text = format!(
            "one step passed its budget of {}, in {culprits}; look for a rule that triggers itself, \
             a loop that never ends or a cross product, or raise the budget",
            spending.passed
        );
        let text =
            if spending.is_given_up { format!("{}, in {culprits}", spending.passed) } else { text };
        self.work.lines.cut(self.vm.stamp().step(), OUTPUT_OF_RUNAWAY as u64);
        self.add_line(LineKind::Overrun, &text);
    }

    /// Like [`Self::all_pass`], for one test.
    #[inline]
    pub(crate) fn passes(&mut self, check: &Check) -> bool {
        check.holds(&mut self.vm).unwrap_or_else(|stop| self.check_stopped(check, stop))
    }

    /// The result of a test that did not end normally.
    #[cold]
    pub(crate) fn check_stopped(&mut self, check: &Check, stop: Stop) -> bool {
        self.work.test_failed |= stop != Stop::Unknown;
        let rules = &self.network.nodes[check.node as usize].rules;
        match stop {
            Stop::Overrun => self.blame_check(check),
            Stop::Unknown => self.work.test_was_unknown = true,
            Stop::Fault if self.work.repeats_tests => self.vm.fault = None,
            Stop::Fault if self.groups.leads() || !check.replicated => {
                self.report_fault(rules, check.level, Side::Conditions, "the test counts as false");
            }
            Stop::Fault | Stop::Break | Stop::Return => {}
        }
        false
    }

    #[cold]
    fn blame_check(&mut self, check: &Check) {
        self.work.culprit.get_or_insert(self.network.nodes[check.node as usize].rules[0]);
    }

    /// Reports the fault of the current firing.
    #[cold]
    pub(crate) fn action_failed(&mut self, outcome: &str) {
        if let Some(firing) = self.work.firing {
            let terminal = &self.network.terminals[firing as usize];
            self.report_fault(&[terminal.rule], terminal.level, Side::Actions, outcome);
        }
    }

    pub(crate) fn report_fault(&mut self, rules: &[RuleId], level: u32, side: Side, outcome: &str) {
        let Some((span, message)) = self.vm.fault.take() else { return };
        let place = u64::from(span.file) << 32 | u64::from(span.start);
        let count = self.state.errors.entry(place).or_default();
        *count += 1;
        let (is_shown, mut text) = (*count <= ERRORS_SHOWN, String::new());
        let names = rules.iter().map(|&rule| &self.program.rules[rule].name);
        for name in names.collect::<std::collections::BTreeSet<_>>() {
            *self.work.lines.errors.entry(name.clone()).or_default() += 1;
        }
        if is_shown {
            let facts: Vec<_> =
                self.vm.facts_up_to(level, side).map(|fact| self.show(fact)).collect();
            let on =
                if facts.is_empty() { String::new() } else { format!(" for {}", facts.join(" ")) };
            let error = Diagnostic::new(span, format!("in {}: {message}", self.name_rules(rules)));
            text = error.help(format!("{outcome}{on}")).render(&self.program.sources, true);
        }
        let line = Line { place, ..Line::new(self.vm.stamp(), LineKind::Error) };
        self.work.lines.push(line, &self.line_position(), &text);
    }

    fn show(&self, fact: FactId) -> String {
        if self.vm.template_of(fact).kind != TemplateKind::Partial {
            return excerpt(self.vm.template_of(fact).show(self.vm.row(fact)));
        }
        let facts =
            self.constituents(fact).map(|(id, row)| excerpt(self.program.template(id).show(row)));
        facts.collect::<Vec<_>>().join(" ")
    }

    /// The facts that a partial match from another actor was made of.
    pub(crate) fn constituents(
        &self,
        partial: FactId,
    ) -> impl Iterator<Item = (TemplateId, &[Value])> {
        let template = self.vm.template_of(partial);
        let rule = template.part_of.map(|rule| &self.program.rules[rule]);
        let mut fields = template.fields(self.vm.row(partial));
        let patterns = rule.into_iter().flat_map(|rule| rule.matched());
        patterns.map_while(move |pattern| {
            Some((pattern.template, fields.split_off(..pattern.direct as usize)?))
        })
    }

    pub(crate) fn name_rules(&self, rules: &[RuleId]) -> String {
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
