//! What the records of one input are read against, and the warnings about it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use rete_dataflow::{Plan, Program, Record, TemplateId, Value, Zone};

use super::values::notation::Notation;
use super::{Envelope, Head, InputArg, Options, Parsed, Polled, layout};
use crate::Failure;

/// How many different warnings one input can give.
const MAX_WARNINGS: usize = 200;

#[derive(Clone)]
pub struct Context {
    pub plan: Arc<Plan>,
    pub options: Options,
    pub name: String,
    pub template: Option<TemplateId>,
    /// Its place among the inputs.
    pub source: u32,
    pub is_file: bool,
    /// The message that is being read, if it comes from a broker.
    pub envelope: Option<Envelope>,
    /// That of `--time-zone`, and the latest time that has been read in it.
    pub zone: Option<Zone>,
    pub latest_local: Cell<i64>,
    /// Whether it warns of nothing, as its records are read again.
    pub is_quiet: bool,
    /// Whether it only notes its warnings, as it reads ahead for another.
    pub is_fork: bool,
    /// The line on which the present record starts.
    pub line: u64,
    pub notation: Notation,
    truths: OnceCell<Vec<String>>,
    warned: RefCell<HashSet<String>>,
}

impl Context {
    /// `common` are the options for all inputs.
    pub fn new(
        input: &InputArg,
        source: u32,
        plan: &Arc<Plan>,
        common: &Options,
    ) -> Result<Self, Failure> {
        let (name, options) = (input.name(), input.options.clone().or(common));
        let wrong = |why| Failure::Input(format!("--input {name}: {why}"));
        let template =
            input.template.as_ref().map(|name| layout::find_template(plan.program(), name));
        Ok(Self {
            plan: Arc::clone(plan),
            template: template.transpose().map_err(wrong)?,
            zone: options.time_zone.as_deref().map(Zone::named).transpose().map_err(wrong)?,
            notation: Notation::new(&options),
            options,
            name,
            source,
            is_file: false,
            envelope: None,
            latest_local: Cell::new(i64::MIN),
            is_quiet: false,
            is_fork: false,
            line: 1,
            truths: OnceCell::new(),
            warned: RefCell::default(),
        })
    }

    /// The record that has been read into `row`.
    #[inline]
    pub fn ready(
        &self,
        Parsed { template, retract, time }: Parsed,
        row: &[Value],
        line: u64,
    ) -> Polled {
        let record = Record { template, len: row.len() as u32, retract, source: self.source, line };
        Polled::Ready(Head {
            record,
            time,
            is_event: self.program().template(template).timing.is_some(),
        })
    }

    pub fn program(&self) -> &Program {
        self.plan.program()
    }

    /// The ways in which the rules spell true and false.
    pub fn truths(&self) -> &[String] {
        self.truths.get_or_init(|| self.plan.truths())
    }

    /// A number that rises with each warning, and whenever it learns how the input is written.
    #[inline]
    pub fn revision(&self) -> u64 {
        self.warned.borrow().len() as u64 + self.notation.revision()
    }

    /// Warns, unless this input has had that warning.
    pub fn warn(&self, message: impl fmt::Display) {
        let message = message.to_string();
        if self.is_new(&message) {
            crate::failure::tell(format_args!("warning: {}: {message}", self.name));
        }
    }

    /// Warns of the present record, if it is the first of its `kind`.
    #[cold]
    pub fn warn_here(&self, kind: &str, message: impl fmt::Display) {
        if self.is_new(kind) {
            let Self { name, line, .. } = self;
            crate::failure::tell(format_args!("warning: {name}, line {line}: {message}"));
        }
    }

    fn is_new(&self, key: &str) -> bool {
        let mut warned = self.warned.borrow_mut();
        !self.is_quiet
            && warned.len() < MAX_WARNINGS
            && !warned.contains(key)
            && warned.insert(key.to_owned())
            && !self.is_fork
    }
}
