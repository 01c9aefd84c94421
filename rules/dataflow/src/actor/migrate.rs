//! Reads actors that were saved in format version 1. Nothing else knows their layout.
//!
//! Their nodes and memories have the numbers that they have today, so this only moves fields, and
//! fills in those that did not exist.

use ciborium::Value as Cbor;
use rete_engine::{Line, State};
use rete_value::Value;
use rete_value::pack::{Malformed, Pack, Reader};
use rete_value::time::Stamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::gate::Gate;
use super::{Summary, WireError};

pub(super) const VERSION: u8 = 1;

type Outcome<T = Cbor> = Result<T, Malformed>;
/// A timer: its time, its serial, its lane and its item.
type Timer = ((i64, u64), (u32, u32));

const UNEXPECTED: Malformed = Malformed("it is no actor of version 1");

/// The id, the role and the alignment of an actor.
pub(super) fn actor<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    let malformed = |error: &dyn std::fmt::Display| WireError::Malformed(error.to_string());
    let mut actor: Cbor = ciborium::from_reader(bytes).map_err(|error| malformed(&error))?;
    upgrade(&mut actor).map_err(|error| malformed(&error))?;
    let mut bytes = Vec::new();
    ciborium::into_writer(&actor, &mut bytes).map_err(|error| malformed(&error))?;
    ciborium::from_reader(bytes.as_slice()).map_err(|error| malformed(&error))
}

fn upgrade(actor: &mut Cbor) -> Outcome<()> {
    drop_ranks(actor)?;
    let role = actor.as_array_mut().and_then(|parts| parts.get_mut(1)).ok_or(UNEXPECTED)?;
    if let Some(gate) = field(role, "Gate") {
        let watermark = map(["greatest", "idled"].map(|name| (name, take(gate, name))));
        set(gate, "watermark", watermark);
        fill(gate, encoded(&Gate::default())?);
    } else if let Some(output) = field(role, "Output") {
        set(output, "summary", encoded(&Summary::default())?);
    } else {
        let old = field(role, "Matcher").and_then(|it| field(it, "state")).ok_or(UNEXPECTED)?;
        *old = state(old)?;
    }
    Ok(())
}

/// Lines had a rank where they now have the length of their position.
fn drop_ranks(item: &mut Cbor) -> Outcome<()> {
    if field(item, "text").is_some()
        && let Some(heads) = field(item, "heads")
    {
        *heads =
            packed(unpacked::<Line>(heads)?.into_iter().map(|line| Line { position: 0, ..line }));
    }
    match item {
        Cbor::Array(items) => items.iter_mut().try_for_each(drop_ranks),
        Cbor::Map(fields) => fields.iter_mut().try_for_each(|(_, item)| drop_ranks(item)),
        _ => Ok(()),
    }
}

fn state(old: &mut Cbor) -> Outcome {
    let facts = field(old, "facts").and_then(|it| field(it, "slab")).ok_or(UNEXPECTED)?;
    // Nine ids and counts, the serial and the address. No fact knew which layer had made it.
    type Three = (u32, (u32, u32));
    let headers = unpacked::<((Three, (Three, Three)), (u64, u64))>(facts)?;
    // The fifth was its successor, where it now has its alpha memories.
    let upgraded = |((first, ((tokens, (_, supports)), links)), numbers)| {
        (((first, ((tokens, (0u32, supports)), links)), numbers), (u32::MAX, 0u64))
    };
    *facts = packed(headers.into_iter().map(upgraded));

    let mut operators = take(old, "operators");
    let memory = map(["facts", "globals", "stamp", "overrun"].map(|name| (name, take(old, name))));
    let mut matches = map([
        ("expiry", expiry(take(old, "expiry"))?),
        ("windows", timers(take(&mut operators, "views"))?),
        ("closed_windows", timers(take(&mut operators, "closed_views"))?),
        ("arrivals", take(&mut operators, "arrivals")),
        ("materializations", take(old, "standings")),
        ("maxima", take(old, "ceilings")),
    ]);
    for name in ["tokens", "supports", "errors", "history"] {
        set(&mut matches, name, take(old, name));
    }
    let mut new =
        map([("memory", memory), ("matches", matches), ("operators", each_operator(operators)?)]);
    fill(&mut new, encoded(&State::default())?);
    Ok(new)
}

fn each_operator(mut old: Cbor) -> Outcome {
    if old.is_null() {
        return Ok(old);
    }
    let (mut graphs, mut sessions) = (take(&mut old, "graphs"), take(&mut old, "inferences"));
    // One queue woke both aggregates and event graphs. Each ignores the timers of the other.
    let wakes = timers(take(&mut old, "wakes"))?;
    let mut groups = take(&mut old, "groups");
    rename(&mut groups, "alarm", "timer");
    totals(&mut groups);
    let aggregate = map([
        ("groups", groups),
        ("members", take(&mut old, "members")),
        ("admitted", take(&mut old, "admitted")),
        ("heap_bytes", 0.into()),
        ("windows", Cbor::Array(Vec::new())),
        ("wakes", wakes.clone()),
        ("emptied", take(&mut old, "emptied_groups")),
    ]);
    let limits = map([
        ("marks", take(&mut old, "marks")),
        ("pauses", timers(take(&mut old, "pauses"))?),
        ("emptied", take(&mut old, "emptied_marks")),
    ]);
    rename(&mut graphs, "duty", "task");
    set(&mut graphs, "wakes", wakes);
    set(&mut graphs, "timeouts", Cbor::Array(Vec::new()));
    queues(field(&mut graphs, "queues").ok_or(UNEXPECTED)?)?;
    for (operator, names) in
        [(&mut graphs, ["absences", "deadlines"]), (&mut sessions, ["wakes", "closes"])]
    {
        for name in names {
            let flat = timers(take(operator, name))?;
            set(operator, name, flat);
        }
    }
    set(&mut sessions, "packed", Cbor::Bytes(Vec::new()));
    let latest = map([("keys", take(&mut old, "latest"))]);
    let all = [
        ("latest", latest),
        ("aggregate", aggregate),
        ("limits", limits),
        ("on", graphs),
        ("fuzzy", sessions),
    ];
    Ok(map(all.map(|(name, state)| {
        let mut bytes = Vec::new();
        let is_written = !state.is_null() && ciborium::into_writer(&state, &mut bytes).is_ok();
        (name, if is_written { bytes.into() } else { Cbor::Null })
    })))
}

/// Every total had a detail, and that of a sum had its integers.
fn totals(item: &mut Cbor) {
    if let Some(detail) = field(item, "detail") {
        let integers = field(detail, "Sum").map_or(0.into(), |sum| take(sum, "integers"));
        if detail.is_text() {
            *detail = Cbor::Null;
        }
        return set(item, "integers", integers);
    }
    match item {
        Cbor::Array(items) => items.iter_mut().for_each(totals),
        Cbor::Map(fields) => fields.iter_mut().for_each(|(_, item)| totals(item)),
        _ => {}
    }
}

/// No waiting occurrence had a run that could be cut.
fn queues(queues: &mut Cbor) -> Outcome<()> {
    type Moment = (i64, (i64, u64));
    type Place = (u64, (Stamp, (u32, (u32, u32))));
    type Occurrence = ((Moment, Moment), (i64, (Vec<Value>, Vec<(u64, u64)>)));
    set(queues, "causes", Cbor::Map(Vec::new()));
    set(queues, "packed", Cbor::Bytes(Vec::new()));
    let entries = field(queues, "entries")
        .and_then(|it| field(it, "items")?.as_array_mut())
        .ok_or(UNEXPECTED)?;
    for entry in entries.iter_mut().filter_map(Cbor::as_bytes_mut) {
        let mut rest = Reader(entry);
        <(Place, Occurrence)>::unpack(&mut rest)?;
        let end = entry.len() - rest.0.len();
        entry.insert(end, 0);
    }
    Ok(())
}

/// Timers were saved as lanes, and a heap with the first of each lane and those out of order.
fn timers(mut old: Cbor) -> Outcome {
    let mut all = Vec::<Timer>::new();
    for lane in items(take(&mut old, "lanes")) {
        all.extend(unpacked::<Timer>(&lane)?);
    }
    for entry in items(take(&mut old, "heap")) {
        if let [timer, Cbor::Bool(false)] = &items(entry)[..] {
            all.extend(unpacked::<Timer>(timer)?);
        }
    }
    Ok(packed(all))
}

/// Expiries had a queue of their own, with a list for each lifetime and a heap.
fn expiry(mut old: Cbor) -> Outcome {
    let (queues, mut all) = (items(take(&mut old, "queues")), Vec::<Timer>::new());
    let spare = queues.len() as u32;
    for (mut queue, lane) in queues.into_iter().zip(0..) {
        let entries = unpacked::<(i64, (u64, u32))>(&take(&mut queue, "entries"))?;
        all.extend(
            entries.into_iter().map(|(time, (serial, fact))| ((time, serial), (lane, fact))),
        );
    }
    for mut due in items(take(&mut old, "out_of_order")) {
        let numbers =
            Cbor::Array(["time", "serial", "fact"].map(|name| take(&mut due, name)).into());
        let (time, serial, fact) = numbers.deserialized().map_err(|_| UNEXPECTED)?;
        all.push(((time, serial), (spare, fact)));
    }
    Ok(packed(all))
}

fn field<'a>(map: &'a mut Cbor, name: &str) -> Option<&'a mut Cbor> {
    map.as_map_mut()?.iter_mut().find(|(key, _)| key.as_text() == Some(name)).map(|(_, item)| item)
}

/// Null if it is not there.
fn take(map: &mut Cbor, name: &str) -> Cbor {
    field(map, name).map_or(Cbor::Null, |item| std::mem::replace(item, Cbor::Null))
}

/// Adds or replaces a field, unless `item` is null.
fn set(map: &mut Cbor, name: &str, item: Cbor) {
    if let Some(fields) = map.as_map_mut().filter(|_| !item.is_null()) {
        fields.retain(|(key, _)| key.as_text() != Some(name));
        fields.push((name.into(), item));
    }
}

fn map<const N: usize>(fields: [(&str, Cbor); N]) -> Cbor {
    let mut map = Cbor::Map(Vec::new());
    fields.into_iter().for_each(|(name, item)| set(&mut map, name, item));
    map
}

/// Gives a map, and the maps in it, the fields of `defaults` that they lack.
fn fill(map: &mut Cbor, defaults: Cbor) {
    for (name, default) in defaults.into_map().unwrap_or_default() {
        let name = name.as_text().unwrap_or_default();
        match field(map, name) {
            Some(item) => fill(item, default),
            None => set(map, name, default),
        }
    }
}

fn rename(item: &mut Cbor, old: &str, new: &str) {
    let value = take(item, old);
    set(item, new, value);
    match item {
        Cbor::Array(items) => items.iter_mut().for_each(|item| rename(item, old, new)),
        Cbor::Map(fields) => fields.iter_mut().for_each(|(_, item)| rename(item, old, new)),
        _ => {}
    }
}

fn items(list: Cbor) -> Vec<Cbor> {
    list.into_array().unwrap_or_default()
}

fn encoded(value: &impl Serialize) -> Outcome {
    Cbor::serialized(value).map_err(|_| UNEXPECTED)
}

fn unpacked<T: Pack>(list: &Cbor) -> Outcome<Vec<T>> {
    let mut from = Reader(list.as_bytes().ok_or(UNEXPECTED)?);
    std::iter::from_fn(|| (!from.0.is_empty()).then(|| T::unpack(&mut from))).collect()
}

fn packed<T: Pack>(items: impl IntoIterator<Item = T>) -> Cbor {
    let mut bytes = Vec::new();
    items.into_iter().for_each(|item| item.pack(&mut bytes));
    bytes.into()
}
