//! The functions of space. A distance on the sphere is good to be compared, not to be printed, and
//! polygons are exact for coordinates with few binary digits.

#![expect(clippy::disallowed_methods, reason = "an oracle takes its functions from elsewhere")]

use super::functions::Function;
use super::value::Value;

const EARTH_RADIUS: f64 = 6_371_008.8;

/// A longitude and a latitude.
type Point = (f64, f64);

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "distance" => |v| {
            let (x, y) = (v[2].number()? - v[0].number()?, v[3].number()? - v[1].number()?);
            Some(Value::Float((x * x + y * y).sqrt()))
        },
        "geo-distance" => |v| {
            let (a, b) = (direction(position(v)?), direction(position(&v[2..])?));
            let chord = (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f64>().sqrt();
            Some(Value::Float(2.0 * EARTH_RADIUS * (chord / 2.0).min(1.0).asin()))
        },
        "in-polygon" => |v| {
            let Value::String(text) = &v[2] else { return None };
            Some(Value::boolean(in_polygon(position(v)?, text)))
        },
        _ => return None,
    })
}

fn position(values: &[Value]) -> Option<Point> {
    let (lat, lon) = (values[0].number()?, values[1].number()?);
    (lat.abs() <= 90.0 && lon.abs() <= 180.0).then_some((lon, lat))
}

fn direction((lon, lat): Point) -> [f64; 3] {
    let (lon, lat) = (lon.to_radians(), lat.to_radians());
    [lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()]
}

fn in_polygon((lon, lat): Point, text: &str) -> bool {
    let copies = [lon - 360.0, lon, lon + 360.0].map(|lon| (lon, lat));
    let polygon = |text: &str| {
        let rings = text.split('(').filter_map(|it| Some(ring(it.split_once(')')?.0)));
        let rings = Vec::from_iter(rings);
        let Some((outline, holes)) = rings.split_first() else { return false };
        let in_hole = |it| holes.iter().any(|hole| encloses(hole, it) && !touches(hole, it));
        copies.iter().any(|&it| encloses(outline, it) || touches(outline, it))
            && !copies.into_iter().any(in_hole)
    };
    text.split("((").map(|rings| format!("({rings}")).any(|rings| polygon(&rings))
}

/// A closed ring on a map that goes on beyond the date line.
fn ring(text: &str) -> Vec<Point> {
    let point = |pair: &str| {
        let number = |text: &str| text.parse::<f64>().expect("a coordinate is a number");
        let (lon, lat) = pair.trim().split_once(' ').expect("a point has two coordinates");
        (number(lon), number(lat))
    };
    let mut points = Vec::from_iter(text.split(',').map(point));
    let first = points[0];
    points.push(first);
    for place in 1..points.len() {
        points[place].0 -= 360.0 * ((points[place].0 - points[place - 1].0) / 360.0).round();
    }
    let (last, pole) = (points[points.len() - 1], 90f64.copysign(first.1));
    if last != first {
        points.extend([(last.0, pole), (first.0, pole), first]);
    }
    points
}

/// Positive if the point lies to the left of the edge.
fn side(edge: &[Point], (x, y): Point) -> f64 {
    let (a, b) = (edge[0], edge[1]);
    (b.0 - a.0) * (y - a.1) - (b.1 - a.1) * (x - a.0)
}

fn touches(ring: &[Point], point: Point) -> bool {
    ring.windows(2).any(|edge| {
        let (a, b, (x, y)) = (edge[0], edge[1], point);
        side(edge, point) == 0.0 && (a.0 - x) * (b.0 - x) + (a.1 - y) * (b.1 - y) <= 0.0
    })
}

/// Whether an odd number of edges lie due east of the point.
fn encloses(ring: &[Point], point: Point) -> bool {
    let lies_east = |edge: &&[Point]| {
        let (starts_above, ends_above) = (edge[0].1 > point.1, edge[1].1 > point.1);
        starts_above != ends_above && (side(edge, point) > 0.0) == ends_above
    };
    ring.windows(2).filter(lies_east).count() % 2 == 1
}
