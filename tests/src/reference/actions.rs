//! The right side of a rule.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::agenda::Chosen;
use super::fact::Fact;
use super::functions::{Bindings, Failure, Outcome, Scope, Stop};
use super::memory::{Assertion, Memory};
use super::reader::Form;
use super::template::{Content, Templates};
use super::value::{Name, Value};

/// Performs the actions of a match until one fails, and gives what they printed.
pub fn fire(
    chosen: Chosen,
    templates: &Templates,
    memory: &mut Memory,
    globals: &mut BTreeMap<Name, Value>,
) -> String {
    let Chosen { rule, matched, support } = chosen;
    let may_repeat = rule.detects();
    let mut firing = Firing {
        templates,
        memory,
        globals,
        bindings: matched.bindings,
        assertion: Assertion { support, address: None, may_repeat },
        printed: String::new(),
    };
    firing.memory.agenda.begin_change(true);
    let outcome = firing.evaluate_all(&rule.actions);
    firing.memory.agenda.begin_change(false);
    match outcome {
        Ok(_) => {}
        Err(Stop::Return) => firing.memory.agenda.return_from(&rule.module),
        Err(_) => {
            firing.memory.failed = true;
            // A failure leaves no half line.
            firing.printed.truncate(firing.printed.rfind('\n').map_or(0, |end| end + 1));
        }
    }
    firing.memory.agenda.focus_automatically();
    firing.printed
}

struct Firing<'f, 'a> {
    templates: &'f Templates,
    memory: &'f mut Memory<'a>,
    globals: &'f mut BTreeMap<Name, Value>,
    bindings: Bindings,
    assertion: Assertion,
    printed: String,
}

impl Scope for Firing<'_, '_> {
    fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    fn output(&mut self) -> Option<&mut String> {
        Some(&mut self.printed)
    }

    /// Every action but a search gives `FALSE`: no test uses the value of one.
    fn effect(&mut self, form: &Form) -> Outcome {
        if let Form::Global(name) = form {
            return Ok(self.globals[name].clone());
        }
        if let Form::Variable { name, .. } = form {
            let (name, slot) = name.split_once(':').expect("it names a slot");
            let fact = self.fact_at(&Form::Variable { name: name.into(), multi: false })?;
            return Ok(fact.ok_or(Failure)?.content.named(slot).clone());
        }
        match form.call() {
            ("any-factp", query) => return Ok(Value::boolean(!self.find_all(query)?.is_empty())),
            ("find-all-facts", query) => return Ok(Value::spliced(&self.find_all(query)?)),
            (name @ ("do-for-fact" | "do-for-all-facts"), query) => {
                let mut last = 0;
                while let Some(address) = self.find_next(query, last)? {
                    self.evaluate_all(&query[2..])?;
                    last = if name == "do-for-fact" { u64::MAX } else { address };
                }
            }
            ("focus", modules) => {
                self.memory.agenda.focus_automatically();
                modules
                    .iter()
                    .rev()
                    .for_each(|it| self.memory.agenda.push_focus(&it.to_string().into()));
            }
            ("return", []) => return Err(Stop::Return),
            ("assert", facts) => facts.iter().try_for_each(|fact| self.assert(fact))?,
            ("retract", addresses) => {
                addresses.iter().try_for_each(|address| self.retract(address))?
            }
            ("modify", [address, changes @ ..]) => self.modify(address, changes)?,
            ("duplicate", [address, changes @ ..]) => self.duplicate(address, changes)?,
            ("bind", [variable, expression]) => self.bind(variable, expression)?,
            ("halt", []) => self.memory.agenda.has_halted = true,
            _ => panic!("{form} is an unknown action"),
        }
        Ok(Value::boolean(false))
    }
}

impl Firing<'_, '_> {
    /// Binds the one member of a query to the first fact after the address `last` that passes its test.
    fn find_next(&mut self, query: &[Form], mut last: u64) -> Outcome<Option<u64>> {
        let Form::List(members) = &query[0] else { panic!("{} is no list", query[0]) };
        let [Form::List(member)] = &members[..] else { panic!("{} is not one member", query[0]) };
        let [Form::Variable { name, .. }, template] = &member[..] else {
            panic!("{} is no member", members[0])
        };
        loop {
            let own = self
                .memory
                .facts
                .iter()
                .filter(|it| Some(&*it.content.template.name) == template.symbol());
            let Some(address) = own.map(|it| it.address).filter(|&it| it > last).min() else {
                return Ok(None);
            };
            self.bindings.push((name.clone(), Value::Address(address)));
            if self.evaluate(&query[1])?.is_true() {
                return Ok(Some(address));
            }
            last = address;
        }
    }

    fn find_all(&mut self, query: &[Form]) -> Outcome<Vec<Value>> {
        let mut found = Vec::new();
        while let Some(address) = self.find_next(query, found.last().copied().unwrap_or(0))? {
            found.push(address);
        }
        Ok(found.into_iter().map(Value::Address).collect())
    }

    fn assert(&mut self, fact: &Form) -> Outcome<()> {
        let (name, body) = fact.call();
        let content = self.filled(Content::defaults(self.templates.get(name)), body)?;
        self.memory.assert(content, self.assertion);
        Ok(())
    }

    fn retract(&mut self, address: &Form) -> Outcome<()> {
        if let Some(fact) = self.fact_at(address)? {
            self.memory.retract(&fact);
        }
        Ok(())
    }

    fn modify(&mut self, address: &Form, changes: &[Form]) -> Outcome<()> {
        if let Some((fact, content)) = self.changed_copy(address, changes)?
            && content != fact.content
        {
            self.memory.retract(&fact);
            self.memory
                .assert(content, Assertion { address: Some(fact.address), ..self.assertion });
        }
        Ok(())
    }

    fn duplicate(&mut self, address: &Form, changes: &[Form]) -> Outcome<()> {
        if let Some((_, content)) = self.changed_copy(address, changes)? {
            self.memory.assert(content, self.assertion);
        }
        Ok(())
    }

    fn changed_copy(
        &mut self,
        address: &Form,
        changes: &[Form],
    ) -> Outcome<Option<(Rc<Fact>, Content)>> {
        let Some(fact) = self.fact_at(address)? else {
            // CLIPS reports a retracted fact here, but goes on with the firing.
            self.memory.failed = true;
            return Ok(None);
        };
        let content = self.filled(fact.content.clone(), changes)?;
        Ok(Some((fact, content)))
    }

    fn fact_at(&mut self, address: &Form) -> Outcome<Option<Rc<Fact>>> {
        match self.evaluate(address)? {
            Value::Address(address) => Ok(self.memory.oldest(|fact| fact.address == address)),
            _ => Err(Failure),
        }
    }

    fn filled(&mut self, mut content: Content, body: &[Form]) -> Outcome<Content> {
        for (slot, forms) in content.template.by_slot(body) {
            content.set(slot, &self.evaluate_all(forms)?).ok_or(Failure)?;
        }
        Ok(content)
    }

    fn bind(&mut self, variable: &Form, expression: &Form) -> Outcome<()> {
        let value = self.evaluate(expression)?;
        match variable {
            Form::Global(name) => drop(self.globals.insert(name.clone(), value)),
            Form::Variable { name, .. } => self.bindings.push((name.clone(), value)),
            _ => panic!("{variable} cannot be bound"),
        }
        Ok(())
    }
}
