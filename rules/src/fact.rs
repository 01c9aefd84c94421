//! A fact as a Rust program gives and gets it: by names, without a program to look them up in.

use std::fmt;
use std::str::FromStr;

use rete_lang::syntax::{self, Form};
use rete_program::{Template, TemplateKind};
use rete_value::Value;
use rete_value::diagnostic::excerpt;

use super::InputError;

/// A fact with named slots, or an ordered one. It is checked when a [`Run`](super::Run) takes it.
///
/// ```
/// use rete_rules::{Fact, Value};
///
/// let built = Fact::new("Reading").with("room", Value::symbol("hall")).with("heat", 21.5);
/// let written: Fact = "(Reading (room hall) (heat 21.5))".parse()?;
/// assert_eq!(built, written);
/// assert_eq!(built.get("heat"), Some(&Value::float(21.5)));
/// # Ok::<(), rete_rules::InputError>(())
/// ```
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Fact {
    // Names are symbols, since short ones need no allocation.
    template: Value,
    slots: Vec<(Value, Value)>,
    fields: Vec<Value>,
}

fn text(name: &Value) -> &str {
    name.as_text().unwrap_or_default()
}

impl Fact {
    /// A fact of a `deftemplate`. The slots that it is not given take their defaults.
    pub fn new(template: &str) -> Self {
        Self { template: Value::symbol(template), slots: Vec::new(), fields: Vec::new() }
    }

    /// An ordered fact, such as `(on a b)`.
    pub fn ordered(name: &str, fields: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self { fields: fields.into_iter().map(Into::into).collect(), ..Self::new(name) }
    }

    /// Gives a slot its value. A `&str` is a string, which differs from [`Value::symbol`].
    #[must_use]
    pub fn with(mut self, slot: &str, value: impl Into<Value>) -> Self {
        let (name, value) = (Value::symbol(slot), value.into());
        match self.slots.iter_mut().find(|(known, _)| *known == name) {
            Some((_, earlier)) => *earlier = value,
            None => self.slots.push((name, value)),
        }
        self
    }

    /// The name of its template.
    pub fn template(&self) -> &str {
        text(&self.template)
    }

    /// The value of a slot. That of a multislot is a multifield.
    pub fn get(&self, slot: &str) -> Option<&Value> {
        self.slots().find(|(name, _)| *name == slot).map(|(_, value)| value)
    }

    /// Its slots with their values. An emitted fact has all of them, in the order of its template.
    pub fn slots(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.slots.iter().map(|(name, value)| (text(name), value))
    }

    /// The fields of an ordered fact.
    pub fn fields(&self) -> &[Value] {
        &self.fields
    }

    pub(super) fn of_row(template: &Template, row: Vec<Value>) -> Self {
        if template.kind != TemplateKind::Slots {
            return Self::ordered(&template.name, row);
        }
        let slots = template.slot_names().map(Value::symbol).zip(row).collect();
        Self { slots, ..Self::new(&template.name) }
    }

    fn of_form(form: &Form) -> Option<Self> {
        let constants = |forms: &[Form]| -> Option<Vec<_>> {
            forms.iter().map(|form| form.literal().cloned()).collect()
        };
        let (name, args) = form.call()?;
        if let Some(fields) = constants(args) {
            return Some(Self::ordered(name, fields));
        }
        args.iter().try_fold(Self::new(name), |fact, arg| {
            let (slot, values) = arg.call().filter(|(slot, _)| fact.get(slot).is_none())?;
            Some(match constants(values)?.as_slice() {
                [only] => fact.with(slot, only.clone()),
                all => fact.with(slot, Value::multi(all)),
            })
        })
    }
}

/// Reads one fact as it is written in a program, with constants only.
impl FromStr for Fact {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let wrong = |why: &str| InputError::Invalid(format!("`{}`: {why}", excerpt(text)));
        if text.len() > rete_lang::MAX_SOURCE_BYTES {
            return Err(wrong(&format!("it is over {} MiB", rete_lang::MAX_SOURCE_BYTES >> 20)));
        }
        let (forms, errors) = syntax::read(text, 0);
        match (forms.as_slice(), errors.first()) {
            (_, Some(error)) => Err(wrong(&error.message)),
            ([form], _) if let Some(fact) = Self::of_form(form) => Ok(fact),
            _ => Err(wrong(
                "expected one fact of constants with each slot once, such as `(Template (slot 1))`",
            )),
        }
    }
}

/// As it is written in a program.
impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}", self.template())?;
        self.fields.iter().try_for_each(|field| write!(f, " {field}"))?;
        for (name, value) in self.slots() {
            write!(f, " ({name}")?;
            value.fields().iter().try_for_each(|field| write!(f, " {field}"))?;
            f.write_str(")")?;
        }
        f.write_str(")")
    }
}

impl fmt::Debug for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
