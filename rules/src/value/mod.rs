//! The values that facts hold and expressions compute.
//!
//! A value is 16 bytes. Short text is stored inline, so the symbols and identifiers of a stream
//! need no allocation and no shared table, and are gone when their fact is.

mod encode;
mod print;

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use crate::space::Polygon;
pub use print::float_to_text;
pub(crate) use print::{general_float, scientific_float, write_json_text};

/// The longest text, in bytes, that a rule may build.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// The most fields that a multifield or an ordered fact may have.
pub const MAX_FIELDS: usize = 1 << 22;

const INLINE: usize = 14;

/// One field of a fact, or the result of an expression.
///
/// Equality is CLIPS's `eq`: `1` and `1.0` differ. Use [`Value::view`] to look inside.
#[derive(Clone, Default)]
pub enum Value {
    /// No value: the result of `printout`, or a variable that is not bound yet.
    #[default]
    Void,
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// The address of a fact, which means something only inside one actor.
    Fact(u64),
    #[doc(hidden)]
    ShortSymbol(Short),
    #[doc(hidden)]
    ShortString(Short),
    #[doc(hidden)]
    Shared(Arc<Shared>),
}

/// Text of up to 14 bytes, padded with zeros, and then its length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Short([u8; INLINE + 1]);

/// A value too large to store inline.
pub struct Shared {
    hash: u64,
    body: Body,
    /// What its text says as a polygon, so that this is read once and freed with the value.
    polygon: OnceLock<Box<Result<Polygon, String>>>,
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.body == other.body
    }
}

#[derive(PartialEq)]
enum Body {
    Symbol(Box<str>),
    String(Box<str>),
    Multi(Box<[Value]>),
}

/// A value as the language sees it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum View<'a> {
    Void,
    Int(i64),
    Float(f64),
    Symbol(&'a str),
    String(&'a str),
    Multi(&'a [Value]),
    Fact(u64),
}

impl Short {
    /// The caller checks that `text` fits.
    #[inline]
    const fn new(text: &str) -> Self {
        let mut bytes = [0; INLINE + 1];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        bytes[INLINE] = text.len() as u8;
        Self(bytes)
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.0[..self.0[INLINE] as usize]
    }

    fn text(&self) -> &str {
        std::str::from_utf8(self.bytes()).expect("inline text is copied from a str")
    }

    #[inline]
    fn hash(&self, seed: u64) -> u64 {
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| self.0[at + i]));
        mix(mix(seed, word(0)), word(7))
    }
}

/// Folds `word` into `hash`. It chooses shards, so it is the same on every machine.
#[inline]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Folds `values` into `seed`.
#[inline]
pub(crate) fn hash_all<'a>(seed: u64, values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().fold(seed, |hash, value| mix(hash, value.stable_hash()))
}

/// Like [`hash_all`], but fit to stand for the values: those of different types do not collide either.
#[inline]
pub(crate) fn fingerprint<'a>(seed: u64, values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().fold(seed, |hash, value| {
        let (kind, content) = match value {
            Value::Int(_) => (0, value.stable_hash()),
            Value::Float(_) => (1, value.stable_hash()),
            Value::ShortSymbol(_) => (2, value.stable_hash()),
            Value::ShortString(_) => (3, value.stable_hash()),
            _ => match value.view() {
                View::Multi(fields) => (4, fingerprint(mix(0, 0), fields.iter())),
                View::Symbol(_) => (5, value.stable_hash()),
                View::String(_) => (6, value.stable_hash()),
                _ => (7, value.stable_hash()),
            },
        };
        mix(mix(hash, kind), content)
    })
}

fn hash_text(seed: u64, text: &str) -> u64 {
    text.as_bytes().chunks(8).fold(mix(seed, text.len() as u64), |hash, chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        mix(hash, u64::from_le_bytes(word))
    })
}

impl Value {
    /// The symbol `nil`.
    pub const NIL: Self = Self::ShortSymbol(Short::new("nil"));
    /// The symbol `TRUE`.
    pub const TRUE: Self = Self::ShortSymbol(Short::new("TRUE"));
    /// The symbol `FALSE`, the only value that is not true.
    pub const FALSE: Self = Self::ShortSymbol(Short::new("FALSE"));

    /// A symbol.
    #[inline]
    pub fn symbol(text: &str) -> Self {
        if text.len() <= INLINE {
            return Self::ShortSymbol(Short::new(text));
        }
        Self::shared(hash_text(1, text), Body::Symbol(text.into()))
    }

    /// A string.
    #[inline]
    pub fn string(text: &str) -> Self {
        if text.len() <= INLINE {
            return Self::ShortString(Short::new(text));
        }
        Self::shared(hash_text(2, text), Body::String(text.into()))
    }

    /// A multifield. Its fields must not be multifields themselves.
    pub fn multi(fields: impl Into<Box<[Value]>>) -> Self {
        let fields = fields.into();
        Self::shared(hash_all(3, &fields), Body::Multi(fields))
    }

    fn shared(hash: u64, body: Body) -> Self {
        Self::Shared(Arc::new(Shared { hash, body, polygon: OnceLock::new() }))
    }

    /// What kind of value this is, with its content.
    pub fn view(&self) -> View<'_> {
        match self {
            Self::Void => View::Void,
            Self::Int(n) => View::Int(*n),
            Self::Float(x) => View::Float(*x),
            Self::Fact(address) => View::Fact(*address),
            Self::ShortSymbol(short) => View::Symbol(short.text()),
            Self::ShortString(short) => View::String(short.text()),
            Self::Shared(shared) => match &shared.body {
                Body::Symbol(text) => View::Symbol(text),
                Body::String(text) => View::String(text),
                Body::Multi(fields) => View::Multi(fields),
            },
        }
    }

    /// The text of a symbol or a string.
    pub fn as_text(&self) -> Option<&str> {
        match self.view() {
            View::Symbol(text) | View::String(text) => Some(text),
            _ => None,
        }
    }

    /// The polygon that it spells, or why it spells none. Inline text is too short to be one.
    pub(crate) fn as_polygon(&self) -> Option<&Result<Polygon, String>> {
        let Self::Shared(shared) = self else { return None };
        let text = self.as_text()?;
        Some(shared.polygon.get_or_init(|| Box::new(text.parse())))
    }

    /// The fields of a multifield.
    #[inline]
    pub fn as_multi(&self) -> Option<&[Value]> {
        match self {
            Self::Shared(shared) => match &shared.body {
                Body::Multi(fields) => Some(fields),
                _ => None,
            },
            _ => None,
        }
    }

    /// What this value adds to a multifield: its fields, itself, or nothing if it is void.
    pub fn fields(&self) -> &[Value] {
        match self {
            Self::Void => &[],
            _ => self.as_multi().unwrap_or(std::slice::from_ref(self)),
        }
    }

    /// The value as a number, if it is one.
    #[inline]
    pub fn as_number(&self) -> Option<Number> {
        match self {
            Self::Int(n) => Some(Number::Int(*n)),
            Self::Float(x) => Some(Number::Float(*x)),
            _ => None,
        }
    }

    /// Whether a test that gives this value passes.
    #[inline]
    pub fn is_true(&self) -> bool {
        *self != Self::FALSE
    }

    /// Whether this is the absence of a value.
    #[inline]
    pub fn is_void(&self) -> bool {
        matches!(self, Self::Void)
    }

    /// A hash that is the same in every process.
    #[inline]
    pub(crate) fn stable_hash(&self) -> u64 {
        match self {
            Self::Int(n) => *n as u64,
            Self::Float(x) => x.to_bits().rotate_left(23),
            Self::ShortSymbol(short) => short.hash(1),
            Self::ShortString(short) => short.hash(2),
            Self::Shared(shared) => shared.hash,
            Self::Fact(address) => !*address,
            Self::Void => 0,
        }
    }

    /// Roughly how many bytes the value holds outside itself.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        let Self::Shared(shared) = self else { return 0 };
        size_of::<Shared>()
            + match &shared.body {
                Body::Symbol(text) | Body::String(text) => text.len(),
                Body::Multi(fields) => size_of_val(&**fields),
            }
    }

    /// The CLIPS name of the value's type.
    pub fn type_name(&self) -> &'static str {
        match self.view() {
            View::Void => "VOID",
            View::Int(_) => "INTEGER",
            View::Float(_) => "FLOAT",
            View::Symbol(_) => "SYMBOL",
            View::String(_) => "STRING",
            View::Multi(_) => "MULTIFIELD",
            View::Fact(_) => "FACT-ADDRESS",
        }
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::ShortString(a), Self::ShortString(b))
            | (Self::ShortSymbol(a), Self::ShortSymbol(b)) => a == b,
            // By bits, so that equal values also print and hash alike.
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Shared(a), Self::Shared(b)) => Arc::ptr_eq(a, b) || a == b,
            (Self::Fact(a), Self::Fact(b)) => a == b,
            (Self::Void, Self::Void) => true,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl std::hash::Hash for Value {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.stable_hash());
    }
}

/// The order that breaks ties on the agenda: numbers, symbols, strings, multifields, addresses.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => return a.cmp(b),
            (Self::ShortString(a), Self::ShortString(b))
            | (Self::ShortSymbol(a), Self::ShortSymbol(b)) => return a.0.cmp(&b.0),
            _ => {}
        }
        // The second comparison settles integers that a float cannot tell apart.
        let mixed = |n: i64, x: f64| {
            let by_value = (n as f64).total_cmp(&(x + 0.0)).then(i128::from(n).cmp(&(x as i128)));
            by_value.then(Ordering::Less)
        };
        let rank = |view| match view {
            View::Int(_) | View::Float(_) => 0,
            View::Symbol(_) => 1,
            View::String(_) => 2,
            View::Multi(_) => 3,
            View::Fact(_) => 4,
            View::Void => 5,
        };
        match (self.view(), other.view()) {
            (View::Float(a), View::Float(b)) => a.total_cmp(&b),
            (View::Int(a), View::Float(b)) => mixed(a, b),
            (View::Float(a), View::Int(b)) => mixed(b, a).reverse(),
            (View::Symbol(a), View::Symbol(b)) | (View::String(a), View::String(b)) => a.cmp(b),
            (View::Multi(a), View::Multi(b)) => a.cmp(b),
            (View::Fact(a), View::Fact(b)) => a.cmp(&b),
            (a, b) => rank(a).cmp(&rank(b)),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<bool> for Value {
    #[inline]
    fn from(truth: bool) -> Self {
        if truth { Self::TRUE } else { Self::FALSE }
    }
}

/// An integer or a float.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    /// The nearest float.
    #[inline]
    pub fn to_float(self) -> f64 {
        match self {
            Self::Int(n) => n as f64,
            Self::Float(x) => x,
        }
    }
}

/// By value, as `=` compares.
impl PartialEq for Number {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            _ => self.to_float().partial_cmp(&other.to_float()),
        }
    }
}

impl From<Number> for Value {
    #[inline]
    fn from(number: Number) -> Self {
        match number {
            Number::Int(n) => Self::Int(n),
            Number::Float(x) => Self::Float(x),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_two_words() {
        assert_eq!(size_of::<Value>(), 16);
    }

    #[test]
    fn values_of_different_types_have_different_fingerprints() {
        let [symbol, string] = [Value::symbol("b"), Value::string("a")];
        assert_eq!(symbol.stable_hash(), string.stable_hash(), "this is the hard case");
        let all = [
            Value::multi([symbol.clone()]),
            Value::multi([string.clone()]),
            symbol,
            string,
            Value::Int(0),
            Value::Float(0.0),
        ];
        let prints: std::collections::HashSet<_> =
            all.iter().map(|value| fingerprint(1, [value])).collect();
        assert_eq!(prints.len(), all.len());
    }

    #[test]
    fn ties_order_numbers_then_symbols_strings_and_multifields() {
        let ascending = [
            Value::Float(-1.5),
            Value::Int(0),
            Value::Float(-0.0),
            Value::Float(0.0),
            Value::Int(1),
            Value::Float(1.0),
            Value::Float(9_007_199_254_740_992.0),
            Value::Int(9_007_199_254_740_993),
            Value::symbol("a"),
            Value::symbol("a-symbol-too-long-to-be-inline"),
            Value::symbol("b"),
            Value::string(""),
            Value::string("a"),
            Value::multi([]),
            Value::multi([Value::Int(1)]),
        ];
        for (i, a) in ascending.iter().enumerate() {
            for (j, b) in ascending.iter().enumerate() {
                assert_eq!(a.cmp(b), i.cmp(&j), "{a:?} against {b:?}");
                assert_eq!(a == b, i == j);
            }
        }
    }
}
