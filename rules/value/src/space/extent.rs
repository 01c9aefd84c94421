//! Boxes around circles and polygons. Each is a little too large, to allow for rounding.

use super::{EARTH_RADIUS, Metric, Position, girth};

const SLACK: f64 = 1e-9;

/// A range for each coordinate. One of longitudes runs on past the date line, if it crosses that.
#[derive(Clone, Copy, Debug)]
pub struct Extent(pub [[f64; 2]; 2]);

impl Extent {
    pub fn of_circle(metric: Metric, centre: Position, radius: f64) -> Self {
        let around = |middle: f64, half: f64| {
            let half = half + SLACK * (half + middle.abs());
            [middle - half, middle + half]
        };
        let radius = radius.max(0.0);
        if metric == Metric::Plane {
            return Self(centre.map(|middle| around(middle, radius)));
        }
        let angle = radius / EARTH_RADIUS * (1.0 + SLACK) + SLACK;
        let sine = libm::sin(angle) / girth(centre[0]);
        let holds_pole = centre[0].abs() + angle.to_degrees() >= 90.0 || sine >= 1.0;
        let width = if holds_pole { 180.0 } else { libm::asin(sine).to_degrees() };
        Self([around(centre[0], angle.to_degrees()), around(centre[1], width)])
    }

    /// The box around these ranges of latitude and longitude.
    pub(super) fn of_ranges(ranges: [[f64; 2]; 2]) -> Self {
        Self(ranges.map(|[low, high]| [low - SLACK, high + SLACK]))
    }

    /// Its longitudes as ranges that do not cross the date line.
    pub fn longitudes(&self) -> Vec<[f64; 2]> {
        let [west, east] = self.0[1];
        if east - west >= 360.0 {
            return vec![[-180.0, 180.0]];
        }
        let turns = 360.0 * (west / 360.0).round();
        let shifted = [-360.0, 0.0, 360.0].map(|by| [west - turns + by, east - turns + by]);
        let on_map = shifted.into_iter().filter(|&[west, east]| west <= 180.0 && east >= -180.0);
        on_map.map(|[west, east]| [west.max(-180.0), east.min(180.0)]).collect()
    }

    /// The centre and the radius of a circle on the sphere that holds it.
    pub fn circle(&self) -> (Position, f64) {
        let [[south, north], [west, east]] = self.0;
        // Any of its points is reached by going along the middle meridian, and then along a parallel.
        let widest = girth(0f64.clamp(south, north));
        let degrees = (north - south) / 2.0 + widest * (east - west).min(360.0) / 2.0;
        ([(south + north) / 2.0, (west + east) / 2.0], EARTH_RADIUS * degrees.to_radians())
    }
}
