//! `deffunction`, and the forms of control that its body may use.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::functions::{Bindings, Outcome, Scope, Stop};
use super::reader::Form;
use super::value::{Name, Value};
use super::work::spend;

#[derive(Debug)]
struct Definition {
    parameters: Vec<Form>,
    body: Vec<Form>,
}

/// Those of one program. They change no facts and use no globals.
#[derive(Debug)]
pub struct Deffunctions(BTreeMap<Name, Definition>);

impl Deffunctions {
    pub fn among(constructs: &[Form]) -> Rc<Self> {
        let definitions = constructs.iter().filter_map(|construct| match construct.call() {
            ("deffunction", [name, Form::List(parameters), body @ ..]) => {
                let definition = Definition { parameters: parameters.clone(), body: body.to_vec() };
                Some((name.to_string().into(), definition))
            }
            _ => None,
        });
        Rc::new(Self(definitions.collect()))
    }

    /// Lets every call of one of them in `form` know where it is defined.
    pub fn link(self: &Rc<Self>, form: &mut Form) {
        let Form::List(items) = form else { return };
        if let Some(Form::Constant(Value::Symbol(name))) = items.first()
            && self.0.contains_key(name)
        {
            items[0] = Form::Function(name.clone(), self.clone());
        }
        items.iter_mut().for_each(|item| self.link(item));
    }

    /// A call in an action has an `output`, and one in a condition has none.
    pub fn call(&self, name: &str, arguments: &[Value], output: Option<&mut String>) -> Outcome {
        spend(50);
        let Definition { parameters, body } = &self.0[name];
        let bind = |(place, parameter): (usize, &Form)| match parameter {
            Form::Variable { name, multi: false } => (name.clone(), arguments[place].clone()),
            Form::Variable { name, .. } => (name.clone(), Value::spliced(&arguments[place..])),
            _ => panic!("{parameter} is not a parameter"),
        };
        let bindings = parameters.iter().enumerate().map(bind).collect();
        let mut call = Call { functions: self, bindings, output, returned: None };
        match call.evaluate_all(body) {
            Err(Stop::Return) => Ok(call.returned.expect("`return` has a value")),
            values => Ok(values?.pop().expect("a function has a body")),
        }
    }
}

struct Call<'c> {
    functions: &'c Deffunctions,
    bindings: Bindings,
    output: Option<&'c mut String>,
    returned: Option<Value>,
}

impl Scope for Call<'_> {
    fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    fn output(&mut self) -> Option<&mut String> {
        self.output.as_deref_mut()
    }

    fn effect(&mut self, form: &Form) -> Outcome {
        match form.call() {
            (name, arguments) if self.functions.0.contains_key(name) => {
                let arguments = self.evaluate_all(arguments)?;
                return self.functions.call(name, &arguments, self.output());
            }
            ("bind", [Form::Variable { name, .. }, expression]) => {
                let value = self.evaluate(expression)?;
                self.bindings.push((name.clone(), value.clone()));
                return Ok(value);
            }
            ("return", [expression]) => {
                self.returned = Some(self.evaluate(expression)?);
                return Err(Stop::Return);
            }
            ("break", []) => return Err(Stop::Break),
            ("while", [condition, body @ ..]) => {
                while self.evaluate(condition)?.is_true() && self.turn(body)? {}
            }
            ("loop-for-count", [Form::List(range), body @ ..]) => {
                let [Value::Integer(from), Value::Integer(to)] =
                    self.evaluate_all(&range[1..])?[..]
                else {
                    panic!("{form} does not count between integers");
                };
                self.each(&range[0], (from..=to).map(Value::Integer), body)?;
            }
            ("foreach", [variable, fields, body @ ..]) => {
                let fields = self.evaluate(fields)?;
                self.each(variable, fields.fields().iter().cloned(), body)?;
            }
            _ => panic!("{form} is unknown in a deffunction"),
        }
        Ok(Value::boolean(false))
    }
}

impl Call<'_> {
    fn each(
        &mut self,
        variable: &Form,
        values: impl Iterator<Item = Value>,
        body: &[Form],
    ) -> Outcome<()> {
        let Form::Variable { name, .. } = variable else { panic!("{variable} cannot be bound") };
        for value in values {
            self.bindings.push((name.clone(), value));
            if !self.turn(body)? {
                break;
            }
        }
        Ok(())
    }

    /// Takes one turn of a loop, and tells whether another may follow. A `do` is just a symbol.
    fn turn(&mut self, body: &[Form]) -> Outcome<bool> {
        spend(50);
        match self.evaluate_all(body) {
            Err(Stop::Break) => Ok(false),
            values => values.map(|_| true),
        }
    }
}
