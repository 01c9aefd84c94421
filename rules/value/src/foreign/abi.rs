//! How values pass into a module and out of it.
//!
//! A number or a truth is one parameter. Text and multifields lie in the module's memory, and are
//! two: an address and a length. As a result, those two are the halves of an `i64`.

use smallvec::SmallVec;
use wasmi::{FuncType, Val, ValType};

use crate::functions::{Outcome, expected, fields, integer, lexeme, number};
use crate::value::{MAX_FIELDS, MAX_TEXT_BYTES, Value};

/// The size of a field in memory, and the alignment of every argument there.
const WORD: usize = 8;

pub(super) type Parameters = SmallVec<[Val; 8]>;

/// The type of a parameter or a result, as a `defwasm` declares it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Integer,
    Float,
    Boolean,
    String,
    Symbol,
    Integers,
    Floats,
}

/// The types of WebAssembly that may stand in one place.
type Choice = &'static [ValType];

impl Type {
    pub const NAMED: [(&str, Self); 7] = [
        ("INTEGER", Self::Integer),
        ("FLOAT", Self::Float),
        ("BOOLEAN", Self::Boolean),
        ("STRING", Self::String),
        ("SYMBOL", Self::Symbol),
        ("INTEGERS", Self::Integers),
        ("FLOATS", Self::Floats),
    ];

    pub(super) fn is_in_memory(self) -> bool {
        !matches!(self, Self::Integer | Self::Float | Self::Boolean)
    }

    fn as_parameters(self) -> &'static [Choice] {
        match self {
            Self::Integer => &[&[ValType::I32, ValType::I64]],
            Self::Float => &[&[ValType::F32, ValType::F64]],
            Self::Boolean => &[&[ValType::I32]],
            _ => &[&[ValType::I32], &[ValType::I32]],
        }
    }

    fn as_result(self) -> Choice {
        if self.is_in_memory() { &[ValType::I64] } else { self.as_parameters()[0] }
    }

    /// The bytes of memory that `value` takes as an argument. Text is followed by a zero.
    fn room(self, value: &Value) -> usize {
        match self {
            Self::String | Self::Symbol => {
                (value.as_text().map_or(0, str::len) + 1).next_multiple_of(WORD)
            }
            Self::Integers | Self::Floats => WORD * value.fields().len(),
            _ => 0,
        }
    }

    /// `value` as one parameter of the type `wanted`.
    fn scalar(self, value: &Value, wanted: ValType) -> Outcome<Val> {
        Ok(match (self, wanted) {
            (Self::Boolean, _) => Val::I32(value.is_true().into()),
            (_, ValType::I32) => Val::I32(
                i32::try_from(integer(value)?)
                    .map_err(|_| expected("an integer that fits an i32", value))?,
            ),
            (_, ValType::I64) => Val::I64(integer(value)?),
            (_, ValType::F32) => Val::from(float(value)? as f32),
            _ => Val::from(float(value)?),
        })
    }

    /// Writes `value` into its room, which is all zeros, and gives its length.
    fn write(self, value: &Value, room: &mut [u8]) -> Outcome<usize> {
        if matches!(self, Self::String | Self::Symbol) {
            let text = lexeme(value)?;
            room[..text.len()].copy_from_slice(text.as_bytes());
            return Ok(text.len());
        }
        let fields = fields(value)?;
        for (field, word) in fields.iter().zip(room.as_chunks_mut::<WORD>().0) {
            *word = match self {
                Self::Integers => integer(field)?.to_le_bytes(),
                _ => float(field)?.to_le_bytes(),
            };
        }
        Ok(fields.len())
    }

    /// The value that a function has returned.
    pub(super) fn read(self, result: &Val, memory: &[u8]) -> Outcome {
        Ok(match *result {
            Val::I32(truth) if self == Self::Boolean => Value::from(truth != 0),
            Val::I64(both) if self.is_in_memory() => {
                return self.read_at((both >> 32) as u32, both as u32, memory);
            }
            Val::I32(n) => Value::int(n.into()),
            Val::I64(n) => Value::int(n),
            Val::F32(x) => Value::float(x.to_float().into()),
            Val::F64(x) => Value::float(x.to_float()),
            _ => return Err("its result is not a number".to_owned()),
        })
    }

    fn read_at(self, address: u32, length: u32, memory: &[u8]) -> Outcome {
        let is_text = matches!(self, Self::String | Self::Symbol);
        let (most, size) = if is_text { (MAX_TEXT_BYTES, 1) } else { (MAX_FIELDS, WORD) };
        let wrong = |how: &str| {
            format!(
                "its result, of length {length} at address {address}, {how}; return address << 32 | length"
            )
        };
        if length as usize > most {
            return Err(wrong(&format!("is longer than the limit of {most}")));
        }
        let bytes = memory.get(address as usize..).and_then(|it| it.get(..length as usize * size));
        let bytes = bytes.ok_or_else(|| wrong("is not within its memory"))?;
        let words = bytes.as_chunks::<WORD>().0.iter().copied();
        let text = || std::str::from_utf8(bytes).map_err(|_| "its result is not UTF-8 text");
        Ok(match self {
            Self::String => Value::string(text()?),
            Self::Symbol => Value::symbol(text()?),
            Self::Integers => {
                Value::multi(Vec::from_iter(words.map(i64::from_le_bytes).map(Value::int)))
            }
            _ => Value::multi(Vec::from_iter(words.map(f64::from_le_bytes).map(Value::float))),
        })
    }
}

/// Processors differ in the bits of the NaNs that they make, and a module could look at those.
fn float(value: &Value) -> Outcome<f64> {
    const NAN: f64 = f64::from_bits(0x7ff8 << 48);
    number(value).map(|it| it.to_float()).map(|x| if x.is_nan() { NAN } else { x })
}

#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    pub parameters: Vec<Type>,
    pub result: Type,
}

fn show<'a>(places: impl IntoIterator<Item = &'a [ValType]>) -> String {
    let place = |choice: &[ValType]| Vec::from_iter(choice.iter().map(|it| format!("{it:?}")));
    let places = Vec::from_iter(places.into_iter().map(|choice| place(choice).join("|")));
    format!("({})", places.join(", ").to_lowercase())
}

impl Signature {
    /// Unless a function of type `found` can have this signature, gives that type and the right one.
    pub(super) fn check(&self, found: &FuncType) -> Result<(), (String, String)> {
        let parameters =
            Vec::from_iter(self.parameters.iter().flat_map(|it| it.as_parameters()).copied());
        let fits = |wanted: &[Choice], found: &[ValType]| {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(a, b)| a.contains(b))
        };
        let result = [self.result.as_result()];
        if fits(&parameters, found.params()) && fits(&result, found.results()) {
            return Ok(());
        }
        Err((
            format!("{} -> {}", show(found.params().chunks(1)), show(found.results().chunks(1))),
            format!("{} -> {}", show(parameters), show(result)),
        ))
    }

    /// The bytes of memory that `args` take.
    pub(super) fn room(&self, args: &[Value]) -> usize {
        self.parameters.iter().zip(args).map(|(kind, value)| kind.room(value)).sum()
    }

    /// The parameters for a function that has the types `wanted`. What lies in `memory` is written
    /// from `address` on, where there must be [`Self::room`] for it.
    pub(super) fn pass(
        &self,
        args: &[Value],
        wanted: &[ValType],
        memory: &mut [u8],
        mut address: usize,
    ) -> Outcome<Parameters> {
        let mut passed = Parameters::new();
        for ((kind, value), place) in self.parameters.iter().zip(args).zip(1..) {
            let at = |why| format!("argument {place}: {why}");
            if kind.is_in_memory() {
                let room = &mut memory[address..][..kind.room(value)];
                let length = kind.write(value, room).map_err(at)?;
                passed.extend([address, length].map(|it| Val::I32(it as i32)));
                address += room.len();
            } else {
                passed.push(kind.scalar(value, wanted[passed.len()]).map_err(at)?);
            }
        }
        Ok(passed)
    }
}
