//! Gives a cell of any format the type of its slot.

use rete_dataflow::syntax::{self, parse_number};
use rete_dataflow::time::{SECOND, from_nanos, to_nanos};
use rete_dataflow::{Number, Slot, Template, Types, Value, View, excerpt};

use super::shape::Shape;
use super::spelling::{self, trim};
use super::time;
use crate::input::Context;

/// Up to this line, times are checked for the days of a spreadsheet. Among many more, a count of
/// seconds would look like one by chance.
pub const SERIAL_LINES: u64 = 50;

/// Whether `field` was written as an integer, and is a symbol only because that passes 64 bits.
pub fn is_long_integer(field: &Value) -> bool {
    matches!(field.view(), View::Symbol(text) if syntax::is_long_integer(text))
}

fn counted(number: Number, unit: i64) -> Result<i64, String> {
    to_nanos(number, unit).ok_or_else(|| {
        format!("{} is not within 292 years of 1970; correct --time-unit", Value::from(number))
    })
}

/// How to read the cells of one slot.
#[derive(Clone)]
pub struct CellReader {
    types: Types,
    many: bool,
    slot: Slot,
    /// Nanoseconds in its unit, if it holds a time.
    time_unit: Option<i64>,
    /// The slot, if it limits its values by more than their type.
    limits: Option<Slot>,
    /// The slot's name, and the texts that the rules write for it.
    name: String,
    keywords: Vec<String>,
    /// Whether numbers in it may be dates, as with a format such as `%Y%m%d`.
    has_format: bool,
    /// Nanoseconds in the unit that numbers of the input count, if that is not the slot's.
    given_unit: Option<i64>,
    /// The last date-time that was read, which the next record often repeats.
    last_moment: (String, Value),
}

impl CellReader {
    pub fn new(template: &Template, index: usize, context: &Context) -> Self {
        let slot = &template.slots[index];
        let timing =
            template.timing.filter(|timing| timing.slot == index || timing.since == Some(index));
        let holds_text = slot.types.has(Types::LEXEME) && timing.is_none();
        let format = context.options.time_format.as_deref();
        let given_unit = context
            .options
            .time_unit
            .map(|it| it.nanos())
            .filter(|&it| timing.is_some_and(|own| own.unit != it));
        Self {
            given_unit,
            name: slot.name.clone(),
            keywords: if holds_text {
                spelling::keywords(context.plan.spec(), &slot.name)
            } else {
                Vec::new()
            },
            has_format: given_unit.is_some()
                || timing.is_some() && format.is_some_and(|format| format != time::NUMBER),
            types: slot.types,
            many: slot.many,
            slot: slot.clone(),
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
            slot: Slot::new("", true),
            time_unit: None,
            limits: None,
            name: String::new(),
            keywords: Vec::new(),
            has_format: false,
            given_unit: None,
            last_moment: Default::default(),
        }
    }

    /// What its cells usually are, if a cell like that needs no further look.
    pub fn shape(&self) -> Shape {
        match self.types {
            _ if self.many || self.limits.is_some() || self.has_format => Shape::Other,
            Types::STRING if self.time_unit.is_none() => Shape::String,
            Types::FLOAT => Shape::Float,
            types if types.has(Types::INTEGER) => Shape::Integer,
            _ => Shape::Other,
        }
    }

    /// Whether its cells are amounts that a row of totals may add up.
    pub fn may_be_summed(&self) -> bool {
        self.types.has(Types::NUMBER) && self.time_unit.is_none() && !self.many
    }

    /// Whether a byte at either end of a string calls for a further look.
    pub fn doubtful_edges(&self) -> [bool; 256] {
        spelling::doubtful_edges(&self.keywords)
    }

    /// Reads a cell of CSV, in which nothing but the slot tells a number from text.
    #[inline]
    pub fn read_text(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        let (text, mark) = (trim(text), context.notation.plain_mark());
        match self.shape() {
            Shape::String if !text.is_empty() => {
                self.check_spelling(text, context);
                Ok(Value::string(text))
            }
            shape => match shape.number(text.as_bytes(), mark) {
                Some((number, len)) if len == text.len() => Ok(number),
                _ if let Shape::Float = shape
                    && mark == b'.'
                    && !self.may_be_serial(context)
                    && let Ok(x) = fast_float2::parse::<f64, _>(text)
                    && x.is_finite() =>
                {
                    Ok(Value::float(x))
                }
                _ => self.read_any_text(text, context),
            },
        }
    }

    /// Reads a cell that was in quotes, in which a string keeps the spaces around it.
    #[inline]
    pub fn read_quoted(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        if trim(text).len() == text.len() || self.types != Types::STRING || self.many {
            return self.read_text(text, context);
        }
        self.text(text, context).and_then(|value| self.checked(value))
    }

    /// Reads text that is known to be no number, as in JSON.
    #[inline]
    pub fn read_string(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        let value = self.text(text, context)?;
        self.checked(if self.many { Value::multi([value]) } else { value })
    }

    /// Reads nanoseconds since 1970. A slot that holds no event's time gets seconds, or ISO 8601 if it takes only text.
    pub fn read_moment(&mut self, nanos: i128, context: &Context) -> Result<Value, String> {
        let nanos = i64::try_from(nanos).map_err(|_| "the time is not within 292 years of 1970")?;
        let text =
            || jiff::Timestamp::from_nanosecond(nanos.into()).unwrap_or_default().to_string();
        if !self.types.has(Types::NUMBER) || self.many {
            return self.read_string(&text(), context);
        }
        self.checked(self.in_unit(nanos, self.time_unit.unwrap_or(SECOND), text)?)
    }

    pub fn is_many(&self) -> bool {
        self.many
    }

    pub fn holds_text(&self) -> bool {
        self.types.has(Types::LEXEME) && self.time_unit.is_none()
    }

    #[inline]
    fn check_spelling(&self, text: &str, context: &Context) {
        if let Some(keyword) = spelling::missed_keyword(text, &self.keywords)
            && self.limits.is_none()
        {
            context.warn_here(
                &format!("spelling of {}", self.name),
                format_args!(
                    "`{text}` in slot `{}` does not match the `{keyword}` of the rules, as letter case and stops count; change one of them",
                    self.name
                ),
            );
        }
    }

    #[inline]
    fn may_be_serial(&self, context: &Context) -> bool {
        self.time_unit.is_some()
            && context.line <= SERIAL_LINES
            && context.options.time_format.is_none()
    }

    fn check_serial(&self, number: Number, context: &Context) -> Result<(), String> {
        match number {
            Number::Float(x) if self.may_be_serial(context) && time::looks_serial(x) => {
                Err(format!(
                    "`{x}` looks like a date in the days of a spreadsheet; add --time-format {} if it is, or --time-format {} if not",
                    time::SERIAL,
                    time::NUMBER
                ))
            }
            _ => Ok(()),
        }
    }

    fn read_any_text(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        if self.many {
            let (forms, errors) = syntax::read_input(text);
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
        if !text.is_empty() && self.last_moment.0 == text {
            return self.checked(self.last_moment.1.clone());
        }
        if self.types.has(Types::NUMBER)
            && !self.has_format
            && !self.may_be_serial(context)
            && let Some(value) = context.notation.plain_number(text).and_then(|it| self.number(it))
        {
            return self.checked(value);
        }
        let number = if self.holds_text() && self.types.has(Types::NUMBER) {
            context.notation.number_or_text(text, self.types.has(Types::FLOAT))?
        } else {
            None
        };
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
            // Only `true` and `false` come as these symbols.
            View::Symbol(text) if spelling::is_truth(text) && reader.types.has(Types::SYMBOL) => {
                reader.text(text, context)
            }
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
            _ if fields.len() > rete_dataflow::MAX_FIELDS => {
                return Err(format!(
                    "it has more than the limit of {} values",
                    rete_dataflow::MAX_FIELDS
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
        let Some(slot) = &self.limits else { return Ok(value) };
        match slot.check(&value) {
            Ok(()) => Ok(value),
            Err(why) => spelling::allowed_case(&value, slot, &self.keywords).ok_or(why),
        }
    }

    /// Reads one field that is written as in CLIPS.
    pub fn field(&mut self, field: &Value, context: &Context) -> Result<Value, String> {
        let keeps = |types| self.types.has(types) && self.time_unit.is_none();
        match (field.view(), field.as_number()) {
            (View::Symbol("nil"), _) => Ok(Value::NIL),
            (View::Symbol(_), _) if keeps(Types::SYMBOL) && !is_long_integer(field) => {
                Ok(field.clone())
            }
            (View::String(_), _) if keeps(Types::STRING) => Ok(field.clone()),
            (View::Symbol(text) | View::String(text), _) => self.text(text, context),
            (View::Float(x), _) if x.abs() >= 1e15 && !self.types.has(Types::NUMBER) => {
                Err("a number this long loses digits in a text slot; put it in quotes".to_owned())
            }
            (_, Some(number)) if let Some((given, own)) = self.given_unit.zip(self.time_unit) => {
                self.in_unit(counted(number, given)?, own, || field.to_string())
            }
            (_, number) => {
                let number = number.filter(|_| !self.has_format);
                number.map_or(Ok(()), |number| self.check_serial(number, context))?;
                match (number, number.and_then(|number| self.number(number))) {
                    (_, Some(value)) => Ok(value),
                    (Some(_), None) if !self.holds_text() => Err(self.misfit(&field.to_string())),
                    _ => self.text(&field.to_string(), context),
                }
            }
        }
    }

    fn misfit(&self, text: &str) -> String {
        let (text, types) = (excerpt(text), self.types);
        if types.has(Types::FLOAT) {
            return format!("`{text}` is too large for a float; correct it");
        }
        format!("`{text}` does not fit a slot of type {types}; declare it as FLOAT or NUMBER")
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

    fn lexeme(&self, text: &str, context: &Context) -> Value {
        let is_string = context.plan.takes_as_string(&self.slot, text);
        let bare = trim(text);
        if is_string {
            if bare.len() < text.len() && !bare.is_empty() {
                let (name, text) = (&self.name, excerpt(text));
                context.warn_here(
                    &format!("spaces in {name}"),
                    format_args!("{text:?} keeps the spaces inside its quotes; remove them if they are not meant"),
                );
            }
            self.check_spelling(text, context);
            return Value::string(text);
        }
        // A spreadsheet changes the case of true and false, and JSON has but one.
        let truths = if spelling::is_truth(bare) { context.truths() } else { &[] };
        let word = spelling::missed_keyword(bare, truths).unwrap_or(bare);
        self.check_spelling(word, context);
        Value::symbol(word)
    }

    fn text(&mut self, text: &str, context: &Context) -> Result<Value, String> {
        if self.holds_text() {
            return Ok(self.lexeme(text, context));
        }
        let text = trim(text);
        if ["", "NA", "N/A", "NULL", "NaN", "nil"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text))
        {
            return Ok(Value::NIL);
        }
        if !self.has_format && syntax::is_long_integer(text) {
            return self.rounded(text);
        }
        // No number has a colon, or a hyphen after four digits, as most dates do.
        let is_date =
            matches!(text.as_bytes(), [.., b':', _, _] | [_, _, _, b'0'..=b'9', b'-', _, ..]);
        let number = if self.has_format || is_date {
            None
        } else {
            context.notation.number(text, self.types.has(Types::FLOAT))?
        };
        match (number, self.time_unit) {
            (Some(number), _) => {
                self.check_serial(number, context)?;
                self.number(number).ok_or_else(|| {
                    let is_grouped = matches!(text.as_bytes(), [.., b'.', _, _, _]);
                    let hint = ", or add --decimal comma if the point is between thousands";
                    self.misfit(text) + if is_grouped { hint } else { "" }
                })
            }
            (None, Some(unit)) => self.moment(text, unit, context),
            (None, None) => Err(format!(
                "`{}` is not of the slot's type, {}; correct it, leave it empty, or change the type",
                excerpt(text),
                self.types
            )),
        }
    }

    /// An integer beyond 64 bits, which only a slot that is declared as FLOAT may round.
    #[cold]
    fn rounded(&self, digits: &str) -> Result<Value, String> {
        if self.types.has(Types::INTEGER) {
            return Err(format!(
                "`{}` does not fit in an integer of 64 bits; declare the slot as STRING to keep its digits, or as FLOAT to round it",
                excerpt(digits)
            ));
        }
        let number = digits.parse().ok().and_then(|x| self.number(Number::Float(x)));
        number.ok_or_else(|| self.misfit(digits))
    }

    /// `nanos` counted in `unit`. `text` is how it was written.
    #[inline]
    fn in_unit(
        &self,
        nanos: i64,
        unit: i64,
        text: impl FnOnce() -> String,
    ) -> Result<Value, String> {
        let number = if nanos % unit == 0 {
            Number::Int(nanos / unit)
        } else {
            Number::Float(from_nanos(nanos, unit))
        };
        let is_exact = nanos % unit == 0 || self.types.has(Types::FLOAT);
        self.number(number).filter(|_| is_exact).ok_or_else(|| {
            let finer = [("ms", 1_000_000), ("us", 1_000)].iter().find(|it| nanos % it.1 == 0).map_or("ns", |it| it.0);
            format!(
                "`{}` has a fraction, which an INTEGER slot cannot hold; make the slot a FLOAT, or declare `(time SLOT {finer})`",
                text()
            )
        })
    }

    fn moment(&mut self, text: &str, unit: i64, context: &Context) -> Result<Value, String> {
        if self.last_moment.0 != text {
            let nanos = match self.given_unit.and_then(|given| Some((parse_number(text)?, given))) {
                Some((number, given)) => counted(number, given)?,
                None => context.notation.moment(text, context)?,
            };
            self.last_moment.1 = self.in_unit(nanos, unit, || text.into())?;
            text.clone_into(&mut self.last_moment.0);
        }
        Ok(self.last_moment.1.clone())
    }
}
