//! The functions against other ways to compute them, at random places and at the awkward ones.

#![expect(clippy::disallowed_methods, reason = "an oracle takes its functions from elsewhere")]

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rete_dataflow::LineKind;

use super::{run, spec, texts};

/// What each call gives, with all its digits.
fn evaluate(calls: impl Iterator<Item = String>) -> Vec<String> {
    let show = |call| {
        format!(
            "(bind ?v {call}) (if (floatp ?v) then (format t \"%.17e \" ?v) else (print ?v \" \"))"
        )
    };
    let outcome =
        run(&spec(&format!("(defrule r => {})", String::from_iter(calls.map(show)))), &[], 0);
    assert_eq!(texts(&outcome, LineKind::Error), [""; 0]);
    texts(&outcome, LineKind::Printed).concat().split(' ').map(str::to_owned).collect()
}

fn place(random: &mut StdRng) -> [f64; 2] {
    [90.0, 180.0].map(|limit: f64| match random.random_range(0..6) {
        0 => [-limit, 0.0, limit][random.random_range(0..3)],
        1 => (limit - random.random_range(0.0..0.001)) * [-1.0, 1.0][random.random_range(0..2)],
        _ => random.random_range(-limit..limit),
    })
}

/// The unit vectors up, east and north at a place.
fn frame([latitude, longitude]: [f64; 2]) -> [[f64; 3]; 3] {
    let ((a, b), (c, d)) = (latitude.to_radians().sin_cos(), longitude.to_radians().sin_cos());
    [[b * d, b * c, a], [-c, d, 0.0], [-a * d, -a * c, b]]
}

#[test]
fn distances_and_bearings_agree_with_vectors() {
    let mut random = StdRng::seed_from_u64(1);
    let pairs: Vec<_> = (0..2000).map(|_| (place(&mut random), place(&mut random))).collect();
    let [distances, bearings] = ["geo-distance", "bearing"].map(|name| {
        evaluate(pairs.iter().map(|([a, b], [c, d])| format!("({name} {a:?} {b:?} {c:?} {d:?})")))
    });
    assert_eq!((distances.len(), bearings.len()), (pairs.len(), pairs.len()));
    for ((&(from, to), distance), bearing) in pairs.iter().zip(distances).zip(bearings) {
        let along = |axis: [f64; 3]| (0..3).map(|i| axis[i] * frame(to)[0][i]).sum::<f64>();
        let [up, east, north] = frame(from).map(along);
        let (distance, bearing): (f64, f64) = (distance.parse().unwrap(), bearing.parse().unwrap());
        let metres = 6_371_008.8 * east.hypot(north).atan2(up);
        assert!((distance - metres).abs() < 1e-6, "{from:?} {to:?}: {distance}, not {metres}");
        assert!((0.0..360.0).contains(&bearing) && bearing.is_sign_positive());
        let (sine, cosine) = bearing.to_radians().sin_cos();
        let miss = (sine * east.hypot(north) - east).hypot(cosine * east.hypot(north) - north);
        assert!(miss < 1e-14, "{from:?} {to:?}: {bearing}");
    }
}

/// A ring around `centre` with corners on whole degrees, which may lie beyond the date line.
fn star(random: &mut StdRng, centre: [i64; 2], radii: std::ops::Range<i64>) -> Vec<[i64; 2]> {
    let rays = [[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1]];
    let mut ring = Vec::from(rays.map(|ray| {
        let radius = random.random_range(radii.clone());
        [0, 1].map(|axis| centre[axis] + radius * ray[axis])
    }));
    if random.random() {
        ring.reverse();
    }
    ring.push(ring[0]);
    ring
}

/// By the winding number, in integers. None on an edge.
fn is_inside(ring: &[[i64; 2]], [x, y]: [i64; 2]) -> Option<bool> {
    let mut winding = 0;
    for edge in ring.windows(2) {
        let [[a, b], [c, d]] = [edge[0], edge[1]].map(|[u, v]| [u - x, v - y]);
        let turn = a * d - b * c;
        (turn != 0 || a * c + b * d > 0).then_some(())?;
        winding += i32::from(b <= 0 && d > 0 && turn > 0) - i32::from(b > 0 && d <= 0 && turn < 0);
    }
    Some(winding != 0)
}

#[test]
fn polygons_with_holes_agree_with_integer_geometry_on_both_sides_of_the_date_line() {
    let mut random = StdRng::seed_from_u64(2);
    let wrap = |x: i64| if x > 180 { x - 360 } else { x };
    for _ in 0..40 {
        let centre = [random.random_range(170..190), random.random_range(-70..70)];
        let rings = [star(&mut random, centre, 5..10), star(&mut random, centre, 1..3)];
        let text = rings.each_ref().map(|ring| {
            Vec::from_iter(ring.iter().map(|&[x, y]| format!("{} {y}", wrap(x)))).join(", ")
        });
        let points: Vec<_> =
            (0..441).map(|i| [centre[0] + i % 21 - 10, centre[1] + i / 21 - 10]).collect();
        let polygon = format!("POLYGON(({}), ({}))", text[0], text[1]);
        let found = evaluate(
            points.iter().map(|&[x, y]| format!("(in-polygon {y} {} \"{polygon}\")", wrap(x))),
        );
        assert_eq!(found.len(), points.len());
        for (&point, found) in points.iter().zip(found) {
            let inside = is_inside(&rings[0], point) != Some(false)
                && is_inside(&rings[1], point) != Some(true);
            assert_eq!(found == "TRUE", inside, "{point:?} in {polygon}");
        }
    }
}
