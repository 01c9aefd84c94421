//! The region of a pattern: a few boxes, in one of which lies every fact that its rule can use.

use rete_value::address::Prefix;
use rete_value::functions::RequiredText;
use std::collections::HashMap;
use std::sync::Arc;

use rete_value::Value;
use rete_value::space::{self, Extent, Metric, Position};

use super::needs::Need;
use crate::program::{Expr, Op, Pattern, Place};

/// With fewer bounded patterns on a template, trying each costs no more than an index does.
const MIN_PATTERNS: usize = 16;
/// The most boxes of one region. A choice that would make more is left to the test.
const MAX_ZONES: usize = 64;
/// A distance or bearing is an axis of its own if one in this many zones has it.
const COMMON: usize = 8;

/// A number that is read or computed from one fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Measure {
    Column(u32),
    /// The first coordinate of a position (0) or the second, in a column.
    Coordinate(Metric, usize, u32),
    /// A column as a direction.
    Direction(u32),
    Distance(Metric, Sight),
    /// Whether it is taken from the fixed position, or towards it.
    Bearing(bool, Sight),
    /// An IP address in a column, rounded.
    Address(u32),
}

/// A position in two columns, and the bits of a fixed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sight([u32; 2], [u64; 2]);

/// A box: columns with their only value, measures with their closed range, and columns with what their
/// text must hold.
#[derive(Clone, Debug, Default)]
pub struct Zone {
    pub values: Vec<(u32, Value)>,
    pub ranges: Vec<(Measure, [f64; 2])>,
    pub texts: Vec<(u32, Arc<RequiredText>)>,
}

impl Measure {
    /// None if a test of it must fail for this row.
    #[inline]
    pub fn of(self, row: &[Value]) -> Option<f64> {
        let number = |column: u32| Some(row.get(column as usize)?.as_number()?.to_float());
        let coordinate =
            |metric: Metric, axis, column| number(column).filter(|&it| metric.allows(axis, it));
        let ends = |metric, Sight([first, second], fixed)| {
            Some((
                fixed.map(f64::from_bits),
                [coordinate(metric, 0, first)?, coordinate(metric, 1, second)?],
            ))
        };
        match self {
            Self::Column(column) => number(column),
            Self::Address(column) => {
                Some(Prefix::of_address(row.get(column as usize)?).ok()?.first as f64)
            }
            Self::Coordinate(metric, axis, column) => coordinate(metric, axis, column),
            Self::Direction(column) => coordinate(Metric::Plane, 0, column).map(space::compass),
            Self::Distance(metric, sight) => {
                ends(metric, sight).map(|(a, b)| metric.distance(a, b))
            }
            Self::Bearing(true, sight) => {
                ends(Metric::Sphere, sight).map(|(a, b)| space::bearing(a, b))
            }
            Self::Bearing(false, sight) => {
                ends(Metric::Sphere, sight).map(|(a, b)| space::bearing(b, a))
            }
        }
    }

    fn is_computed(self) -> bool {
        matches!(self, Self::Distance(..) | Self::Bearing(..))
    }
}

impl Zone {
    fn of(ranges: impl IntoIterator<Item = (Measure, [f64; 2])>) -> Self {
        Self { ranges: ranges.into_iter().collect(), ..Self::default() }
    }

    fn is_everything(&self) -> bool {
        self.values.is_empty() && self.ranges.is_empty() && self.texts.is_empty()
    }

    fn narrow(&mut self, other: &Self) {
        self.values.extend_from_slice(&other.values);
        self.texts.extend_from_slice(&other.texts);
        for &(measure, [low, high]) in &other.ranges {
            match self.ranges.iter_mut().find(|(own, _)| *own == measure) {
                Some((_, own)) => *own = [own[0].max(low), own[1].min(high)],
                None => self.ranges.push((measure, [low, high])),
            }
        }
    }
}

/// Narrows `zones` to what also lies in one of `others`.
fn intersect(zones: &mut Vec<Zone>, others: &[Zone]) {
    if let [only] = others {
        zones.iter_mut().for_each(|zone| zone.narrow(only));
    } else if zones.len() * others.len() <= MAX_ZONES && !others.iter().any(Zone::is_everything) {
        let both = |zone: &Zone, other| {
            let mut zone = zone.clone();
            zone.narrow(other);
            zone
        };
        *zones =
            zones.iter().flat_map(|zone| others.iter().map(|other| both(zone, other))).collect();
    }
}

fn boxes(metric: Metric, extent: Extent, columns: [u32; 2]) -> Vec<Zone> {
    let [first, second] = [0, 1].map(|axis| Measure::Coordinate(metric, axis, columns[axis]));
    let ranges = if metric == Metric::Sphere { extent.longitudes() } else { vec![extent.0[1]] };
    ranges.into_iter().map(|range| Zone::of([(first, extent.0[0]), (second, range)])).collect()
}

/// Empty if `needs` say nothing of the pattern's own columns.
pub(super) fn find(pattern: &Pattern, needs: &[Need]) -> Vec<Zone> {
    let mut zones = Columns(pattern).all(needs);
    zones.retain(|zone| !zone.is_everything());
    zones
}

struct Columns<'a>(&'a Pattern);

impl Columns<'_> {
    fn column(&self, expr: &Expr) -> Option<u32> {
        let Op::Field { place: place @ Place { pattern, column }, .. } = expr.op else {
            return None;
        };
        let joined = || self.0.joins.iter().find(|(_, other)| *other == place).map(|(own, _)| *own);
        (pattern == self.0.id).then_some(column).or_else(joined).filter(|&it| it < self.0.direct)
    }

    fn sight(&self, metric: Metric, own: &[Expr], fixed: &[Expr]) -> Option<Sight> {
        let bits = |axis: usize| {
            Some(fixed[axis].as_float().filter(|&it| metric.allows(axis, it))?.to_bits())
        };
        Some(Sight([self.column(&own[0])?, self.column(&own[1])?], [bits(0)?, bits(1)?]))
    }

    fn measure(&self, expr: &Expr) -> Option<Measure> {
        let Some((name, args @ [_, _, _, _])) = expr.as_call() else {
            return self.column(expr).map(Measure::Column);
        };
        let (metric, (a, b)) = (Metric::of_function(name), args.split_at(2));
        let space = metric.or((name == "bearing").then_some(Metric::Sphere))?;
        let outward = self.sight(space, b, a);
        let sight = outward.or_else(|| self.sight(space, a, b))?;
        Some(
            metric.map_or(Measure::Bearing(outward.is_some(), sight), |it| {
                Measure::Distance(it, sight)
            }),
        )
    }

    fn all(&self, needs: &[Need]) -> Vec<Zone> {
        let mut zones = vec![Zone::default()];
        needs
            .iter()
            .filter_map(|need| self.one(need))
            .for_each(|more| intersect(&mut zones, &more));
        zones
    }

    fn one(&self, need: &Need) -> Option<Vec<Zone>> {
        let range = |measured, range: [f64; 2]| {
            let measure = self.measure(measured)?;
            // A distance may round differently when its ends change places.
            let slack = if measure.is_computed() { 1e-9 } else { 0.0 };
            let range = [
                range[0] * (1.0 - slack * range[0].signum()),
                range[1] * (1.0 + slack * range[1].signum()),
            ];
            Some(vec![Zone::of([(measure, range)])])
        };
        let value = |field, constant: &Expr| {
            let values = vec![(self.column(field)?, constant.as_constant()?.clone())];
            Some(vec![Zone { values, ..Zone::default() }])
        };
        match need {
            Need::Any(lists) => Some(lists.iter().flat_map(|list| self.all(list)).collect()),
            Need::Same(a, b) => value(a, b).or_else(|| value(b, a)),
            Need::AtMost(a, b) => match a.as_float() {
                Some(low) => range(b, [low, f64::INFINITY]),
                None => range(a, [f64::NEG_INFINITY, b.as_float()?]),
            },
            Need::Holds("in-sector", args) => {
                let measure = match self.measure(&args[0])? {
                    Measure::Column(column) => Measure::Direction(column),
                    bearing @ Measure::Bearing(..) => bearing,
                    _ => return None,
                };
                let edge = |at: usize| args[at].as_float().filter(|it| it.is_finite());
                Some(
                    space::sector(edge(1)?, edge(2)?).map(|it| Zone::of([(measure, it)])).collect(),
                )
            }
            Need::Holds("in-polygon", args) => {
                let extent = args[2].as_constant()?.as_polygon()?.as_ref().ok()?.extent;
                Some(boxes(
                    Metric::Sphere,
                    extent,
                    [self.column(&args[0])?, self.column(&args[1])?],
                ))
            }
            Need::Holds("in-cidr", args) => {
                let range = Prefix::of_range(args[1].as_constant()?).ok()?;
                let ends = [range.first as f64, range.last() as f64];
                Some(vec![Zone::of([(Measure::Address(self.column(&args[0])?), ends)])])
            }
            Need::Holds(name, args) if let [a, b] = &args[..] => {
                let (at, required) = RequiredText::of(name, [a.as_constant(), b.as_constant()])?;
                Some(vec![Zone {
                    texts: vec![(self.column(&args[at])?, required.into())],
                    ..Zone::default()
                }])
            }
            Need::Holds(..) | Need::AtMostOrFails(..) => None,
        }
    }
}

/// Completes the regions of the bounded `patterns` of one template.
///
/// Rings and sectors around one place, such as a radar, are best told apart by distance and bearing.
/// Circles around many places become boxes of coordinates, which need no computing.
pub(super) fn settle(patterns: &mut [&mut Pattern]) {
    if patterns.len() < MIN_PATTERNS {
        return patterns.iter_mut().for_each(|pattern| pattern.region.clear());
    }
    let (mut uses, mut zones) = (HashMap::<Measure, usize>::new(), 0);
    for zone in patterns.iter().flat_map(|pattern| &pattern.region) {
        zones += 1;
        let computed = zone.ranges.iter().filter(|(measure, _)| measure.is_computed());
        computed.for_each(|(measure, _)| *uses.entry(*measure).or_default() += 1);
    }
    let is_rare = |measure: &Measure| uses.get(measure).is_some_and(|uses| uses * COMMON < zones);
    for pattern in patterns {
        for mut zone in std::mem::take(&mut pattern.region) {
            let rare: Vec<_> =
                zone.ranges.extract_if(.., |(measure, _)| is_rare(measure)).collect();
            let mut zones = vec![zone];
            for (measure, [_, radius]) in rare {
                if let Measure::Distance(metric, Sight(columns, centre)) = measure
                    && radius < f64::INFINITY
                {
                    let centre: Position = centre.map(f64::from_bits);
                    intersect(
                        &mut zones,
                        &boxes(metric, Extent::of_circle(metric, centre, radius), columns),
                    );
                }
            }
            pattern.region.extend(zones);
        }
        if pattern.region.iter().any(Zone::is_everything) {
            pattern.region.clear();
        }
    }
}
