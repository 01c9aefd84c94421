//! Templates: the slots of a fact, what they may hold, and how an event lives in time.

use rete_value::diagnostic::{Span, excerpt};
use rete_value::time::{self, SECOND};
use rete_value::{Number, Value, View, write_json_text};

use super::Body;

/// The index of a template in its program.
pub type TemplateId = u32;

/// A set of the language's types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Types(u8);

#[allow(missing_docs)]
impl Types {
    pub const INTEGER: Self = Self(1);
    pub const FLOAT: Self = Self(2);
    pub const NUMBER: Self = Self(3);
    pub const SYMBOL: Self = Self(4);
    pub const STRING: Self = Self(8);
    pub const LEXEME: Self = Self(12);
    pub const FACT: Self = Self(16);
    pub const ANY: Self = Self(31);

    pub const NAMED: [(&str, Self); 7] = [
        ("INTEGER", Self::INTEGER),
        ("FLOAT", Self::FLOAT),
        ("SYMBOL", Self::SYMBOL),
        ("STRING", Self::STRING),
        ("FACT-ADDRESS", Self::FACT),
        ("NUMBER", Self::NUMBER),
        ("LEXEME", Self::LEXEME),
    ];

    /// Whether the two sets have a type in common.
    #[inline]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn of(value: &Value) -> Self {
        match value.view() {
            View::Int(_) => Self::INTEGER,
            View::Float(_) => Self::FLOAT,
            View::Symbol(_) => Self::SYMBOL,
            View::String(_) => Self::STRING,
            View::Fact(_) => Self::FACT,
            View::Multi(_) | View::Void => Self::default(),
        }
    }
}

impl std::fmt::Display for Types {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let single = Self::NAMED[..5].iter().filter(|(_, types)| self.has(*types));
        f.write_str(&single.map(|(name, _)| *name).collect::<Vec<_>>().join(" or "))
    }
}

/// What a slot holds when a fact does not mention it.
#[derive(Clone, Debug)]
pub enum SlotDefault {
    Value(Value),
    Dynamic(Body),
    Required,
}

/// One slot of a template.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its name.
    pub name: String,
    /// Whether it is a multislot.
    pub many: bool,
    /// The types of its fields.
    pub types: Types,
    /// Whether a rule joins it to a slot that holds only strings.
    pub joins_strings: bool,
    /// Whether a rule, a model or its template's `declare` looks at its value.
    pub is_read: bool,
    /// Whether its default is written in its template, and not derived from its type.
    pub has_explicit_default: bool,
    /// Whether it holds one field or a multifield, whichever it is given.
    pub verbatim: bool,
    pub default: SlotDefault,
    /// A field of one of the `restricted` types must be in `allowed`.
    pub restricted: Types,
    pub allowed: Vec<Value>,
    pub range: [Option<Number>; 2],
    pub cardinality: [Option<Number>; 2],
}

fn outside(n: Number, [low, high]: [Option<Number>; 2]) -> bool {
    low.is_some_and(|low| n < low) || high.is_some_and(|high| n > high)
}

fn show_bounds(bounds: [Option<Number>; 2]) -> String {
    match bounds.map(|bound| bound.map(Value::from)) {
        [Some(low), Some(high)] => format!("{low} to {high}"),
        [Some(low), None] => format!("{low} or more"),
        [None, high] => format!("at most {}", high.unwrap_or_default()),
    }
}

impl Slot {
    pub fn new(name: &str, many: bool) -> Self {
        Self {
            name: name.to_owned(),
            many,
            types: Types::ANY,
            joins_strings: false,
            is_read: false,
            has_explicit_default: false,
            verbatim: false,
            default: SlotDefault::Value(if many { Value::multi([]) } else { Value::NIL }),
            restricted: Types::default(),
            allowed: Vec::new(),
            range: [None; 2],
            cardinality: [None; 2],
        }
    }

    /// What a fact in CLIPS syntax that lacks this slot gets; `None` if it must be given. A dynamic
    /// default is void here, and the gate fills it in.
    pub fn input_default(&self) -> Option<Value> {
        match &self.default {
            SlotDefault::Value(value) => Some(value.clone()),
            SlotDefault::Dynamic(_) => Some(Value::VOID),
            SlotDefault::Required => None,
        }
    }

    /// The same for a record of JSON or CSV, in which only an explicit default stands in for a value.
    pub fn record_default(&self) -> Option<Value> {
        match self.default {
            SlotDefault::Value(_) if !self.has_explicit_default => {
                Some(if self.many { Value::multi([]) } else { Value::NIL })
            }
            _ => self.input_default(),
        }
    }

    /// Whether the slot limits its values by more than their type.
    pub fn is_constrained(&self) -> bool {
        self.restricted != Types::default()
            || self.range.iter().chain(&self.cardinality).any(Option::is_some)
    }

    /// Whether `value` is plainly in the shape that the slot holds.
    #[inline(always)]
    pub fn takes(&self, value: &Value) -> bool {
        !self.many && value.is_inline() && !value.is_void()
    }

    /// `value` in the shape that the slot holds: one field, or a multifield.
    #[inline]
    pub fn fit(&self, value: Value) -> Result<Value, String> {
        match value.fields() {
            _ if self.many => rete_value::functions::collect(&[value]),
            [_] if value.as_multi().is_none() => Ok(value),
            _ if self.verbatim => Ok(value),
            [only] => Ok(only.clone()),
            _ => {
                Err(format!("slot `{}` holds exactly one value, not {}", self.name, excerpt(value)))
            }
        }
    }

    /// `value` in the slot's shape, and in its types if that changes only how it is written.
    pub fn convert(&self, value: &Value) -> Result<Value, String> {
        match value.fields() {
            [only] if !self.many => Ok(convert(only, self.types)),
            all => self.fit(all.iter().map(|field| convert(field, self.types)).collect()),
        }
    }

    /// Says why the slot cannot hold `value`, if it cannot.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let fields = value.fields();
        if self.many && outside(Number::Int(fields.len() as i64), self.cardinality) {
            let bounds = show_bounds(self.cardinality);
            return Err(format!(
                "slot `{}` holds {bounds} values, not {}",
                self.name,
                fields.len()
            ));
        }
        fields.iter().try_for_each(|field| self.check_field(field))
    }

    /// Says why `field` cannot be one of the slot's fields. `nil` fits anywhere.
    pub fn check_field(&self, field: &Value) -> Result<(), String> {
        let types = Types::of(field);
        let expected = if *field == Value::NIL {
            return Ok(());
        } else if !self.types.has(types) {
            format!("{} values", self.types)
        } else if self.restricted.has(types) && !self.allowed.contains(field) {
            format!("one of {}", excerpt(Value::multi(self.allowed.clone())))
        } else if field.as_number().is_some_and(|n| outside(n, self.range)) {
            show_bounds(self.range)
        } else {
            return Ok(());
        };
        Err(format!("slot `{}` holds {expected}, not {}", self.name, excerpt(field)))
    }
}

/// `field` in one of `types`, if that changes only how it is written.
fn convert(field: &Value, types: Types) -> Value {
    match field.view() {
        _ if types.has(Types::of(field)) || *field == Value::NIL => field.clone(),
        View::Int(n) if types.has(Types::FLOAT) => Value::float(n as f64),
        View::Float(x) if types.has(Types::INTEGER) && x.fract() == 0.0 && x.abs() < 9e15 => {
            Value::int(x as i64)
        }
        View::String(text) if types.has(Types::SYMBOL) => Value::symbol(text),
        View::Symbol(text) if types.has(Types::STRING) => Value::string(text),
        _ => field.clone(),
    }
}

/// Where an event keeps its time.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The slot that says when it happened.
    pub slot: usize,
    /// The slot that says when its interval began.
    pub since: Option<usize>,
    /// Nanoseconds in one unit of those slots.
    pub unit: i64,
    /// Whether the gate stamps it as it enters.
    pub arrival: bool,
    /// How long it stays in memory, in nanoseconds.
    pub expires: Option<i64>,
}

/// The shapes of fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateKind {
    /// From a `deftemplate`: one value for each slot.
    Slots,
    /// An ordered fact: any number of fields.
    Ordered,
    /// A partial match between two actors: an identity, then the fields of the matched facts.
    Partial,
    /// What a query or an `on` gives its rule, which never leaves its actor.
    Hidden,
}

/// A kind of fact.
#[derive(Clone, Debug)]
pub struct Template {
    /// Its name.
    pub name: String,
    /// Its shape.
    pub kind: TemplateKind,
    /// Its slots; none for an ordered fact.
    pub slots: Vec<Slot>,
    /// Present if it is an event.
    pub timing: Option<Timing>,
    pub unique: bool,
    pub key: Vec<u32>,
    /// The rule, or branch of an `or`, whose partial matches these are.
    pub part_of: Option<super::RuleId>,
    /// Whether its facts are the matches of a question.
    pub is_question_row: bool,
    pub span: Span,
}

impl Template {
    pub fn new(name: &str, kind: TemplateKind, span: Span) -> Self {
        let (name, slots, key) = (name.to_owned(), Vec::new(), Vec::new());
        Self {
            name,
            kind,
            slots,
            timing: None,
            unique: false,
            key,
            part_of: None,
            is_question_row: false,
            span,
        }
    }

    /// Whether rules and input can name it.
    pub fn is_named(&self) -> bool {
        matches!(self.kind, TemplateKind::Slots | TemplateKind::Ordered)
    }

    /// Tells the digests of its events from those of equal events of another template.
    pub fn seed(&self) -> u64 {
        Value::symbol(&self.name).stable_hash()
    }

    /// A hash that stands for one of its facts.
    pub fn digest(&self, row: &[Value]) -> u64 {
        rete_value::fingerprint(self.seed(), row)
    }

    /// The index of the slot with this name.
    pub fn slot(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| slot.name == name)
    }

    /// Whether it has a key, and this column is no part of that.
    pub fn is_beside_key(&self, column: usize) -> bool {
        !self.key.is_empty() && !self.key.contains(&(column as u32))
    }

    /// The names of the slots.
    pub fn slot_names(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().map(|slot| slot.name.as_str())
    }

    /// When the event `row` happened, in nanoseconds; or the slot at fault, and why.
    #[inline(always)]
    pub fn time_of(&self, timing: &Timing, row: &[Value]) -> Result<i64, (usize, String)> {
        match row[timing.slot].as_number().and_then(|n| time::to_nanos(n, timing.unit)) {
            Some(time) if timing.since.is_none() => Ok(time),
            _ => self.end_of_interval(timing, row),
        }
    }

    fn end_of_interval(&self, timing: &Timing, row: &[Value]) -> Result<i64, (usize, String)> {
        let read = |slot: usize| {
            let nanos = row[slot].as_number().and_then(|n| time::to_nanos(n, timing.unit));
            nanos.ok_or_else(|| (slot, self.bad_time(timing, slot, &row[slot])))
        };
        let time = read(timing.slot)?;
        match timing.since {
            Some(since) if read(since)? > time => {
                let (from, to) = (&row[since], &row[timing.slot]);
                Err((since, format!("the interval starts at {from}, after its end at {to}")))
            }
            _ => Ok(time),
        }
    }

    /// `now` as the time slot can hold it, and never before `clock`.
    pub fn arrival_time(&self, now: i64, clock: i64) -> Value {
        let Some(timing) = self.timing else { return Value::NIL };
        let fractions = self.slots[timing.slot].types.has(Types::FLOAT);
        let step = if fractions { 1000 } else { timing.unit };
        let steps = now.div_euclid(step).max(clock.saturating_add(step - 1).div_euclid(step));
        if fractions {
            Value::float(time::from_nanos(steps * step, timing.unit))
        } else {
            Value::int(steps)
        }
    }

    #[cold]
    fn bad_time(&self, timing: &Timing, slot: usize, value: &Value) -> String {
        let name = &self.slots[slot].name;
        if value.as_number().is_none() {
            return format!("the event needs a time in slot `{name}`, not {}", excerpt(value));
        }
        let mut message =
            format!("the time {value} in slot `{name}` is not within 292 years of 1970");
        if timing.unit == SECOND {
            let name = &self.slots[timing.slot].name;
            message += &format!(
                "; if it counts milliseconds, declare `(time {name} ms)` or add --time-unit ms, and likewise for `us` and `ns`"
            );
        }
        message
    }

    /// The fact as it is written in a program, with floats that read back the same.
    pub fn show(&self, row: &[Value]) -> String {
        let write = |value: &Value, text: &mut String| {
            if !value.fields().is_empty() {
                text.push(' ');
                text.push_str(&value.to_exact());
            }
        };
        let mut text = format!("({}", self.name);
        if self.kind == TemplateKind::Slots {
            for (slot, value) in self.slots.iter().zip(row) {
                text.extend([" (", &slot.name]);
                write(value, &mut text);
                text.push(')');
            }
        } else {
            self.fields(row).iter().for_each(|value| write(value, &mut text));
        }
        text + ")"
    }

    /// The values of `row` that the rules can see.
    #[inline]
    pub fn fields<'a>(&self, row: &'a [Value]) -> &'a [Value] {
        &row[usize::from(self.kind == TemplateKind::Partial)..]
    }

    /// Appends the fact as one line of JSON.
    pub fn write_json(&self, row: &[Value], out: &mut String) {
        out.push_str("{\"@type\":");
        write_json_text(&self.name, out);
        if self.kind != TemplateKind::Slots {
            out.push_str(",\"values\":");
            Value::multi(row).write_json(out);
        }
        for (slot, value) in self.slots.iter().zip(row) {
            out.push(',');
            write_json_text(&slot.name, out);
            out.push(':');
            value.write_json(out);
        }
        out.push_str("}\n");
    }
}
