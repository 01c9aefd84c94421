//! Geometry on the plane and on the sphere. A position is `[x, y]`, or `[latitude, longitude]` in
//! degrees.

mod extent;
mod polygon;

pub use extent::Extent;
pub use polygon::Polygon;

/// The mean radius of the Earth, in metres.
const EARTH_RADIUS: f64 = 6_371_008.8;

pub type Position = [f64; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Metric {
    Plane,
    Sphere,
}

impl Metric {
    /// That of the function with this name, if it is a distance.
    pub fn of_function(name: &str) -> Option<Self> {
        match name {
            "distance" => Some(Self::Plane),
            "geo-distance" => Some(Self::Sphere),
            _ => None,
        }
    }

    /// Whether `value` can be the first coordinate (`axis` 0) or the second.
    #[inline]
    pub fn allows(self, axis: usize, value: f64) -> bool {
        match self {
            Self::Plane => value.is_finite(),
            Self::Sphere => value.abs() <= [90.0, 180.0][axis],
        }
    }

    #[inline]
    pub fn distance(self, a: Position, b: Position) -> f64 {
        match self {
            Self::Plane => {
                let (x, y) = (b[0] - a[0], b[1] - a[1]);
                let square = x * x + y * y;
                if square.is_normal() { square.sqrt() } else { libm::hypot(x, y) }
            }
            Self::Sphere => EARTH_RADIUS * central_angle(a, b),
        }
    }

    /// A point in space, such that the straight line between two is no longer than their distance.
    /// Space has no date line and no poles.
    #[inline]
    pub fn embed(self, [first, second]: Position) -> [f64; 3] {
        match self {
            Self::Plane => [first, second, 0.0],
            Self::Sphere => {
                let (up, out) = libm::sincos(first.to_radians());
                let (east, front) = libm::sincos(second.to_radians());
                [out * front, out * east, up].map(|part| part * EARTH_RADIUS)
            }
        }
    }
}

/// The cosine of a latitude, which is exactly 0 at the poles.
#[inline]
fn girth(latitude: f64) -> f64 {
    if latitude.abs() == 90.0 { 0.0 } else { libm::cos(latitude.to_radians()) }
}

fn sine(degrees: f64) -> f64 {
    libm::sin(degrees.to_radians())
}

fn half_sine_squared(degrees: f64) -> f64 {
    let sine = sine(degrees / 2.0);
    sine * sine
}

/// The degrees from one longitude east to another, the shorter way round.
#[inline]
fn eastward(from: f64, to: f64) -> f64 {
    let degrees = to - from;
    if degrees.abs() > 180.0 { degrees - 360f64.copysign(degrees) } else { degrees }
}

#[inline]
fn haversine(a: Position, b: Position) -> f64 {
    let of = half_sine_squared;
    of(b[0] - a[0]) + girth(a[0]) * girth(b[0]) * of(eastward(a[1], b[1]))
}

#[inline]
fn central_angle(a: Position, b: Position) -> f64 {
    let near = haversine(a, b);
    if near <= 0.5 {
        return 2.0 * libm::asin(near.sqrt());
    }
    // The formula loses half its digits near the antipode, so measure from there.
    let antipode = [-b[0], b[1] - 180f64.copysign(b[1])];
    std::f64::consts::PI - 2.0 * libm::asin(haversine(a, antipode).sqrt())
}

/// The same direction in `[0, 360)`.
#[inline]
pub fn compass(degrees: f64) -> f64 {
    let turned = degrees.rem_euclid(360.0) + 0.0;
    if turned == 360.0 { 0.0 } else { turned }
}

/// The direction in which the shortest way from `a` to `b` starts; 0 if they are the same place.
pub fn bearing(a: Position, b: Position) -> f64 {
    let east = eastward(a[1], b[1]);
    let across = if east.abs() == 180.0 { 0.0 } else { sine(east) };
    // Written with differences, so that it stays precise for positions that are close.
    let bend = 2.0 * half_sine_squared(east);
    let north = sine(b[0] - a[0]) + sine(a[0]) * girth(b[0]) * bend;
    compass(libm::atan2(across * girth(b[0]), north + 0.0).to_degrees())
}

/// The directions clockwise from one to another, as one closed range of [`compass`] values, or two.
#[inline]
pub fn sector(from: f64, to: f64) -> impl Iterator<Item = [f64; 2]> {
    let (first, last) =
        if to - from >= 360.0 { (0.0, 360.0) } else { (compass(from), compass(to)) };
    let wraps = first > last;
    std::iter::once([first, if wraps { 360.0 } else { last }]).chain(wraps.then_some([0.0, last]))
}
