//! Gives a cell of any format the type of its slot.

use rete_rules::syntax::{self, is_symbol, parse_number};
use rete_rules::time::from_nanos;
use rete_rules::{Number, Slot, Template, Types, Value, View, excerpt};

use super::plain::Shape;
use super::{Context, parse_moment};

/// How to read the cells of one slot.
#[derive(Clone)]
pub(super) struct CellReader {
    types: Types,
    many: bool,
    prefers_strings: bool,
    /// Nanoseconds in its unit, if it holds a time.
    time_unit: Option<i64>,
    /// The slot, if it limits its values by more than their type.
    limits: Option<Slot>,
    /// The last date-time that was read, which the next record often repeats.
    last_moment: (String, Value),
}

impl CellReader {
    pub fn new(template: &Template, index: usize) -> Self {
        let slot = &template.slots[index];
        let timing =
            template.timing.filter(|timing| timing.slot == index || timing.since == Some(index));
        Self {
            types: slot.types,
            many: slot.many,
            prefers_strings: slot.joins_strings,
            time_unit: timing.map(|timing| timing.unit),
            limits: slot.is_constrained().then(|| slot.clone()),
            ..Self::untyped()
        }
    }

    /// For the fields of an ordered fact.
    pub fn untyped() -> Self {
        Self {
            types: Types::ANY,
            many: true,
            prefers_strings: false,
            time_unit: None,
            limits: None,
            last_moment: Default::default(),
        }
    }

    /// What its cells usually are, if a cell like that needs no further look.
    pub fn shape(&self, context: &Context) -> Shape {
        match self.types {
            _ if self.many || self.limits.is_some() || !self.may_be_number(context) => Shape::Other,
            Types::STRING if self.time_unit.is_none() => Shape::String,
            Types::FLOAT => Shape::Float,
            types if types.has(Types::INTEGER) => Shape::Integer,
            _ => Shape::Other,
        }
    }

    /// Reads a cell of CSV, in which nothing but the slot tells a number from text.
    #[inline]
    pub fn read_text(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        match self.shape(context) {
            Shape::String if !text.is_empty() => Ok(Value::string(text)),
            shape => match shape.number(text.as_bytes()) {
                Some((number, len)) if len == text.len() => Ok(number),
                _ if let Shape::Float = shape
                    && let Ok(x) = fast_float2::parse::<f64, _>(text)
                    && x.is_finite() =>
                {
                    Ok(Value::float(x))
                }
                _ => self.read_any_text(text, context),
            },
        }
    }

    /// With a format such as `%Y%m%d`, digits in a time slot may be a date.
    #[inline]
    fn may_be_number(&self, context: &Context) -> bool {
        self.time_unit.is_none() || context.options.time_format.is_none()
    }

    fn read_any_text(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        if self.many {
            let (forms, errors) = syntax::read(text, 0);
            let fields =
                forms.iter().map(|form| form.literal().cloned()).collect::<Option<Vec<_>>>();
            let words = || {
                text.split_whitespace()
                    .map(|word| parse_number(word).map_or_else(|| Value::symbol(word), Value::from))
                    .collect()
            };
            return self.read_values(
                &fields.filter(|_| errors.is_empty() && !text.contains(';')).unwrap_or_else(words),
                context,
            );
        }
        let number = parse_number(text.trim())
            .filter(|_| self.types.has(Types::NUMBER) && self.may_be_number(context));
        let value = match number.and_then(|number| self.number(number)) {
            _ if text.is_empty() => Value::NIL,
            Some(number) => number,
            None => self.text(text, context)?,
        };
        self.checked(value)
    }

    /// Reads the fields of a JSON value. A string is text, but not yet a string or a symbol.
    pub fn read_json(&mut self, fields: &[Value], context: &Context) -> Result<Value, String> {
        self.read_fields(fields, |reader, field| match field.view() {
            View::String(text) => reader.text(text, context),
            _ => reader.field(field, context),
        })
    }

    /// Reads fields that are written as in CLIPS, and keep their type if the slot allows it.
    pub fn read_values(&mut self, fields: &[Value], context: &Context) -> Result<Value, String> {
        self.read_fields(fields, |reader, field| reader.field(field, context))
    }

    fn read_fields(
        &mut self,
        fields: &[Value],
        read: impl Fn(&mut Self, &Value) -> Result<Value, String>,
    ) -> Result<Value, String> {
        let value = match fields {
            _ if fields.len() > rete_rules::MAX_FIELDS => {
                return Err(format!(
                    "it has more than the limit of {} values",
                    rete_rules::MAX_FIELDS
                ));
            }
            _ if self.many => Value::multi(
                fields.iter().map(|field| read(self, field)).collect::<Result<Vec<_>, _>>()?,
            ),
            [only] => read(self, only)?,
            _ => {
                return Err(format!(
                    "the slot holds one value, not {}; make it a multislot",
                    fields.len()
                ));
            }
        };
        self.checked(value)
    }

    fn checked(&self, value: Value) -> Result<Value, String> {
        self.limits.as_ref().map_or(Ok(()), |slot| slot.check(&value)).map(|()| value)
    }

    fn field(&mut self, field: &Value, context: &Context) -> Result<Value, String> {
        let keeps = |types| self.types.has(types) && self.time_unit.is_none();
        match (field.view(), field.as_number()) {
            (View::Symbol("nil"), _) => Ok(Value::NIL),
            (View::Symbol(_), _) if keeps(Types::SYMBOL) => Ok(field.clone()),
            (View::String(_), _) if keeps(Types::STRING) => Ok(field.clone()),
            (View::Symbol(text) | View::String(text), _) => self.text(text, context),
            (View::Float(x), _) if x.abs() >= 1e15 && !self.types.has(Types::NUMBER) => {
                Err("a number this long loses digits in a text slot; put it in quotes".to_owned())
            }
            (_, number) => match number
                .filter(|_| self.may_be_number(context))
                .and_then(|number| self.number(number))
            {
                Some(number) => Ok(number),
                None => self.text(&field.to_string(), context),
            },
        }
    }

    /// `number` in a type of the slot, if that does not change its value.
    fn number(&self, number: Number) -> Option<Value> {
        match number {
            Number::Int(n) if self.types.has(Types::INTEGER) => Some(Value::int(n)),
            _ if self.types.has(Types::FLOAT) => {
                Some(number.to_float()).filter(|x| x.is_finite()).map(Value::float)
            }
            Number::Float(x)
                if self.types.has(Types::INTEGER) && x.fract() == 0.0 && x.abs() < 9e15 =>
            {
                Some(Value::int(x as i64))
            }
            _ => None,
        }
    }

    fn text(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        if self.types.has(Types::LEXEME) && self.time_unit.is_none() {
            let allowed =
                |value: &Value| self.limits.as_ref().is_some_and(|slot| slot.check(value).is_ok());
            let (string, symbol) = (Value::string(text), Value::symbol(text));
            let is_string = match (self.types.has(Types::STRING), self.types.has(Types::SYMBOL)) {
                (true, true) if allowed(&string) != allowed(&symbol) => allowed(&string),
                (true, true) => {
                    self.prefers_strings
                        || !is_symbol(text)
                        || context.program().writes_as_string(text)
                }
                (string, _) => string,
            };
            return Ok(if is_string { string } else { symbol });
        }
        let text = text.trim();
        if ["", "NA", "N/A", "NULL", "NaN", "nil"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text))
        {
            return Ok(Value::NIL);
        }
        match (parse_number(text), self.time_unit) {
            (_, Some(unit)) if !self.may_be_number(context) => self.moment(text, unit, context),
            (Some(number), _) => self.number(number).ok_or_else(|| {
                format!(
                    "`{text}` does not fit a slot of type {}; declare it as FLOAT or NUMBER",
                    self.types
                )
            }),
            (None, Some(unit)) => self.moment(text, unit, context),
            (None, None) => Err(format!(
                "`{}` is not of the slot's type, {}; correct it, leave it empty, or change the type",
                excerpt(text),
                self.types
            )),
        }
    }

    fn moment(&mut self, text: &str, unit: i64, context: &Context) -> Result<Value, String> {
        if self.last_moment.0 != text {
            let nanos = parse_moment(text, context.options.time_format.as_deref())?;
            let number = if nanos % unit == 0 {
                Number::Int(nanos / unit)
            } else {
                Number::Float(from_nanos(nanos, unit))
            };
            let fraction = || {
                format!(
                    "`{text}` has a fraction, which an INTEGER slot cannot hold; make the slot a FLOAT, or declare `(time SLOT ms)`"
                )
            };
            self.last_moment.1 = self.number(number).ok_or_else(fraction)?;
            text.clone_into(&mut self.last_moment.0);
        }
        Ok(self.last_moment.1.clone())
    }
}
