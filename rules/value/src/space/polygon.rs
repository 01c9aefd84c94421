//! Polygons in well-known text. An edge is straight on a map of longitude and latitude, and goes the
//! shorter way round the Earth.

use std::str::FromStr;

use rstar::primitives::Line;
use rstar::{AABB, PointDistance, RTree};
use wkt::Wkt;
use wkt::types::LineString;

use super::{Extent, Metric, Position, eastward};

/// A point this many degrees from an edge is on it, since decimals are rounded when they are read.
const ON_EDGE: f64 = 1e-12;
const USAGE: &str = "write \"POLYGON((lon lat, lon lat, lon lat, ...))\"";

#[derive(Debug)]
pub struct Polygon {
    /// Each is an outline, and then its holes.
    parts: Vec<Vec<Ring>>,
    pub extent: Extent,
}

#[derive(Debug)]
struct Ring {
    /// From `[longitude, latitude]` to the same. None crosses the date line.
    edges: RTree<Line<[f64; 2]>>,
    /// The latitude of the pole that it goes round, if any.
    pole: Option<f64>,
    /// The ranges of its latitudes and longitudes, as in an [`Extent`].
    ranges: [[f64; 2]; 2],
}

#[derive(PartialEq)]
enum Side {
    Inside,
    Edge,
    Outside,
}

impl FromStr for Polygon {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        for part in read(text)? {
            let rings = part.rings().iter().map(Ring::new).collect::<Result<Vec<_>, _>>()?;
            parts.extend((!rings.is_empty()).then_some(rings));
        }
        let outlines = parts.iter().map(|rings| rings[0].ranges);
        let ranges = outlines.reduce(|[latitudes, longitudes], [more, further]| {
            let turns = 360.0 * ((further[0] - longitudes[0]) / 360.0).round();
            [widen(latitudes, more), widen(longitudes, further.map(|it| it - turns))]
        });
        let ranges = ranges.ok_or_else(|| format!("the polygon is empty; {USAGE}"))?;
        Ok(Self { parts, extent: Extent::of_ranges(ranges) })
    }
}

/// The parser also takes other shapes, which may nest without limit, and ignores what follows one.
fn read(text: &str) -> Result<Vec<wkt::types::Polygon>, String> {
    let (text, mut depth) = (text.trim(), 0);
    let starts =
        |word: &str| text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    let end = text.find(|sign| {
        depth += i32::from(sign == '(') - i32::from(sign == ')');
        sign == ')' && depth == 0
    });
    if end.is_some_and(|end| end + 1 < text.len()) {
        return Err(format!("there is text after the polygon's last bracket; {USAGE}"));
    }
    match (starts("POLYGON") || starts("MULTIPOLYGON")).then(|| Wkt::from_str(text)) {
        Some(Ok(Wkt::Polygon(only))) => Ok(vec![only]),
        Some(Ok(Wkt::MultiPolygon(all))) => Ok(all.into_inner().0),
        Some(Err(why)) => Err(format!("the polygon is not well formed ({why}); {USAGE}")),
        _ => Err(format!(
            "`{}` is not a POLYGON or a MULTIPOLYGON; {USAGE}",
            crate::diagnostic::excerpt(text)
        )),
    }
}

fn widen(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
    [a[0].min(b[0]), a[1].max(b[1])]
}

impl Polygon {
    pub fn contains(&self, position: Position) -> bool {
        self.parts.iter().any(|rings| {
            rings[0].side(position) != Side::Outside
                && rings[1..].iter().all(|hole| hole.side(position) != Side::Inside)
        })
    }
}

/// The corners of a ring, each once. It need not repeat the first at its end.
fn corners(ring: &LineString) -> Result<Vec<[f64; 2]>, String> {
    let mut all: Vec<_> = ring.coords().iter().map(|corner| [corner.x, corner.y]).collect();
    let allowed = |[x, y]: [f64; 2]| Metric::Sphere.allows(1, x) && Metric::Sphere.allows(0, y);
    if let Some([x, y]) = all.iter().find(|&&corner| !allowed(corner)) {
        return Err(format!(
            "the polygon's corner `{x} {y}` is out of range; write a longitude from -180 to 180, \
             and then a latitude from -90 to 90"
        ));
    }
    all.dedup();
    all.truncate(all.len() - usize::from(all.len() > 1 && all.first() == all.last()));
    if all.len() < 3 {
        return Err(format!("a ring of the polygon has fewer than three corners; {USAGE}"));
    }
    Ok(all)
}

impl Ring {
    fn new(ring: &LineString) -> Result<Self, String> {
        let corners = corners(ring)?;
        let corner = |at: usize| corners[at % corners.len()];
        let (mut edges, mut longitude, mut area) = (Vec::new(), corner(0)[0], 0.0);
        let mut ranges = [[corner(0)[1]; 2], [longitude; 2]];
        for at in 0..corners.len() {
            let (before, from, to, after) =
                (corner(at + corners.len() - 1), corner(at), corner(at + 1), corner(at + 2));
            // A ring that runs along the date line, and then from -180 to 180, spans the whole map.
            let spans_map =
                (to[0] - from[0]).abs() == 360.0 && (before[0] == from[0] || after[0] == to[0]);
            let east = if spans_map { to[0] - from[0] } else { eastward(from[0], to[0]) };
            if east == to[0] - from[0] {
                edges.push(Line::new(from, to));
            } else {
                let line = 180f64.copysign(from[0]);
                let share = if east == 0.0 { 0.0 } else { (line - from[0]) / east };
                let latitude = from[1] + share * (to[1] - from[1]);
                edges.extend([Line::new(from, [line, latitude]), Line::new([-line, latitude], to)]);
            }
            (longitude, area) = (longitude + east, area + east * (from[1] + to[1]));
            ranges = [widen(ranges[0], [to[1]; 2]), widen(ranges[1], [longitude; 2])];
        }
        let turned = longitude - corner(0)[0];
        let pole = (turned.abs() > 180.0).then(|| 90f64.copysign(area * turned + 0.0));
        ranges[0] = pole.map_or(ranges[0], |pole| widen(ranges[0], [pole; 2]));
        // A pole has every longitude.
        if ranges[0].iter().any(|latitude| latitude.abs() == 90.0) {
            ranges[1] = [-180.0, 180.0];
        }
        edges.retain(|edge| edge.length_2() > 0.0);
        Ok(Self { edges: RTree::bulk_load(edges), pole, ranges })
    }

    /// Counts the edges due north of the position.
    fn side(&self, [latitude, longitude]: Position) -> Side {
        let bounds = self.edges.root().envelope();
        if latitude.abs() == 90.0 {
            return match [bounds.lower()[1], bounds.upper()[1]].contains(&latitude) {
                true => Side::Edge,
                false if self.pole == Some(latitude) => Side::Inside,
                false => Side::Outside,
            };
        }
        let north_of = |x: f64| {
            let ray = AABB::from_corners([x - ON_EDGE, latitude - ON_EDGE], [x + ON_EDGE, 91.0]);
            self.edges.locate_in_envelope_intersecting(ray)
        };
        let touches = |edge: &Line<_>, x| edge.distance_2(&[x, latitude]) <= ON_EDGE * ON_EDGE;
        let x = if longitude == 180.0 { -180.0 } else { longitude };
        if x == -180.0 && north_of(180.0).any(|edge| touches(edge, 180.0)) {
            return Side::Edge;
        }
        let mut inside = self.pole == Some(90.0);
        for edge @ Line { from, to } in north_of(x) {
            if touches(edge, x) {
                return Side::Edge;
            }
            inside ^= (from[0] <= x) != (to[0] <= x)
                && from[1] + (x - from[0]) / (to[0] - from[0]) * (to[1] - from[1]) > latitude;
        }
        if inside { Side::Inside } else { Side::Outside }
    }
}
