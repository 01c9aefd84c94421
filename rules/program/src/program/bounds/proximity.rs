//! The proximity of a join: a fact and a partial match can pair only if their footprints are close.

use rete_value::space::Metric;

use super::needs::Need;
use crate::program::{Expr, Op};

/// No pair matches whose centres are further apart than both reaches and the margin together.
#[derive(Clone, Debug)]
pub struct Proximity {
    pub metric: Metric,
    /// That of the conditions before the pattern, and that of the pattern.
    pub sides: [Footprint; 2],
    pub margin: f64,
    /// Whether a pair also matches if the test fails on it.
    pub admits_faults: bool,
}

#[derive(Clone, Debug)]
pub struct Footprint {
    pub shape: Shape<Expr>,
    /// Its reach is the sum of these products, of which a negative one counts as 0.
    pub reach: Vec<(f64, Expr)>,
}

#[derive(Clone, Debug)]
pub enum Shape<T> {
    Point([T; 2]),
    Polygon(T),
    /// The two sides of `in-cidr`, which have no metric and no reach.
    Address(T),
    Range(T),
}

impl<T> Shape<T> {
    pub fn parts(&self) -> &[T] {
        match self {
            Self::Point(both) => both,
            Self::Polygon(text) | Self::Address(text) | Self::Range(text) => {
                std::slice::from_ref(text)
            }
        }
    }

    #[inline]
    pub fn is_prefix(&self) -> bool {
        matches!(self, Self::Address(_) | Self::Range(_))
    }

    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> Shape<U> {
        match self {
            Self::Point(both) => Shape::Point(both.each_ref().map(change)),
            Self::Polygon(text) => Shape::Polygon(change(text)),
            Self::Address(text) => Shape::Address(change(text)),
            Self::Range(text) => Shape::Range(change(text)),
        }
    }
}

impl Footprint {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.shape.parts().iter().chain(self.reach.iter().map(|(_, term)| term))
    }
}

/// The proximity of the join with the pattern `id`. Of several, the last is written first.
pub(super) fn find(id: u32, needs: &[Need]) -> Option<Proximity> {
    let point = |args: &[Expr]| Shape::Point([args[0].clone(), args[1].clone()]);
    needs.iter().rev().find_map(|need| match need {
        Need::AtMost(distance, radius) | Need::AtMostOrFails(distance, radius) => {
            let (name, args) = distance.as_call()?;
            let metric = Metric::of_function(name)?;
            let found = between(id, metric, [point(args), point(&args[2..])], Some(radius))?;
            Some(Proximity { admits_faults: matches!(need, Need::AtMostOrFails(..)), ..found })
        }
        Need::Holds("in-polygon", args) => {
            between(id, Metric::Sphere, [point(args), Shape::Polygon(args[2].clone())], None)
        }
        Need::Holds("in-cidr", args) => between(
            id,
            Metric::Plane,
            [Shape::Address(args[0].clone()), Shape::Range(args[1].clone())],
            None,
        ),
        _ => None,
    })
}

/// Whether `expr` can be computed from the patterns before `id` (`side` 0), or from that one alone.
fn is_of_side(expr: &Expr, id: u32, side: usize) -> bool {
    let fits = |pattern| if side == 0 { pattern < id } else { pattern == id };
    !expr.any(&|op| matches!(op, Op::Field { place, .. } if !fits(place.pattern)))
}

fn between(
    id: u32,
    metric: Metric,
    mut shapes: [Shape<Expr>; 2],
    radius: Option<&Expr>,
) -> Option<Proximity> {
    let in_order = |shapes: &[Shape<Expr>; 2]| {
        (0..2).all(|side| shapes[side].parts().iter().all(|part| is_of_side(part, id, side)))
    };
    if !in_order(&shapes) {
        shapes.reverse();
    }
    in_order(&shapes).then_some(())?;
    let sides = shapes.map(|shape| Footprint { shape, reach: Vec::new() });
    let mut found = Proximity { metric, sides, margin: 0.0, admits_faults: false };
    radius.into_iter().try_for_each(|radius| found.add_reach(id, 1.0, radius))?;
    let varies = |side: &Footprint| side.exprs().any(|it| it.as_constant().is_none());
    found.sides.iter().all(varies).then_some(found)
}

impl Proximity {
    /// Adds at least `factor` times `expr` to the reaches and the margin.
    fn add_reach(&mut self, id: u32, factor: f64, expr: &Expr) -> Option<()> {
        if expr.as_constant().is_some() {
            self.margin += Self::bound(factor, expr.as_float()?);
        } else if let Some(side) = (0..2).find(|&side| is_of_side(expr, id, side)) {
            self.sides[side].reach.push((factor, expr.clone()));
        } else {
            match expr.as_call()? {
                ("+" | "max" | "min", terms) => {
                    terms.iter().try_for_each(|it| self.add_reach(id, factor, it))?
                }
                ("-", [first, rest @ ..]) => {
                    self.add_reach(id, factor, first)?;
                    rest.iter().try_for_each(|it| self.add_reach(id, -factor, it))?;
                }
                ("*", [a, b]) if let Some(a) = a.as_float() => self.add_reach(id, factor * a, b)?,
                ("*", [a, b]) => self.add_reach(id, factor * b.as_float()?, a)?,
                ("/", [a, b]) => self.add_reach(id, factor / b.as_float()?, a)?,
                _ => return None,
            }
        }
        Some(())
    }

    /// What the product adds to a reach. Where integers might wrap around, nothing is out of reach.
    #[inline]
    pub fn bound(factor: f64, value: f64) -> f64 {
        let product = factor * value;
        if value.abs() < 1e12 && product.abs() < 1e12 { product.max(0.0) } else { f64::INFINITY }
    }
}
