//! Python objects as records and values, and back.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use rete_dataflow::{Number, TemplateId, TemplateKind, Value, View, syntax};

use crate::InputError;
use crate::cell::{Cell, Typing, position_of};

pub const NO_OP: &str =
    "`@op` is not read here; leave it out, and call `retract` for what is to go";

/// `rete._plain`, which turns the rarer types into those that are read here.
fn plain<'py>(function: &str, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module = MODULE
        .get_or_try_init(object.py(), || object.py().import("rete._plain").map(Bound::unbind))?;
    module.bind(object.py()).call_method1(function, (object,))
}

#[inline]
pub fn cell<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Cell<'a>> {
    Ok(if let Ok(text) = object.cast_exact::<PyString>() {
        Cell::Text(text.to_str()?.into())
    } else if let Ok(x) = object.cast_exact::<PyFloat>() {
        Cell::Number(Number::Float(x.value()))
    } else if object.is_exact_instance_of::<PyInt>() {
        object
            .extract()
            .map_or_else(|_| Cell::Digits(object.to_string()), |n| Cell::Number(Number::Int(n)))
    } else if object.is_none() {
        Cell::Null
    } else if let Ok(truth) = object.cast::<PyBool>() {
        Cell::Bool(truth.is_true())
    } else {
        rare_cell(object, true)?
    })
}

#[cold]
fn rare_cell(object: &Bound<'_, PyAny>, may_be_list: bool) -> PyResult<Cell<'static>> {
    let (kind, value): (String, Bound<PyAny>) = plain("value", object)?.extract()?;
    Ok(match kind.as_str() {
        "time" => Cell::Time(value.extract()?),
        "duration" => Cell::Duration(value.extract()?),
        "list" if may_be_list => {
            Cell::List(value.try_iter()?.map(|it| rare_cell(&it?, false)).collect::<PyResult<_>>()?)
        }
        "list" => Cell::List(Vec::new()),
        "text" => Cell::Text(value.extract::<String>()?.into()),
        "bool" => Cell::Bool(value.extract()?),
        "int" => value
            .extract()
            .map_or_else(|_| Cell::Digits(value.to_string()), |n| Cell::Number(Number::Int(n))),
        "float" => Cell::Number(Number::Float(value.extract()?)),
        _ => Cell::Null,
    })
}

pub fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value.view() {
        View::Void | View::Symbol("nil") => Ok(py.None().into_bound(py)),
        View::Symbol(truth @ ("TRUE" | "FALSE")) => (truth == "TRUE").into_bound_py_any(py),
        View::Symbol(text) | View::String(text) => text.into_bound_py_any(py),
        View::Int(n) => n.into_bound_py_any(py),
        View::Fact(address) => address.into_bound_py_any(py),
        View::Float(x) => x.into_bound_py_any(py),
        View::Multi(fields) => {
            let items = fields.iter().map(|it| to_python(py, it)).collect::<PyResult<Vec<_>>>()?;
            Ok(PyList::new(py, items)?.into_any())
        }
    }
}

/// The value that `text` spells in a program. Several are a list.
#[pyfunction]
pub fn read_value<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    let forms = syntax::read_input(text).0;
    let forms = forms.first().and_then(syntax::Form::list).unwrap_or(&forms);
    let values = Vec::from_iter(forms.iter().filter_map(|form| form.literal().cloned()));
    match &values[..] {
        [only] if !text.starts_with('(') => to_python(py, only),
        _ => to_python(py, &Value::multi(values)),
    }
}

/// Reads dicts, dataclasses and their like.
pub struct Records {
    pub typing: Arc<Typing>,
    /// The names of each template's slots, as Python strings.
    names: HashMap<TemplateId, Vec<Py<PyString>>>,
}

impl Records {
    pub fn new(typing: &Arc<Typing>) -> Self {
        Self { typing: Arc::clone(typing), names: HashMap::new() }
    }

    /// Adds the values of `record` to `row`, and gives its template, which is `given` or its own.
    pub fn read(
        &mut self,
        record: &Bound<'_, PyAny>,
        given: Option<TemplateId>,
        retracts: bool,
        row: &mut Vec<Value>,
    ) -> PyResult<TemplateId> {
        let py = record.py();
        let fields = match record.cast::<PyDict>() {
            Ok(dict) => dict.clone(),
            Err(_) => plain("record", record)?.cast_into()?,
        };
        if fields.contains(pyo3::intern!(py, "@op"))? {
            return Err(InputError::new_err(NO_OP));
        }
        let id = match given {
            Some(id) => id,
            None => {
                let name = fields.get_item(pyo3::intern!(py, "@type"))?;
                let name = name.ok_or_else(|| {
                    InputError::new_err("no template is named; give one, or a key `@type`")
                })?;
                self.typing.find(name.cast::<PyString>()?.to_str()?).map_err(InputError::new_err)?
            }
        };
        let (typing, template) = (&*self.typing, self.typing.template(id));
        let fault = |slot: &str, why: String| {
            InputError::new_err(format!("slot `{slot}` of `{}`: {why}", template.name))
        };

        if template.kind == TemplateKind::Ordered {
            let values = fields.get_item("values")?.ok_or_else(|| {
                fault("values", "it is missing, and the fact has no deftemplate".into())
            })?;
            row.extend_from_slice(
                typing
                    .fit(&typing.fields, None, cell(&values)?)
                    .map_err(|why| fault("values", why))?
                    .fields(),
            );
            return Ok(id);
        }
        let names = self.names.entry(id).or_insert_with(|| {
            template.slot_names().map(|it| PyString::intern(py, it).unbind()).collect()
        });
        let mut keys = None;
        for (index, (slot, name)) in template.slots.iter().zip(names).enumerate() {
            let mut value = fields.get_item(name.bind(py))?;
            if value.is_none() {
                let keys: &Vec<String> = keys
                    .get_or_insert_with(|| fields.keys().iter().map(|it| it.to_string()).collect());
                let names = || keys.iter().map(String::as_str).filter(|it| !it.starts_with('@'));
                if index == 0
                    && names().next().is_some()
                    && template.slots.iter().all(|it| position_of(it, template, names()).is_none())
                {
                    let slots = Vec::from_iter(template.slot_names()).join(", ");
                    return Err(InputError::new_err(format!(
                        "no key is a slot of `{}` ({slots})",
                        template.name
                    )));
                }
                match position_of(slot, template, keys.iter().map(String::as_str)) {
                    Some(at) => value = Some(fields.values().get_item(at)?),
                    None if retracts && template.is_beside_key(index) => row.push(Value::VOID),
                    None => row.push(
                        typing
                            .missing(template, index, names(), false)
                            .map_err(InputError::new_err)?,
                    ),
                }
            }
            if let Some(value) = &value {
                let cell =
                    cell(value).map_err(|error| fault(&slot.name, error.value(py).to_string()))?;
                row.push(
                    typing.value(template, index, cell).map_err(|why| fault(&slot.name, why))?,
                );
            }
        }
        Ok(id)
    }
}
