//! The places in which a program may be set, and bounds on distances there.

use super::scope::Scope;

/// Its coordinates have few binary digits, and many of its positions lie on edges.
pub struct Site {
    is_plane: bool,
    pub lats: &'static [&'static str],
    pub lons: &'static [&'static str],
    pub areas: &'static [&'static str],
}

/// A plane, the date line and a pole.
pub const SITES: [Site; 3] = [
    Site {
        is_plane: true,
        lats: &["0", "1", "2", "2.5"],
        lons: &["0", "1", "1.0", "2", "3"],
        areas: &[
            r#""POLYGON((0 0, 3 0, 0 3, 0 0))""#,
            r#""POLYGON((0 0, 0 3, 4 3, 4 0), (0.5 0.5, 2 0.5, 2 2.25, 0.5 2.25))""#,
            r#""MULTIPOLYGON(((0 0, 1 0, 1 1, 0 1)), ((1.5 1, 3 1, 3 3, 1.5 3)))""#,
        ],
    },
    Site {
        is_plane: false,
        lats: &["-0.5", "0", "0.5", "1"],
        lons: &["179", "179.5", "180", "-180", "-179.5"],
        areas: &[
            r#""POLYGON((179.25 -1, -179.25 -1, -179.25 0.5, 179.25 0.5))""#,
            r#""POLYGON((179 -1, -179 1, 179 1, 179 -1))""#,
        ],
    },
    Site {
        is_plane: false,
        lats: &["88.5", "89", "89.5", "89.75"],
        lons: &["0", "45", "90", "180", "-90"],
        areas: &[
            r#""POLYGON((0 89, 120 89, -120 89))""#,
            r#""POLYGON((-45 88, 90 88, 90 89.5, -45 89.5))""#,
        ],
    },
];

impl Site {
    /// A test that two `positions` are near each other, or `far`. The radius may grow with a `number`.
    /// On the sphere, no distance comes so close to a radius that rounding could decide.
    pub fn bound(&self, scope: &Scope, positions: &str, number: Option<&str>, far: bool) -> String {
        let dice = scope.dice;
        let (distance, radius) = match (self.is_plane, number) {
            (true, Some(number)) => ("distance", format!("(+ {number} 1)")),
            (true, None) => ("distance", dice.pick(&["1", "1.5", "2", "2.5"]).to_string()),
            (false, Some(number)) => ("geo-distance", format!("(+ 30000 (* {number} 50000))")),
            (false, None) => ("geo-distance", dice.pick(&["60000", "1e5", "130000"]).to_string()),
        };
        let distance = format!("({distance} {positions})");
        match dice.below(6) {
            _ if far => format!("(> {distance} {radius})"),
            0 => format!("(>= {radius} {distance})"),
            1 => format!("(< (/ {distance} 2) (* {radius} 0.5))"),
            2 => format!("(not (> {distance} {radius}))"),
            3 => format!("(<= {distance} {radius})"),
            _ => format!("(< {distance} {radius})"),
        }
    }
}
