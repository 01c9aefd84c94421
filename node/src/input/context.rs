//! What the records of one input are read against, and the warnings about it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use rete_dataflow::{Plan, Program, TemplateId};

use super::notation::Notation;
use super::options::Options;

/// How many different warnings one input can give.
const MAX_WARNINGS: usize = 200;

pub(super) struct Context {
    pub plan: Arc<Plan>,
    pub options: Options,
    pub name: String,
    pub template: Option<TemplateId>,
    /// The line on which the present record starts.
    pub line: u64,
    pub notation: Notation,
    truths: OnceCell<Vec<String>>,
    warned: RefCell<HashSet<String>>,
}

impl Context {
    pub fn new(
        plan: &Arc<Plan>,
        options: &Options,
        name: String,
        template: Option<TemplateId>,
    ) -> Self {
        Self {
            plan: Arc::clone(plan),
            options: options.clone(),
            name,
            template,
            line: 1,
            notation: Notation::new(options),
            truths: OnceCell::new(),
            warned: RefCell::default(),
        }
    }

    pub fn program(&self) -> &Program {
        self.plan.program()
    }

    /// The ways in which the rules spell true and false.
    pub fn truths(&self) -> &[String] {
        self.truths.get_or_init(|| self.plan.truths())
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
        warned.len() < MAX_WARNINGS && !warned.contains(key) && warned.insert(key.to_owned())
    }
}
