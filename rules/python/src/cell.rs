//! Gives a value from Python or from Arrow the type of its slot, as the readers of JSON and CSV do.

use std::borrow::Cow;
use std::sync::Arc;

use rete_dataflow::syntax::parse_number;
use rete_dataflow::time::{SECOND, from_nanos};
use rete_dataflow::{Number, Plan, Slot, Template, TemplateId, Types, Value, excerpt, nearest};

/// A value before it has met its slot.
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    /// An integer beyond 64 bits.
    Digits(String),
    /// Nanoseconds since 1970.
    Time(i128),
    /// Nanoseconds.
    Duration(i128),
    List(Vec<Self>),
}

/// A program as input meets it.
pub struct Typing {
    pub plan: Arc<Plan>,
    /// How its rules spell false and true.
    truths: [Value; 2],
    /// Stands for the fields of an ordered fact.
    pub fields: Slot,
}

impl Typing {
    pub fn new(plan: &Arc<Plan>) -> Arc<Self> {
        let written = plan.truths();
        let truths = ["FALSE", "TRUE"].map(|usual| {
            let spellings = || written.iter().filter(|it| it.eq_ignore_ascii_case(usual));
            Value::symbol(
                spellings()
                    .find(|it| *it == &usual.to_lowercase())
                    .or(spellings().next())
                    .map_or(usual, String::as_str),
            )
        });
        Arc::new(Self { plan: Arc::clone(plan), truths, fields: Slot::new("values", true) })
    }

    pub fn template(&self, id: TemplateId) -> &Template {
        self.plan.program().template(id)
    }

    pub fn find(&self, name: &str) -> Result<TemplateId, String> {
        let program = self.plan.program();
        program.template_id(name).ok_or_else(|| {
            let hint = nearest(name, program.template_names())
                .map(|near| format!("; did you mean `{near}`?"));
            format!("the rules have no template `{}`{}", excerpt(name), hint.unwrap_or_default())
        })
    }

    /// The value of the slot `index`.
    #[inline]
    pub fn value(&self, template: &Template, index: usize, cell: Cell) -> Result<Value, String> {
        let timing = template.timing.filter(|it| it.slot == index || it.since == Some(index));
        self.fit(&template.slots[index], timing.map(|it| it.unit), cell)
    }

    /// `unit` is given for a slot that holds a time.
    #[inline]
    pub fn fit(&self, slot: &Slot, unit: Option<i64>, cell: Cell) -> Result<Value, String> {
        let value = match cell {
            Cell::Null if slot.many => Value::multi([]),
            Cell::List(cells) if slot.many => {
                let fields = cells.into_iter().map(|it| self.field(slot, unit, it));
                Value::multi(fields.collect::<Result<Vec<_>, _>>()?)
            }
            cell if slot.many => Value::multi([self.field(slot, unit, cell)?]),
            cell => self.field(slot, unit, cell)?,
        };
        if !value.is_inline() {
            value.check_shape()?;
        }
        if slot.is_constrained() {
            slot.check(&value)?;
        }
        Ok(value)
    }

    #[inline]
    fn field(&self, slot: &Slot, unit: Option<i64>, cell: Cell) -> Result<Value, String> {
        let holds_text = slot.types.has(Types::LEXEME) && unit.is_none();
        let lexeme = |text: &str| {
            if self.plan.takes_as_string(slot, text) {
                Value::string(text)
            } else {
                Value::symbol(text)
            }
        };
        match cell {
            Cell::Null => Ok(Value::NIL),
            Cell::Number(Number::Float(x)) if x.is_nan() => Ok(Value::NIL),
            Cell::Number(n) if slot.types.has(Types::NUMBER) => number(slot, n),
            // A table turns integers into floats where one is missing.
            Cell::Number(Number::Float(x)) if x.fract() == 0.0 && x.abs() < 9e15 => {
                Ok(lexeme(&(x as i64).to_string()))
            }
            Cell::Number(n) => Ok(lexeme(&Value::from(n).to_exact())),
            Cell::Bool(truth) if slot.types.has(Types::SYMBOL) && holds_text => {
                Ok(self.truths[usize::from(truth)].clone())
            }
            Cell::Bool(truth) if holds_text => Ok(lexeme(&truth.to_string())),
            Cell::Bool(truth) => number(slot, Number::Int(truth.into())),
            Cell::Text(text) if holds_text => Ok(lexeme(&text)),
            Cell::Digits(text) if holds_text => Ok(lexeme(&text)),
            Cell::Digits(text) if slot.types.has(Types::INTEGER) => Err(format!(
                "{} does not fit in 64 bits; make the slot a STRING or a FLOAT",
                excerpt(text)
            )),
            Cell::Digits(text) => {
                number(slot, Number::Float(text.parse().unwrap_or(f64::INFINITY)))
            }
            Cell::Text(text) => match (text.trim(), unit) {
                ("", _) => Ok(Value::NIL),
                (text, _) if let Some(n) = parse_number(text) => number(slot, n),
                (text, Some(unit)) => amount(slot, moment(text)?, unit),
                (text, None) => {
                    Err(format!("{:?} is not of the slot's type, {}", excerpt(text), slot.types))
                }
            },
            Cell::Time(nanos) | Cell::Duration(nanos) if slot.types.has(Types::NUMBER) => {
                amount(slot, nanos, unit.unwrap_or(SECOND))
            }
            Cell::Time(_) | Cell::Duration(_) => Err(format!(
                "a time is a number, and the slot's type is {}; format it as text",
                slot.types
            )),
            Cell::List(_) => Err("a list fits only a multislot, and cannot hold another".into()),
        }
    }

    /// What a record gets that lacks the slot `index`, but has these `names`.
    pub fn missing<'n>(
        &self,
        template: &Template,
        index: usize,
        names: impl Iterator<Item = &'n str>,
        is_table: bool,
    ) -> Result<Value, String> {
        let (slot, timing) =
            (&template.slots[index], template.timing.filter(|it| it.slot == index));
        if timing.is_some_and(|it| it.arrival) {
            return Ok(Value::int(0));
        }
        let default = slot.record_default().filter(|default| timing.is_none() || default.is_void());
        let is_needed = slot.is_read && !slot.has_explicit_default;
        let near = nearest(&slot.name, names.filter(|name| template.slot(name).is_none()));
        match (default, near) {
            (Some(default), near) if !is_needed || !is_table && near.is_none() => Ok(default),
            (_, Some(near)) => {
                Err(format!("`{}` is missing; if `{near}` is meant, rename it", slot.name))
            }
            (None, None) => {
                Err(format!("`{}` is missing, and every `{}` needs it", slot.name, template.name))
            }
            (Some(_), None) => Err(format!(
                "`{}` is missing, and the rules read it; add the column, or give the slot a default such as `(default nil)`",
                slot.name
            )),
        }
    }
}

/// Which of `names` stands for `slot`: its own or else, if no other slot has that, one that differs only in
/// letter case or in spaces for `_` and `-`.
pub fn position_of<'n>(
    slot: &Slot,
    template: &Template,
    names: impl Iterator<Item = &'n str> + Clone,
) -> Option<usize> {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
    let is_alike = |name: &str| plain(name) == plain(&slot.name) && template.slot(name).is_none();
    names.clone().position(|name| name == slot.name).or_else(|| names.clone().position(is_alike))
}

#[inline]
fn number(slot: &Slot, number: Number) -> Result<Value, String> {
    match number {
        Number::Int(n) if slot.types.has(Types::INTEGER) => Ok(Value::int(n)),
        _ if !number.to_float().is_finite() => Err("a slot cannot hold an infinite number".into()),
        _ if slot.types.has(Types::FLOAT) => Ok(Value::float(number.to_float())),
        Number::Float(x)
            if x.fract() == 0.0 && x.abs() < 9e15 && slot.types.has(Types::INTEGER) =>
        {
            Ok(Value::int(x as i64))
        }
        _ => Err(format!(
            "{} does not fit a slot of type {}; declare it as FLOAT or NUMBER",
            Value::from(number),
            slot.types
        )),
    }
}

fn amount(slot: &Slot, nanos: i128, unit: i64) -> Result<Value, String> {
    let nanos = i64::try_from(nanos).map_err(|_| "the time is not within 292 years of 1970")?;
    number(
        slot,
        if nanos % unit == 0 {
            Number::Int(nanos / unit)
        } else {
            Number::Float(from_nanos(nanos, unit))
        },
    )
}

/// Reads ISO 8601, in UTC unless it has an offset.
fn moment(text: &str) -> Result<i128, String> {
    let in_utc = || {
        jiff::tz::Offset::UTC.to_timestamp(text.parse().ok().filter(|_| !text.contains('['))?).ok()
    };
    let instant = text.parse().ok().or_else(in_utc).map(jiff::Timestamp::as_nanosecond);
    instant.ok_or_else(|| {
        format!(
            "{:?} is neither a number nor a time such as 2024-03-01T12:00:00Z; give a datetime",
            excerpt(text)
        )
    })
}
