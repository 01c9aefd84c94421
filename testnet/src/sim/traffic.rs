//! The traffic example with generated cars, as the workload of a census.

use rand::RngExt;
use rand::rngs::StdRng;
use rete_dataflow::{Feed, Program, Record, Source, Stage};
use rete_tests::harness::read_fact;

const RULES: &str = include_str!("../../../examples/traffic/rules.clp");
const ROADS: u32 = 10;
const CAMERAS_PER_ROAD: u32 = 20;
const CAMERAS_PER_CAR: u32 = 8;
const CARS_PER_SECOND: f64 = 12.0;
const KM_APART: f64 = 2.0;

pub fn rules() -> Source {
    Source { name: "traffic.clp".to_owned(), text: RULES.to_owned() }
}

/// The cameras, then `events` sightings in feeds of `batch`, then the end.
pub fn feeds(program: &Program, events: usize, batch: usize, rng: &mut StdRng) -> Vec<Feed> {
    let feed = |stage, facts: &[String]| {
        let mut feed = Feed { stage, ..Feed::default() };
        for (fact, line) in facts.iter().zip(0..) {
            let (template, row) = read_fact(program, fact).expect("the rules know their input");
            let len = row.len() as u32;
            feed.records.push(Record { template, len, retract: false, source: 0, line });
            feed.values.extend(row);
        }
        feed
    };
    let mut feeds = vec![feed(Stage::Load, &cameras())];
    feeds.extend(sightings(events, rng).chunks(batch).map(|facts| feed(Stage::Stream, facts)));
    feeds.push(feed(Stage::End, &[]));
    feeds
}

fn cameras() -> Vec<String> {
    let camera = |id| {
        let (road, km) = (id / CAMERAS_PER_ROAD, KM_APART * f64::from(id % CAMERAS_PER_ROAD));
        format!("(Camera (id {id}) (road \"E{road}\") (km {km:.1}) (next {}))", id + 1)
    };
    (0..ROADS * CAMERAS_PER_ROAD).map(camera).collect()
}

/// One car in a hundred speeds, and a car stops at one camera in fifty.
fn sightings(count: usize, rng: &mut StdRng) -> Vec<String> {
    let (mut seen, mut car) = (Vec::new(), 0);
    while seen.len() < count {
        car += 1;
        let mut at = f64::from(car) / CARS_PER_SECOND;
        let kmh = if rng.random_bool(0.01) { 150.0 } else { rng.random_range(90.0..125.0) };
        let first = rng.random_range(0..ROADS) * CAMERAS_PER_ROAD
            + rng.random_range(0..=CAMERAS_PER_ROAD - CAMERAS_PER_CAR);
        for camera in first..first + CAMERAS_PER_CAR {
            seen.push((at, camera, car));
            if rng.random_bool(0.02) {
                at += 40.0;
                seen.push((at, camera, car));
            }
            at += 3600.0 * KM_APART / kmh;
        }
    }
    seen.sort_by(|a, b| a.0.total_cmp(&b.0));
    let fact = |(at, camera, car)| {
        format!("(Sighting (at {at:.3}) (camera {camera}) (plate \"P{car:07}\") (lane 1))")
    };
    seen.into_iter().take(count).map(fact).collect()
}
