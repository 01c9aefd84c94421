//! The code that changes facts, compiled for the engine.

use rete_expr::{Compiler, Context, FactId, Flow, Host, Library, Machine, Pure, Routine, Side};
use rete_program::{Program, TemplateId};
use rete_value::Value;
use rete_value::diagnostic::Span;

use super::Engine;
use crate::network::{self, Layout, Network, NodeInfo};
use crate::output::LineKind;

/// The host of actions.
pub enum Acting {}

impl Host for Acting {
    type Context<'a> = Engine<'a>;
}

/// The deffunctions and defaults of a program, which all its actors share.
pub struct Functions {
    pub(super) of_conditions: Library<Pure>,
    of_actions: Library<Acting>,
}

impl Functions {
    pub fn new(program: &Program) -> Self {
        Self { of_conditions: Library::new(program), of_actions: Library::new(program) }
    }

    /// Them as code that changes no facts calls them.
    pub fn pure(&self) -> &Library<Pure> {
        &self.of_conditions
    }
}

/// The network of some rules with their actions, which all its shards share.
#[derive(Default)]
pub struct Rete {
    pub(crate) network: Network,
    /// One for each terminal.
    pub(super) actions: Vec<Routine<Acting, ()>>,
}

impl Rete {
    /// Whether it keeps totals of windows, which outlive their events if the input is append-only.
    pub fn has_aggregations(&self) -> bool {
        !self.network.operators.aggregations.is_empty()
    }
    pub fn new(program: &Program, layout: &Layout) -> Self {
        let network = network::build(program, layout);
        let actions = network.terminals.iter().filter_map(|terminal| {
            let body = program.rules[terminal.rule].actions.as_ref()?;
            Some(
                Compiler::new(program, &terminal.layout, Side::Actions)
                    .routine(body, Compiler::statement),
            )
        });
        Self { actions: actions.collect(), network }
    }

    /// Its nodes, each after those that feed it.
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.network.nodes
    }

    /// Whether one of its patterns takes facts of `template`.
    pub fn reads(&self, template: TemplateId) -> bool {
        !self.network.entries[template as usize].alphas.is_empty()
    }
}

impl<'a> Context<'a> for Engine<'a> {
    type Host = Acting;

    #[inline(always)]
    fn vm(&mut self) -> &mut Machine<'a> {
        &mut self.vm
    }

    #[inline(always)]
    fn library(&self) -> &'a Library<Acting> {
        &self.functions.of_actions
    }

    #[inline]
    fn assert(&mut self, template: TemplateId, first: usize, span: Span) -> Flow<Value> {
        self.assert_fact(template, first, span)
    }

    #[inline]
    fn modify(&mut self, fact: FactId, first: usize, span: Span) -> Flow<Value> {
        self.modify_fact(fact, first, span)
    }

    #[inline]
    fn retract(&mut self, fact: FactId) {
        self.retract_fact(fact);
    }

    fn halt(&mut self) {
        if self.work.firing.is_some() && !std::mem::replace(&mut self.state.has_halted, true) {
            self.add_line(LineKind::Halt, "");
        }
    }

    fn settle_focus(&mut self) {
        self.focus_automatically();
    }

    fn infer(&mut self, fuzzy: u32, first: usize, span: Span) -> Flow<bool> {
        let mut result = Ok(false);
        self.each_operator(|operator, engine| {
            result = operator.call(engine, fuzzy, first, span).unwrap_or(result);
        });

        result
    }

    #[cold]
    fn report_and_go_on(&mut self, span: Span, message: &str) {
        self.vm.fail(span, message.to_owned());
        self.action_failed("this action did nothing");
    }
}
