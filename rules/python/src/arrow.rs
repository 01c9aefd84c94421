//! Tables that come through the Arrow C stream interface.

use std::ffi::CStr;

use arrow_array::cast::AsArray;
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::types::*;
use arrow_array::{
    Array, Float64Array, Int64Array, LargeStringArray, RecordBatch, RecordBatchReader, StringArray,
    StringViewArray, downcast_dictionary_array,
};
use arrow_schema::{DataType, TimeUnit};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rete_dataflow::{Number, Slot, TemplateId, TemplateKind, Types, Value};

use crate::InputError;
use crate::cell::{Cell, Typing, position_of};

/// The name that the interface gives its capsules.
pub const CAPSULE: &CStr = c"arrow_array_stream";
/// No limit refuses a text of this length.
const SHORT_TEXT: usize = 1 << 10;
const DAY: i128 = 86_400_000_000_000;

/// The rows of a table, one by one.
pub struct Rows {
    batches: RecordBatchStreamReader,
    batch: RecordBatch,
    /// The next row of that.
    at: usize,
    /// For each slot, its column or its default.
    sources: Vec<Result<usize, Value>>,
    /// For each slot, the shortcut to its column of that batch.
    plain: Vec<Plain>,
}

/// A column without nulls, whose values are already of the type that their slot takes.
enum Plain {
    Ints(Int64Array),
    Floats(Float64Array),
    Strings(StringArray),
    LargeStrings(LargeStringArray),
    Views(StringViewArray),
    No,
}

impl Plain {
    fn of(array: &dyn Array, slot: &Slot) -> Self {
        let is_string = slot.types == Types::STRING;
        match array.data_type() {
            _ if slot.many || slot.is_constrained() || array.null_count() > 0 => Self::No,
            DataType::Int64 if slot.types.has(Types::INTEGER) => {
                Self::Ints(array.as_primitive().clone())
            }
            DataType::Float64 if slot.types.has(Types::FLOAT) => {
                Self::Floats(array.as_primitive().clone())
            }
            DataType::Utf8 if is_string => Self::Strings(array.as_string().clone()),
            DataType::LargeUtf8 if is_string => Self::LargeStrings(array.as_string().clone()),
            DataType::Utf8View if is_string => Self::Views(array.as_string_view().clone()),
            _ => Self::No,
        }
    }

    /// Adds the value `at` to `row`, unless it needs a closer look.
    #[inline(always)]
    fn read(&self, at: usize, row: &mut Vec<Value>) -> bool {
        let text = match self {
            Self::Ints(array) => {
                row.push(Value::int(array.value(at)));
                return true;
            }
            Self::Floats(array) if array.value(at).is_finite() => {
                row.push(Value::float(array.value(at)));
                return true;
            }
            Self::Strings(array) => array.value(at),
            Self::LargeStrings(array) => array.value(at),
            Self::Views(array) => array.value(at),
            Self::Floats(_) | Self::No => return false,
        };
        (text.len() <= SHORT_TEXT).then(|| row.push(Value::string(text))).is_some()
    }
}

impl Rows {
    pub fn open(table: &Bound<'_, PyAny>, typing: &Typing, id: TemplateId) -> PyResult<Self> {
        let capsule = table.call_method0("__arrow_c_stream__")?;
        let stream = capsule
            .cast::<PyCapsule>()?
            .pointer_checked(Some(CAPSULE))?
            .cast::<FFI_ArrowArrayStream>();
        // SAFETY: a capsule of this name holds a valid stream, which is moved out and left marked as released.
        // There is no other way to read a table without making a Python object of each cell.
        #[expect(unsafe_code)]
        let batches = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr()) };
        let template = typing.template(id);
        let fault =
            |why: String| InputError::new_err(format!("the table of `{}`: {why}", template.name));
        let batches = batches.map_err(|error| fault(error.to_string()))?;
        if template.kind != TemplateKind::Slots {
            return Err(fault(
                "an ordered fact has no slots for columns; give it a deftemplate".into(),
            ));
        }
        let schema = batches.schema();
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        if names().any(|name| name == "@op") {
            return Err(fault(crate::objects::NO_OP.into()));
        }
        let source = |(index, slot)| match position_of(slot, template, names()) {
            Some(column) if names().filter(|it| *it == schema.field(column).name()).count() > 1 => {
                Err(fault(format!("two columns are named `{}`; rename one", slot.name)))
            }
            Some(column) => Ok(Ok(column)),
            None => typing.missing(template, index, names(), true).map(Err).map_err(fault),
        };
        let sources = template.slots.iter().enumerate().map(source).collect::<PyResult<_>>()?;
        Ok(Self {
            batches,
            batch: RecordBatch::new_empty(schema),
            at: 0,
            sources,
            plain: Vec::new(),
        })
    }

    /// Adds the next row to `row`. False at the end.
    #[inline]
    pub fn read(
        &mut self,
        typing: &Typing,
        id: TemplateId,
        row: &mut Vec<Value>,
    ) -> Result<bool, String> {
        while self.at == self.batch.num_rows() {
            let Some(batch) = self.batches.next() else { return Ok(false) };
            (self.batch, self.at) = (batch.map_err(|error| error.to_string())?, 0);
            let plain = |(source, slot): (&Result<usize, _>, _)| {
                source
                    .as_ref()
                    .map_or(Plain::No, |&column| Plain::of(self.batch.column(column), slot))
            };
            self.plain = self.sources.iter().zip(&typing.template(id).slots).map(plain).collect();
        }
        let template = typing.template(id);
        for (index, source) in self.sources.iter().enumerate() {
            if self.plain[index].read(self.at, row) {
                continue;
            }
            row.push(match source {
                Err(default) => default.clone(),
                Ok(column) => cell(self.batch.column(*column), self.at)
                    .and_then(|cell| typing.value(template, index, cell))
                    .map_err(|why| {
                        format!("column `{}`: {why}", self.batch.schema().field(*column).name())
                    })?,
            });
        }
        self.at += 1;
        Ok(true)
    }
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn list(items: &dyn Array) -> Result<Cell<'static>, String> {
    let owned = |at| {
        Ok(match cell(items, at)? {
            Cell::Text(text) => Cell::Text(text.into_owned().into()),
            Cell::Null => Cell::Null,
            Cell::Bool(truth) => Cell::Bool(truth),
            Cell::Number(number) => Cell::Number(number),
            Cell::Digits(digits) => Cell::Digits(digits),
            Cell::Time(nanos) => Cell::Time(nanos),
            Cell::Duration(nanos) => Cell::Duration(nanos),
            Cell::List(_) => Cell::List(Vec::new()),
        })
    };
    (0..items.len()).map(owned).collect::<Result<_, String>>().map(Cell::List)
}

#[inline]
fn cell(array: &dyn Array, at: usize) -> Result<Cell<'_>, String> {
    macro_rules! get {
        ($type:ty) => {
            array.as_primitive::<$type>().value(at)
        };
    }
    let int = |n: i64| Cell::Number(Number::Int(n));
    let float = |x: f64| Cell::Number(Number::Float(x));
    let whole = |n: i128| i64::try_from(n).map_or_else(|_| Cell::Digits(n.to_string()), int);
    Ok(match array.data_type() {
        DataType::Null => Cell::Null,
        _ if array.is_null(at) => Cell::Null,
        DataType::Int64 => int(get!(Int64Type)),
        DataType::Float64 => float(get!(Float64Type)),
        DataType::Utf8 => Cell::Text(array.as_string::<i32>().value(at).into()),
        DataType::LargeUtf8 => Cell::Text(array.as_string::<i64>().value(at).into()),
        DataType::Utf8View => Cell::Text(array.as_string_view().value(at).into()),
        DataType::Boolean => Cell::Bool(array.as_boolean().value(at)),
        DataType::Int8 => int(get!(Int8Type).into()),
        DataType::Int16 => int(get!(Int16Type).into()),
        DataType::Int32 => int(get!(Int32Type).into()),
        DataType::UInt8 => int(get!(UInt8Type).into()),
        DataType::UInt16 => int(get!(UInt16Type).into()),
        DataType::UInt32 => int(get!(UInt32Type).into()),
        DataType::UInt64 => whole(get!(UInt64Type).into()),
        // Its shortest digits are what was meant, so that 0.1 stays 0.1.
        DataType::Float32 => float(get!(Float32Type).to_string().parse().unwrap_or(f64::NAN)),
        DataType::Decimal128(_, 0) => whole(get!(Decimal128Type)),
        DataType::Decimal128(..) => float(
            array.as_primitive::<Decimal128Type>().value_as_string(at).parse().unwrap_or(f64::NAN),
        ),
        DataType::Date32 => Cell::Time(i128::from(get!(Date32Type)) * DAY),
        DataType::Date64 => Cell::Time(i128::from(get!(Date64Type)) * 1_000_000),
        DataType::Timestamp(unit, _) => Cell::Time(
            nanos_in(*unit)
                * i128::from(match unit {
                    TimeUnit::Second => get!(TimestampSecondType),
                    TimeUnit::Millisecond => get!(TimestampMillisecondType),
                    TimeUnit::Microsecond => get!(TimestampMicrosecondType),
                    TimeUnit::Nanosecond => get!(TimestampNanosecondType),
                }),
        ),
        DataType::Duration(unit) => Cell::Duration(
            nanos_in(*unit)
                * i128::from(match unit {
                    TimeUnit::Second => get!(DurationSecondType),
                    TimeUnit::Millisecond => get!(DurationMillisecondType),
                    TimeUnit::Microsecond => get!(DurationMicrosecondType),
                    TimeUnit::Nanosecond => get!(DurationNanosecondType),
                }),
        ),
        DataType::List(_) => list(&array.as_list::<i32>().value(at))?,
        DataType::LargeList(_) => list(&array.as_list::<i64>().value(at))?,
        DataType::FixedSizeList(..) => list(&array.as_fixed_size_list().value(at))?,
        other => downcast_dictionary_array!(
            array => array.key(at).map_or(Ok(Cell::Null), |key| cell(array.values(), key))?,
            _ => return Err(format!("no slot can hold its type, {other}; cast it to numbers or text")),
        ),
    })
}
