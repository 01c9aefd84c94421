//! A value that needs no allocation, as two words, so that it is copied, compared and hashed with no
//! branch on its type.

use std::cmp::Ordering;
use std::num::NonZeroU64;

use super::{View, mix};

/// The most bytes of text.
pub(super) const INLINE: usize = 14;

#[derive(Clone, Copy)]
pub(super) enum Tag {
    Int = 1,
    Float,
    Fact,
    Void,
    Symbol,
    String,
}

/// Its bytes are a number or text, padded with zeros; then the length of the text; then the tag.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::NoUninit)]
#[repr(C)]
pub(super) struct Inline {
    low: u64,
    high: NonZeroU64,
}

impl Tag {
    /// The upper word of a value that is not text.
    #[inline(always)]
    const fn high(self) -> u64 {
        (self as u64) << 56
    }
}

impl Inline {
    #[inline(always)]
    const fn new(tag: Tag, low: u64, high: u64) -> Self {
        let high = NonZeroU64::new((high | tag.high()).to_le()).expect("no tag is zero");
        Self { low: low.to_le(), high }
    }

    #[inline(always)]
    pub const fn word(tag: Tag, word: u64) -> Self {
        Self::new(tag, word, 0)
    }

    /// The caller checks that `text` fits.
    #[inline]
    pub const fn text(tag: Tag, text: &str) -> Self {
        let mut bytes = [0; 16];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Self::padded(tag, u128::from_le_bytes(bytes), text.len())
    }

    #[inline(always)]
    pub fn ascii(tag: Tag, window: &[u8; 16], len: usize) -> Option<Self> {
        const MASKS: [u128; INLINE + 1] = {
            let (mut masks, mut len) = ([0; _], 0);
            while len <= INLINE {
                masks[len] = (1 << (8 * len)) - 1;
                len += 1;
            }
            masks
        };
        let text = u128::from_le_bytes(*window) & MASKS.get(len)?;
        (text & u128::from_le_bytes([0x80; _]) == 0).then(|| Self::padded(tag, text, len))
    }

    #[inline(always)]
    const fn padded(tag: Tag, text: u128, len: usize) -> Self {
        Self::new(tag, text as u64, (text >> 64) as u64 | (len as u64) << 48)
    }

    /// The upper word and the lower.
    #[inline(always)]
    pub fn words(&self) -> (u64, u64) {
        (u64::from_le(self.high.get()), u64::from_le(self.low))
    }

    #[inline(always)]
    pub fn as_word(&self, tag: Tag) -> Option<u64> {
        let (high, low) = self.words();
        (high == tag.high()).then_some(low)
    }

    #[inline(always)]
    fn is(&self, tag: Tag) -> bool {
        self.words().0 >> 56 == tag as u64
    }

    /// Whether it is a string and not a symbol, and its text, if it is either.
    #[inline]
    pub fn as_bytes(&self) -> Option<(bool, &[u8])> {
        let bytes = bytemuck::bytes_of(self);
        (self.is(Tag::Symbol) || self.is(Tag::String))
            .then(|| (self.is(Tag::String), &bytes[..bytes[INLINE].into()]))
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        let (_, word) = self.words();
        let text = |bytes| std::str::from_utf8(bytes).expect("inline text is UTF-8");
        match self.as_bytes() {
            Some((true, bytes)) => View::String(text(bytes)),
            Some((false, bytes)) => View::Symbol(text(bytes)),
            None if self.is(Tag::Int) => View::Int(word as i64),
            None if self.is(Tag::Float) => View::Float(f64::from_bits(word)),
            None if self.is(Tag::Fact) => View::Fact(word),
            None => View::Void,
        }
    }

    /// That of an integer is the integer.
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        let (high, low) = self.words();
        low ^ mix(0, high) ^ const { mix(0, Tag::Int.high()) }
    }

    /// The order of two integers, two symbols or two strings.
    #[inline]
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        let ((high, low), (other_high, other_low)) = (self.words(), other.words());
        if high >> 56 != other_high >> 56 {
            None
        } else if self.is(Tag::Int) {
            Some((low as i64).cmp(&(other_low as i64)))
        } else {
            let key = |words: [u64; 2]| words.map(u64::swap_bytes);
            self.as_bytes().map(|_| key([low, high]).cmp(&key([other_low, other_high])))
        }
    }
}
