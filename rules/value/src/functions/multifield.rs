//! Multifields. Positions count from 1.

use std::collections::HashSet;

use super::{Builtin, MANY, Outcome, fields, function, integer};
use crate::value::{MAX_FIELDS, Value};

pub(super) const ALL: &[Builtin] = &[
    function("create$", 0, MANY, collect),
    function("length$", 1, 1, |args| Ok(Value::int(fields(&args[0])?.len() as i64))),
    function("nth$", 2, 2, nth),
    function("member$", 2, 2, member),
    function("first$", 1, 1, |args| part(&args[0], 1, 1)),
    function("rest$", 1, 1, |args| part(&args[0], 2, i64::MAX)),
    function("subseq$", 3, 3, |args| part(&args[0], integer(&args[1])?, integer(&args[2])?)),
    function("delete$", 3, 3, replace),
    function("replace$", 4, MANY, replace),
    function("insert$", 3, MANY, insert),
    function("delete-member$", 2, MANY, delete_members),
    function("replace-member$", 3, MANY, replace_members),
    function("subsetp", 2, 2, |args| Ok(set(&args[0])?.is_subset(&set(&args[1])?).into())),
    function("union$", 0, MANY, union),
    function("intersection$", 0, MANY, |args| select(args, true)),
    function("difference$", 1, MANY, |args| select(args, false)),
];

fn join<'a>(parts: impl Iterator<Item = &'a [Value]> + Clone) -> Outcome {
    let length = parts.clone().map(<[Value]>::len).sum();
    if length > MAX_FIELDS {
        return Err(format!(
            "the multifield would have more than the limit of {MAX_FIELDS} fields"
        ));
    }
    let mut all = Vec::with_capacity(length);
    parts.for_each(|part| all.extend_from_slice(part));
    Ok(Value::multi(all))
}

/// One multifield of all the fields of `values`.
pub fn collect(values: &[Value]) -> Outcome {
    match values {
        [only] if only.as_multi().is_some() => Ok(only.clone()),
        _ => join(values.iter().map(Value::fields)),
    }
}

fn splice(before: &[Value], new: &[Value], after: &[Value]) -> Outcome {
    join([before].into_iter().chain(new.iter().map(Value::fields)).chain([after]))
}

fn nth(args: &[Value]) -> Outcome {
    let index = integer(&args[0])?.wrapping_sub(1) as usize;
    Ok(fields(&args[1])?.get(index).cloned().unwrap_or(Value::NIL))
}

fn find(within: &[Value], run: &[Value]) -> Option<usize> {
    (0..within.len()).find(|&at| within[at..].starts_with(run))
}

fn member(args: &[Value]) -> Outcome {
    let run = args[0].fields();
    Ok(match find(fields(&args[1])?, run).map(|at| at as i64) {
        Some(at) if run.len() == 1 => Value::int(at + 1),
        Some(at) => Value::multi([Value::int(at + 1), Value::int(at + run.len() as i64)]),
        None => Value::FALSE,
    })
}

fn part(whole: &Value, from: i64, to: i64) -> Outcome {
    let all = fields(whole)?;
    let end = to.clamp(0, all.len() as i64) as usize;
    Ok(Value::multi(all.get(from.max(1) as usize - 1..end).unwrap_or_default()))
}

fn replace(args: &[Value]) -> Outcome {
    let (all, from, to) = (fields(&args[0])?, integer(&args[1])?, integer(&args[2])?);
    if from < 1 || to < from || to > all.len() as i64 {
        return Err(format!("the range {from} to {to} is not within 1 to {}", all.len()));
    }
    splice(&all[..from as usize - 1], &args[3..], &all[to as usize..])
}

fn insert(args: &[Value]) -> Outcome {
    let (all, at) = (fields(&args[0])?, integer(&args[1])?);
    if at < 1 {
        return Err(format!("positions count from 1, so there is no position {at}"));
    }
    let (before, after) = all.split_at(all.len().min(at as usize - 1));
    splice(before, &args[2..], after)
}

/// The length of the first of `runs` that `all` starts with.
fn leading(all: &[Value], runs: &[Value]) -> Option<usize> {
    runs.iter()
        .map(Value::fields)
        .find(|run| !run.is_empty() && all.starts_with(run))
        .map(<[Value]>::len)
}

fn delete_members(args: &[Value]) -> Outcome {
    let mut all = fields(&args[0])?.to_vec();
    if args[1..].iter().all(|run| run.fields().len() <= 1) {
        all.retain(|field| leading(std::slice::from_ref(field), &args[1..]).is_none());
    }
    // Deleting a run can bring another together.
    while let Some(run) =
        (0..all.len()).find_map(|at| Some(at..at + leading(&all[at..], &args[1..])?))
    {
        all.drain(run);
    }
    Ok(Value::multi(all))
}

fn replace_members(args: &[Value]) -> Outcome {
    let (mut rest, mut parts) = (fields(&args[0])?, Vec::new());
    while !rest.is_empty() {
        let found = leading(rest, &args[2..]);
        parts.push(if found.is_some() { args[1].fields() } else { &rest[..1] });
        rest = &rest[found.unwrap_or(1)..];
    }
    join(parts.into_iter())
}

fn set(value: &Value) -> Outcome<HashSet<&Value>> {
    Ok(fields(value)?.iter().collect())
}

fn distinct<'a>(all: impl Iterator<Item = &'a Value>) -> Outcome {
    let mut seen = HashSet::new();
    collect(&all.filter(|field| seen.insert(*field)).cloned().collect::<Vec<_>>())
}

fn union(args: &[Value]) -> Outcome {
    distinct(args.iter().map(fields).collect::<Outcome<Vec<_>>>()?.into_iter().flatten())
}

/// The fields of the first argument that are in all the others, or in none of them.
fn select(args: &[Value], inside: bool) -> Outcome {
    let Some((first, others)) = args.split_first() else { return Ok(Value::multi([])) };
    let others = others.iter().map(set).collect::<Outcome<Vec<_>>>()?;
    distinct(
        fields(first)?
            .iter()
            .filter(|field| others.iter().all(|other| other.contains(field) == inside)),
    )
}
