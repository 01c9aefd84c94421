//! Distances, bearings, sectors and polygons.

use super::{Builtin, Outcome, expected, function, number};
use crate::space::{self, Metric, Polygon, Position};
use crate::value::Value;

pub(super) const ALL: &[Builtin] = &[
    function("distance", 4, 4, |args| distance(Metric::Plane, args)),
    function("geo-distance", 4, 4, |args| distance(Metric::Sphere, args)),
    function("bearing", 4, 4, |args| {
        let [from, to] = ends(Metric::Sphere, args)?;
        Ok(Value::float(space::bearing(from, to)))
    }),
    function("in-sector", 3, 3, |args| {
        let direction = space::compass(angle(&args[0])?);
        let mut ranges = space::sector(angle(&args[1])?, angle(&args[2])?);
        Ok(ranges.any(|[low, high]| (low..=high).contains(&direction)).into())
    }),
    function("in-polygon", 3, 3, |args| {
        let position = position(Metric::Sphere, args)?;
        Ok(polygon(&args[2])?.contains(position).into())
    }),
];

/// Why `value` can never be the argument `at` of the function `name`, if that is one of these.
pub fn refuse_argument(name: &str, at: usize, value: &Value) -> Option<String> {
    match (name, at) {
        ("in-polygon", 2) => polygon(value).err(),
        ("in-polygon" | "geo-distance" | "bearing", _) => {
            coordinate(Metric::Sphere, at % 2, value).err()
        }
        _ => None,
    }
}

fn polygon(value: &Value) -> Outcome<&Polygon> {
    match value.as_polygon() {
        Some(parsed) => parsed.as_ref().map_err(String::clone),
        None => Err(expected("a string such as \"POLYGON((lon lat, ...))\"", value)),
    }
}

fn distance(metric: Metric, args: &[Value]) -> Outcome {
    ends(metric, args).map(|[from, to]| Value::float(metric.distance(from, to)))
}

fn ends(metric: Metric, args: &[Value]) -> Outcome<[Position; 2]> {
    Ok([position(metric, args)?, position(metric, &args[2..])?])
}

fn position(metric: Metric, args: &[Value]) -> Outcome<Position> {
    Ok([coordinate(metric, 0, &args[0])?, coordinate(metric, 1, &args[1])?])
}

#[inline]
fn coordinate(metric: Metric, axis: usize, value: &Value) -> Outcome<f64> {
    let found = number(value)?.to_float();
    match (metric, axis) {
        _ if metric.allows(axis, found) => Ok(found),
        (Metric::Plane, _) => Err(expected("a finite number", value)),
        (Metric::Sphere, 0) => Err(out_of_range("latitude", 90, value)),
        (Metric::Sphere, _) => Err(out_of_range("longitude", 180, value)),
    }
}

#[cold]
fn out_of_range(what: &str, limit: u32, value: &Value) -> String {
    format!(
        "the {what} {value} is out of range (-{limit} to {limit}); if it stands for an unknown \
         position, rule that out first, as in `?x&:(<= -{limit} ?x {limit})`"
    )
}

fn angle(value: &Value) -> Outcome<f64> {
    coordinate(Metric::Plane, 0, value)
}
