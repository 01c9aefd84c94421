//! Merges tables and iterables by event time, as `rete run` merges files.

use std::collections::VecDeque;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyIterator;
use rete_dataflow::time::NO_TIME;
use rete_dataflow::{Template, TemplateId, Value};

use crate::InputError;
use crate::arrow::Rows;
use crate::cell::Typing;
use crate::objects::Records;

/// How many rows are read ahead, so that the interpreter's lock is seldom taken.
const AHEAD: usize = 512;

enum Origin {
    Table(Box<Rows>, TemplateId),
    Objects(Py<PyIterator>, Option<TemplateId>, Records),
    /// With the error that has ended it, which is raised once the rows before it are used.
    Ended(Option<PyErr>),
}

struct Source {
    origin: Origin,
    /// The template, length and time of each row that has been read ahead, and their values.
    heads: VecDeque<(TemplateId, usize, i64)>,
    values: VecDeque<Value>,
    /// The time of the latest event, which a plain fact after it keeps to.
    time: i64,
    count: u64,
}

pub struct Merger {
    typing: Arc<Typing>,
    sources: Vec<Source>,
}

/// The time that an event brings.
#[inline]
pub fn time_of(template: &Template, row: &[Value]) -> Result<Option<i64>, String> {
    let is_given = |slot: usize| !row[slot].is_void();
    let timing = template
        .timing
        .filter(|it| !it.arrival && is_given(it.slot) && it.since.is_none_or(is_given));
    timing.map(|timing| template.time_of(&timing, row).map_err(|(_, why)| why)).transpose()
}

impl Source {
    fn add(&mut self, typing: &Typing, id: TemplateId, row: &mut Vec<Value>) -> Result<(), String> {
        self.time = time_of(typing.template(id), row)?.unwrap_or(self.time);
        self.heads.push_back((id, row.len(), self.time));
        self.values.extend(row.drain(..));
        self.count += 1;
        Ok(())
    }

    fn refill(&mut self, typing: &Typing) {
        let (mut origin, mut row) =
            (std::mem::replace(&mut self.origin, Origin::Ended(None)), Vec::new());
        let has_more = match &mut origin {
            Origin::Ended(_) => Ok(true),
            Origin::Table(rows, id) => {
                let mut read = || {
                    while self.heads.len() < AHEAD && rows.read(typing, *id, &mut row)? {
                        self.add(typing, *id, &mut row)?;
                    }
                    Ok(self.heads.len() == AHEAD)
                };
                let name = &typing.template(*id).name;
                read().map_err(|why: String| {
                    InputError::new_err(format!(
                        "row {} of the table of `{name}`, counted from 0: {why}",
                        self.count
                    ))
                })
            }
            Origin::Objects(objects, given, records) => Python::attach(|py| {
                for record in objects.bind(py).clone().take(AHEAD) {
                    let added = records.read(&record?, *given, false, &mut row);
                    added
                        .and_then(|id| self.add(typing, id, &mut row).map_err(InputError::new_err))
                        .map_err(|error| {
                            InputError::new_err(format!(
                                "record {}, counted from 0: {}",
                                self.count,
                                error.value(py)
                            ))
                        })?;
                }
                Ok(self.heads.len() == AHEAD)
            }),
        };
        self.origin = match has_more {
            Ok(true) => origin,
            ended => Origin::Ended(ended.err()),
        };
    }
}

impl Merger {
    /// Each input is a table or an iterable, with the template of its rows unless they name their own.
    pub fn new(
        typing: &Arc<Typing>,
        inputs: Vec<(Option<String>, Bound<'_, PyAny>)>,
    ) -> PyResult<Self> {
        let open = |(name, data): (Option<String>, Bound<PyAny>)| {
            let id =
                name.map(|name| typing.find(&name)).transpose().map_err(InputError::new_err)?;
            let origin = match (data.hasattr("__arrow_c_stream__")?, id) {
                (true, Some(id)) => Origin::Table(Box::new(Rows::open(&data, typing, id)?), id),
                (true, None) => {
                    return Err(InputError::new_err(
                        "a table needs its template; write `feed(Template=table)`",
                    ));
                }
                (false, _) => Origin::Objects(data.try_iter()?.unbind(), id, Records::new(typing)),
            };
            Ok(Source {
                origin,
                heads: VecDeque::new(),
                values: VecDeque::new(),
                time: NO_TIME,
                count: 0,
            })
        };
        Ok(Self {
            typing: Arc::clone(typing),
            sources: inputs.into_iter().map(open).collect::<PyResult<_>>()?,
        })
    }

    /// The next row, with its template.
    #[inline]
    pub fn next(&mut self) -> PyResult<Option<(TemplateId, impl ExactSizeIterator<Item = Value>)>> {
        let mut earliest = None::<(i64, usize)>;
        for (index, source) in self.sources.iter_mut().enumerate() {
            if source.heads.is_empty() && !matches!(source.origin, Origin::Ended(_)) {
                source.refill(&self.typing);
            }
            match (source.heads.front(), &mut source.origin) {
                (Some(&(.., time)), _) if earliest.is_none_or(|it| time < it.0) => {
                    earliest = Some((time, index))
                }
                (None, Origin::Ended(error)) => error.take().map_or(Ok(()), Err)?,
                _ => {}
            }
        }
        let source = earliest.map(|(_, index)| &mut self.sources[index]);
        Ok(source
            .and_then(|it| it.heads.pop_front().map(|(id, len, _)| (id, it.values.drain(..len)))))
    }
}
