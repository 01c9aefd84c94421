//! The values that facts hold and expressions compute.
//!
//! A value is 16 bytes. Short text is stored inline, so the symbols and identifiers of a stream
//! need no allocation and no shared table, and are gone when their fact is.

mod convert;
mod encode;
mod heap;
mod inline;
mod print;

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use crate::space::Polygon;
pub use heap::{bytes_compared, heap_balance};
use inline::{INLINE, Inline, Tag};
pub use print::float_to_text;
pub use print::{general_float, scientific_float, write_json_text};

/// The longest text, in bytes, that a rule may build.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// The most fields that a multifield or an ordered fact may have.
pub const MAX_FIELDS: usize = 1 << 22;

/// One field of a fact, or the result of an expression.
///
/// Equality is CLIPS's `eq`: `1` and `1.0` differ. Use [`Value::view`] to look inside.
#[derive(Clone)]
pub struct Value(Content);

#[derive(Clone)]
enum Content {
    Inline(Inline),
    Shared(Arc<Shared>),
}

impl Default for Value {
    #[inline(always)]
    fn default() -> Self {
        Self::VOID
    }
}

/// A value too large to store inline.
struct Shared {
    hash: u64,
    body: Body,
    /// What it holds outside itself, with all that its fields hold.
    bytes: usize,
    /// What its text says as a polygon, so that this is read once and freed with the value.
    polygon: OnceLock<Box<Result<Polygon, String>>>,
}

impl PartialEq for Shared {
    #[inline(never)]
    fn eq(&self, other: &Self) -> bool {
        if self.hash != other.hash {
            return false;
        }
        heap::note_comparison(self.body.bytes());
        self.body == other.body
    }
}

#[derive(PartialEq)]
enum Body {
    Symbol(Box<str>),
    String(Box<str>),
    Multi(Box<[Value]>),
}

impl Body {
    #[inline]
    fn bytes(&self) -> usize {
        match self {
            Self::Symbol(text) | Self::String(text) => text.len(),
            Self::Multi(fields) => size_of_val(&**fields),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        heap::add(-((size_of::<Self>() + self.body.bytes()) as isize));
    }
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

/// Folds `word` into `hash`. It chooses shards, so it is the same on every machine.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Folds `values` into `seed`.
#[inline(always)]
pub fn hash_all<'a>(seed: u64, values: impl IntoIterator<Item = &'a Value>) -> u64 {
    let mut hash = seed;
    for value in values {
        hash = mix(hash, value.stable_hash());
    }
    hash
}

/// Like [`hash_all`], but fit to stand for the values: those of different types do not collide either.
#[inline]
pub fn fingerprint<'a>(seed: u64, values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().fold(seed, |hash, value| {
        let (kind, content) = match &value.0 {
            Content::Inline(inline) => inline.words(),
            Content::Shared(shared) => match &shared.body {
                Body::Multi(fields) => (4, fingerprint(mix(0, 0), fields.iter())),
                Body::Symbol(_) => (5, shared.hash),
                Body::String(_) => (6, shared.hash),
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
    /// No value: the result of `printout`, or a variable that is not bound yet.
    pub const VOID: Self = Self::word(Tag::Void, 0);
    /// The symbol `nil`.
    pub const NIL: Self = Self::short(Tag::Symbol, "nil");
    /// The symbol `TRUE`.
    pub const TRUE: Self = Self::short(Tag::Symbol, "TRUE");
    /// The symbol `FALSE`, the only value that is not true.
    pub const FALSE: Self = Self::short(Tag::Symbol, "FALSE");

    #[inline(always)]
    const fn word(tag: Tag, word: u64) -> Self {
        Self(Content::Inline(Inline::word(tag, word)))
    }

    #[inline]
    const fn short(tag: Tag, text: &str) -> Self {
        Self(Content::Inline(Inline::text(tag, text)))
    }

    /// An integer.
    #[inline(always)]
    pub const fn int(n: i64) -> Self {
        Self::word(Tag::Int, n as u64)
    }

    /// A float. There is only one NaN, as processors differ in the sign of theirs.
    #[inline(always)]
    pub const fn float(x: f64) -> Self {
        Self::word(Tag::Float, if x.is_nan() { 0x7ff8 << 48 } else { x.to_bits() })
    }

    /// The address of a fact, which means something only inside one actor.
    #[inline(always)]
    pub const fn address(address: u64) -> Self {
        Self::word(Tag::Fact, address)
    }

    /// A symbol.
    #[inline]
    pub fn symbol(text: &str) -> Self {
        if text.len() <= INLINE {
            return Self::short(Tag::Symbol, text);
        }
        Self::shared(hash_text(1, text), Body::Symbol(text.into()))
    }

    /// A string.
    #[inline]
    pub fn string(text: &str) -> Self {
        if text.len() <= INLINE {
            return Self::short(Tag::String, text);
        }
        Self::shared(hash_text(2, text), Body::String(text.into()))
    }

    /// The string of the first `len` bytes of `window`, if they are ASCII and few. It is made faster
    /// than by [`Value::string`].
    #[inline(always)]
    pub fn short_string(window: &[u8; 16], len: usize) -> Option<Self> {
        Inline::ascii(Tag::String, window, len).map(|inline| Self(Content::Inline(inline)))
    }

    /// A multifield. Its fields must not be multifields themselves.
    pub fn multi(fields: impl Into<Box<[Value]>>) -> Self {
        let fields = fields.into();
        Self::shared(hash_all(3, &fields), Body::Multi(fields))
    }

    fn shared(hash: u64, body: Body) -> Self {
        let mut bytes = size_of::<Shared>() + body.bytes();
        heap::add(bytes as isize);
        if let Body::Multi(fields) = &body {
            bytes += fields.iter().map(Self::heap_bytes).sum::<usize>();
        }
        Self(Content::Shared(Arc::new(Shared { hash, body, bytes, polygon: OnceLock::new() })))
    }

    /// What kind of value this is, with its content.
    #[inline]
    pub fn view(&self) -> View<'_> {
        match &self.0 {
            Content::Inline(inline) => inline.view(),
            Content::Shared(shared) => match &shared.body {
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
    pub fn as_polygon(&self) -> Option<&Result<Polygon, String>> {
        let Content::Shared(shared) = &self.0 else { return None };
        let text = self.as_text()?;
        Some(shared.polygon.get_or_init(|| Box::new(text.parse())))
    }

    /// The fields of a multifield.
    #[inline]
    pub fn as_multi(&self) -> Option<&[Value]> {
        match &self.0 {
            Content::Shared(shared) => match &shared.body {
                Body::Multi(fields) => Some(fields),
                _ => None,
            },
            _ => None,
        }
    }

    /// What this value adds to a multifield: its fields, itself, or nothing if it is void.
    #[inline]
    pub fn fields(&self) -> &[Value] {
        if self.is_void() { &[] } else { self.as_multi().unwrap_or(std::slice::from_ref(self)) }
    }

    #[inline(always)]
    fn as_word(&self, tag: Tag) -> Option<u64> {
        let Content::Inline(inline) = &self.0 else { return None };
        inline.as_word(tag)
    }

    /// The value as an integer, if it is one.
    #[inline(always)]
    pub fn as_int(&self) -> Option<i64> {
        self.as_word(Tag::Int).map(|word| word as i64)
    }

    /// The value as a float, if it is one.
    #[inline(always)]
    pub fn as_float(&self) -> Option<f64> {
        self.as_word(Tag::Float).map(f64::from_bits)
    }

    /// The value as a number, if it is one.
    #[inline(always)]
    pub fn as_number(&self) -> Option<Number> {
        self.as_int().map(Number::Int).or_else(|| self.as_float().map(Number::Float))
    }

    /// Whether it holds nothing outside itself.
    #[inline(always)]
    pub fn is_inline(&self) -> bool {
        matches!(self.0, Content::Inline(_))
    }

    /// Whether a test that gives this value passes.
    #[inline]
    pub fn is_true(&self) -> bool {
        *self != Self::FALSE
    }

    /// Whether this is the absence of a value.
    #[inline]
    pub fn is_void(&self) -> bool {
        self.as_word(Tag::Void).is_some()
    }

    /// A hash that is the same in every process.
    #[inline(always)]
    pub fn stable_hash(&self) -> u64 {
        match &self.0 {
            Content::Inline(inline) => inline.hash(),
            Content::Shared(shared) => shared.hash,
        }
    }

    /// Its bits folded into a word, which has yet to be mixed. That is quicker than [`Self::stable_hash`].
    #[inline(always)]
    pub fn folded(&self) -> u64 {
        match &self.0 {
            Content::Inline(inline) => inline.words().1 ^ inline.words().0.rotate_left(29),
            Content::Shared(shared) => shared.hash,
        }
    }

    /// Roughly how many bytes the value holds outside itself, as if it shared none.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if let Content::Shared(shared) = &self.0 { shared.bytes } else { 0 }
    }

    /// The size of its long text or of its list of fields.
    #[inline]
    pub fn content_bytes(&self) -> usize {
        if let Content::Shared(shared) = &self.0 { shared.body.bytes() } else { 0 }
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

/// Floats are compared by their bits, so that equal values also print and hash alike.
impl PartialEq for Value {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Content::Inline(a), Content::Inline(b)) => a == b,
            (Content::Shared(a), Content::Shared(b)) => Arc::ptr_eq(a, b) || a == b,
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
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Content::Inline(a), Content::Inline(b)) = (&self.0, &other.0)
            && let Some(order) = a.order(b)
        {
            return order;
        }
        self.order(other)
    }
}

impl Value {
    fn order(&self, other: &Self) -> Ordering {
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
    #[inline]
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
            Number::Int(n) => Self::int(n),
            Number::Float(x) => Self::float(x),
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
        let [symbol, string] = [Value::symbol("a"), Value::string("a")];

        let all = [
            Value::multi([symbol.clone()]),
            Value::multi([string.clone()]),
            symbol,
            string,
            Value::int(0),
            Value::float(0.0),
        ];
        let prints: std::collections::HashSet<_> =
            all.iter().map(|value| fingerprint(1, [value])).collect();
        assert_eq!(prints.len(), all.len());
    }

    #[test]
    fn ties_order_numbers_then_symbols_strings_and_multifields() {
        let ascending = [
            Value::float(-1.5),
            Value::int(0),
            Value::float(-0.0),
            Value::float(0.0),
            Value::int(1),
            Value::float(1.0),
            Value::float(9_007_199_254_740_992.0),
            Value::int(9_007_199_254_740_993),
            Value::symbol("a"),
            Value::symbol("a-symbol-too-long-to-be-inline"),
            Value::symbol("b"),
            Value::string(""),
            Value::string("a"),
            Value::multi([]),
            Value::multi([Value::int(1)]),
        ];
        for (i, a) in ascending.iter().enumerate() {
            for (j, b) in ascending.iter().enumerate() {
                assert_eq!(a.cmp(b), i.cmp(&j), "{a:?} against {b:?}");
                assert_eq!(a == b, i == j);
            }
        }
    }
}
