//! Values as bytes, for messages and saved state.
//!
//! A list of values is one packed byte string, a tag and a few bytes for each, which is many times
//! faster to read and write than one CBOR item for each.

use super::{Content, Value, View};
use crate::pack::{Malformed, Pack, Reader, put_signed, put_text, put_unsigned, serialized_packed};

impl Pack for Value {
    #[inline]
    fn pack(&self, out: &mut Vec<u8>) {
        if let Content::Inline(inline) = &self.0
            && let Some((is_string, text)) = inline.as_bytes()
        {
            return pack_text(out, 3 + u8::from(is_string), text);
        }
        match self.view() {
            View::Int(n) => {
                out.push(1);
                put_signed(out, n);
            }
            View::Float(x) => {
                out.push(2);
                out.extend(x.to_le_bytes());
            }
            View::Symbol(text) => pack_text(out, 3, text.as_bytes()),
            View::String(text) => pack_text(out, 4, text.as_bytes()),
            View::Fact(address) => {
                out.push(5);
                put_unsigned(out, address);
            }
            View::Multi(fields) => {
                out.push(6);
                put_unsigned(out, fields.len() as u64);
                fields.iter().for_each(|field| field.pack(out));
            }
            View::Void => out.push(0),
        }
    }

    #[inline]
    fn unpack(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        match from.byte()? {
            6 => {
                let fields = (0..from.unsigned()?).map(|_| unpack_field(from.byte()?, from));
                Ok(Self::multi(fields.collect::<Result<Vec<_>, _>>()?))
            }
            tag => unpack_field(tag, from),
        }
    }
}

#[inline]
fn pack_text(out: &mut Vec<u8>, tag: u8, text: &[u8]) {
    out.push(tag);
    put_text(out, text);
}

#[inline]
fn unpack_field(tag: u8, from: &mut Reader<'_>) -> Result<Value, Malformed> {
    Ok(match tag {
        0 => Value::VOID,
        1 => Value::int(from.signed()?),
        2 => Value::float(f64::from_le_bytes(from.array()?)),
        3 => Value::symbol(from.text()?),
        4 => Value::string(from.text()?),
        5 => Value::address(from.unsigned()?),
        _ => return Err(Malformed("a value of an unknown type")),
    })
}

serialized_packed!(Value);
