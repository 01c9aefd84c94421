//! Emitted facts as an Arrow table.

use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, LargeListArray, LargeStringArray,
    RecordBatch, RecordBatchIterator,
};
use arrow_schema::Field;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rete_dataflow::{Number, Slot, Template, Types, Value};
use rete_rules::Fact;

use crate::arrow::CAPSULE;

/// Emitted facts of one template, which any library with the Arrow interface reads.
#[pyclass(frozen, module = "rete")]
pub struct Table(RecordBatch);

/// A column has the narrowest type that all its values fit. Without any, it has that of its slot.
fn column(values: &[&Value], types: Types) -> ArrayRef {
    let cells = || values.iter().map(|&it| Some(it).filter(|it| **it != Value::NIL));
    let all = |holds: fn(&Value) -> bool, kind: Types| match cells().flatten().next() {
        Some(_) => cells().flatten().all(holds),
        None => types.has(kind) && !types.has(Types::LEXEME),
    };
    if all(|it| it.as_int().is_some(), Types::INTEGER) {
        Arc::new(Int64Array::from_iter(cells().map(|it| it?.as_int())))
    } else if all(|it| it.as_number().is_some(), Types::FLOAT) {
        Arc::new(Float64Array::from_iter(cells().map(|it| it?.as_number().map(Number::to_float))))
    } else if all(|it| [Value::TRUE, Value::FALSE].contains(it), Types::default()) {
        Arc::new(BooleanArray::from_iter(cells().map(|it| it.map(Value::is_true))))
    } else {
        let text = |value: &Value| value.as_text().map_or_else(|| value.to_exact(), String::from);
        Arc::new(LargeStringArray::from_iter(cells().map(|it| it.map(text))))
    }
}

fn lists<'a>(rows: impl Iterator<Item = &'a [Value]> + Clone, types: Types) -> ArrayRef {
    let items = column(&Vec::from_iter(rows.clone().flatten()), types);
    let offsets = arrow_buffer::OffsetBuffer::from_lengths(rows.map(<[_]>::len));
    Arc::new(LargeListArray::new(
        Arc::new(Field::new_list_field(items.data_type().clone(), true)),
        offsets,
        items,
        None,
    ))
}

impl Table {
    pub fn of(template: &Template, facts: &[(u64, Fact)]) -> Self {
        let ids: ArrayRef =
            Arc::new(Int64Array::from_iter_values(facts.iter().map(|it| it.0 as i64)));
        let of_slot = |slot: &Slot| {
            let values = Vec::from_iter(
                facts.iter().map(|it| it.1.get(&slot.name).unwrap_or(const { &Value::NIL })),
            );
            if slot.many {
                lists(values.iter().map(|it| it.fields()), slot.types)
            } else {
                column(&values, slot.types)
            }
        };
        let slots = template.slots.iter().map(|slot| (slot.name.as_str(), of_slot(slot)));
        let fields = template
            .slots
            .is_empty()
            .then(|| ("values", lists(facts.iter().map(|it| it.1.fields()), Types::ANY)));
        let columns = [("@id", ids)]
            .into_iter()
            .chain(slots)
            .chain(fields)
            .map(|(name, array)| (name, array, true));
        Self(
            RecordBatch::try_from_iter_with_nullable(columns)
                .expect("each column has a value for each fact"),
        )
    }
}

#[pymethods]
impl Table {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface lets a table keep its own schema.
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), CAPSULE)
    }

    fn __len__(&self) -> usize {
        self.0.num_rows()
    }
}
