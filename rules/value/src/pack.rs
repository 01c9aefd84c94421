//! A compact byte form for long lists, carried as one byte string inside a CBOR envelope.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Bytes that are not what this version writes.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// A type with a packed form of at least one byte.
pub trait Pack: Sized {
    fn pack(&self, out: &mut Vec<u8>);
    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed>;
}

#[inline]
pub fn put_unsigned(out: &mut Vec<u8>, mut n: u64) {
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
}

#[inline]
pub fn put_signed(out: &mut Vec<u8>, n: i64) {
    put_unsigned(out, ((n << 1) ^ (n >> 63)) as u64);
}

#[inline]
pub fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    put_unsigned(out, text.len() as u64);
    out.extend_from_slice(text);
}

/// Appends `item` as one line, for a channel that carries text.
pub fn to_line(item: &impl Pack, out: &mut String) {
    let mut bytes = Vec::new();
    item.pack(&mut bytes);
    STANDARD.encode_string(bytes, out);
    out.push('\n');
}

/// The item in a line from [`to_line`], without its end.
pub fn from_line<T: Pack>(line: &str) -> Result<T, Malformed> {
    T::unpack(&mut Reader(&STANDARD.decode(line).map_err(|_| Malformed("this is not Base64"))?))
}

/// The bytes that are still to be read.
pub struct Reader<'a>(pub &'a [u8]);

const SHORT: Malformed = Malformed("the bytes end too early");

impl<'a> Reader<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub fn unsigned(&mut self) -> Result<u64, Malformed> {
        let mut n = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            n |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(n);
            }
        }
        Err(Malformed("a number is too long"))
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64, Malformed> {
        self.unsigned().map(|n| (n >> 1) as i64 ^ -((n & 1) as i64))
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        let len = usize::try_from(self.unsigned()?).map_err(|_| SHORT)?;
        let bytes = self.0.split_off(..len).ok_or(SHORT)?;
        std::str::from_utf8(bytes).map_err(|_| Malformed("text is not UTF-8"))
    }
}

/// Adding one makes `u32::MAX`, which stands for "none" in every slab, a single byte.
impl Pack for u32 {
    #[inline]
    fn pack(&self, out: &mut Vec<u8>) {
        put_unsigned(out, self.wrapping_add(1).into());
    }

    #[inline]
    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        let n = u32::try_from(from.unsigned()?).map_err(|_| Malformed("a number is too large"))?;
        Ok(n.wrapping_sub(1))
    }
}

impl Pack for u64 {
    #[inline]
    fn pack(&self, out: &mut Vec<u8>) {
        put_unsigned(out, *self);
    }

    #[inline]
    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        from.unsigned()
    }
}

/// Times, which are too large to gain from a variable length.
impl Pack for i64 {
    #[inline]
    fn pack(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    #[inline]
    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        from.array().map(Self::from_le_bytes)
    }
}

impl Pack for bool {
    #[inline]
    fn pack(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    #[inline]
    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(from.byte()? != 0)
    }
}

impl<A: Pack, B: Pack> Pack for (A, B) {
    fn pack(&self, out: &mut Vec<u8>) {
        self.0.pack(out);
        self.1.pack(out);
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((A::unpack(from)?, B::unpack(from)?))
    }
}

impl Pack for f64 {
    fn pack(&self, out: &mut Vec<u8>) {
        // Round numbers and NaN end in zeros, which come first this way and take no room.
        put_unsigned(out, self.to_bits().reverse_bits());
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self::from_bits(from.unsigned()?.reverse_bits()))
    }
}

impl<T: Pack> Pack for Box<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        T::pack(self, out);
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        T::unpack(from).map(Self::new)
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        self.is_some().pack(out);
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        bool::unpack(from)?.then(|| T::unpack(from)).transpose()
    }
}

fn pack_all<T: Pack>(items: &[T], out: &mut Vec<u8>) {
    put_unsigned(out, items.len() as u64);
    items.iter().for_each(|item| item.pack(out));
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        pack_all(self, out);
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        (0..from.unsigned()?).map(|_| T::unpack(from)).collect()
    }
}

impl<T: Pack> Pack for std::collections::VecDeque<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        put_unsigned(out, self.len() as u64);
        self.iter().for_each(|item| item.pack(out));
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Vec::unpack(from).map(Self::from)
    }
}

impl<A: smallvec::Array<Item: Pack>> Pack for smallvec::SmallVec<A> {
    fn pack(&self, out: &mut Vec<u8>) {
        pack_all(self, out);
    }

    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        (0..from.unsigned()?).map(|_| Pack::unpack(from)).collect()
    }
}

/// Makes the packed form of a type its serialized form.
#[macro_export]
macro_rules! serialized_packed {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $crate::pack::one::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::pack::one::deserialize(from)
            }
        }
    };
}
pub use serialized_packed;

/// Implements [`Pack`] for a struct as its fields in turn, or for an enum without fields as a byte.
#[macro_export]
macro_rules! packed {
    (struct $name:ident { $($field:ident),+ $(,)? }) => {
        impl $crate::pack::Pack for $name {
            #[inline]
            fn pack(&self, out: &mut Vec<u8>) {
                $($crate::pack::Pack::pack(&self.$field, out);)+
            }

            #[inline]
            fn unpack(from: &mut $crate::pack::Reader<'_>) -> Result<Self, $crate::pack::Malformed> {
                Ok(Self { $($field: $crate::pack::Pack::unpack(from)?),+ })
            }
        }
    };
    (enum $name:ident { $($variant:ident = $tag:literal),+ $(,)? }) => {
        impl $crate::pack::Pack for $name {
            #[inline]
            fn pack(&self, out: &mut Vec<u8>) {
                out.push(match self { $(Self::$variant => $tag),+ });
            }

            #[inline]
            fn unpack(from: &mut $crate::pack::Reader<'_>) -> Result<Self, $crate::pack::Malformed> {
                match from.byte()? {
                    $($tag => Ok(Self::$variant),)+
                    _ => Err($crate::pack::Malformed(concat!("an unknown ", stringify!($name)))),
                }
            }
        }
    };
}
pub use packed;

/// For `#[serde(with = "pack::one")]` on a packed item.
pub mod one {
    use serde::{Deserializer, Serializer};

    use super::{Pack, list};

    pub fn serialize<T: Pack, S: Serializer>(item: &T, serializer: S) -> Result<S::Ok, S::Error> {
        list::serialize([item], serializer)
    }

    pub fn deserialize<'de, T: Pack, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        let mut items: Vec<T> = list::deserialize(from)?;
        items.pop().ok_or_else(|| serde::de::Error::custom("an item is missing"))
    }
}

/// For `#[serde(with = "pack::list")]` on a list of packed items.
pub mod list {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Pack, Reader};

    /// After so many items, room is made for the rest by their mean size.
    const SAMPLE: usize = 1024;

    pub fn serialize<'a, T: Pack + 'a, S: Serializer>(
        items: impl IntoIterator<Item = &'a T>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        items.into_iter().for_each(|item| item.pack(&mut bytes));
        serializer.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, T: Pack, L: From<Vec<T>>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<L, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
        let (mut from, mut items) = (Reader(&bytes), Vec::new());
        while !from.0.is_empty() {
            if items.len() == SAMPLE {
                let expected = from.0.len() * SAMPLE / (bytes.len() - from.0.len());
                items.reserve(expected + expected / 8);
            }
            items.push(T::unpack(&mut from).map_err(serde::de::Error::custom)?);
        }
        Ok(items.into())
    }
}
