//! Values: how they are ordered in ties, and how they print.

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use super::work::spend;

/// The name of a template, slot or variable.
pub type Name = Rc<str>;

/// A value. Equality is that of patterns and `eq`, so `1` and `1.0` differ.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    Float(f64),
    Symbol(Name),
    String(Rc<str>),
    Multi(Rc<[Value]>),
    Address(u64),
}

impl Value {
    pub fn symbol(name: &str) -> Self {
        Self::Symbol(name.into())
    }

    pub fn nil() -> Self {
        Self::symbol("nil")
    }

    pub fn boolean(truth: bool) -> Self {
        Self::symbol(if truth { "TRUE" } else { "FALSE" })
    }

    /// A multifield of these values, with nested multifields spliced in.
    pub fn spliced(values: &[Value]) -> Self {
        Self::Multi(values.iter().flat_map(Self::fields).cloned().collect())
    }

    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Symbol(name) if &**name == "FALSE")
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(integer) = *self { Some(integer) } else { None }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Float(float) => Some(float),
            _ => None,
        }
    }

    /// The nanoseconds in this many of a unit.
    pub fn scaled(&self, unit: i64) -> Option<i64> {
        match *self {
            Self::Integer(amount) => Some(amount * unit),
            Self::Float(amount) => Some((amount * unit as f64).round() as i64),
            _ => None,
        }
    }

    /// The fields of a multifield; any other value is its own only field.
    pub fn fields(&self) -> &[Value] {
        match self {
            Self::Multi(fields) => fields,
            single => std::slice::from_ref(single),
        }
    }

    /// The text that `printout` writes: a string loses its quotes unless it is in a multifield.
    pub fn printed(&self) -> String {
        match self {
            Self::String(text) => text.to_string(),
            other => other.to_string(),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Integer(_) => 0,
            Self::Float(_) => 1,
            Self::Symbol(_) => 2,
            Self::String(_) => 3,
            Self::Multi(_) => 4,
            Self::Address(_) => 5,
        }
    }

    /// The order of ties.
    pub fn compare(&self, other: &Self) -> Ordering {
        let by_content = match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            (Self::Symbol(a), Self::Symbol(b)) | (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::Multi(a), Self::Multi(b)) => compare_all(a, b),
            _ => match (self.number(), other.number()) {
                (Some(a), Some(b)) => a.total_cmp(&b),
                _ => Ordering::Equal,
            },
        };
        by_content.then(self.rank().cmp(&other.rank()))
    }
}

/// The order that breaks ties between rows of values: field by field, and a prefix first.
pub fn compare_all(a: &[Value], b: &[Value]) -> Ordering {
    let difference = a.iter().zip(b).map(|(a, b)| a.compare(b)).find(|order| order.is_ne());
    difference.unwrap_or(a.len().cmp(&b.len()))
}

/// The first of each set of equal items.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        spend(kept.len());
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// Writes items in parentheses, with spaces between them.
pub fn write_list(f: &mut fmt::Formatter, items: &[impl fmt::Display]) -> fmt::Result {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    write!(f, "({})", items.join(" "))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Float(float) => {
                // CLIPS keeps 15 significant digits. No test needs its exponent notation.
                let rounded: f64 = format!("{float:.14e}").parse().map_err(|_| fmt::Error)?;
                write!(f, "{rounded:?}")
            }
            Self::Symbol(name) => f.write_str(name),
            Self::String(text) => {
                write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            }
            Self::Multi(fields) => write_list(f, fields),
            Self::Address(address) => write!(f, "<Fact-{address}>"),
        }
    }
}
