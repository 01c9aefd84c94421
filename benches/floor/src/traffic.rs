//! The rules of `examples/traffic/rules.clp`.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::Path;

use crate::Out;
use crate::csv::{self, Names};
use crate::hash::{Map, Set};

/// The end of a list of sightings.
const NONE: u32 = u32::MAX;

struct Camera {
    road: u32,
    km: f64,
    next: i32,
}

struct Sighting {
    at: f64,
    camera: i32,
    plate: u32,
}

/// What the rules derive from stopped cars. Each entry starts with its time.
#[derive(Default)]
struct Congestion {
    /// The plates that have stopped at each camera.
    stops: Map<i32, VecDeque<(f64, u32)>>,
    /// With their cameras.
    queues: VecDeque<(f64, i32)>,
    /// With their first and last cameras.
    jams: Vec<(f64, i32, i32)>,
    reported: Set<(u64, i32, i32)>,
}

pub fn run(folder: &Path, out: &mut Out) -> io::Result<()> {
    let mut names = Names::new();
    let cameras = Map::from_iter(csv::rows(folder, "Camera", |row| {
        (row.int(), Camera { road: row.name(&mut names), km: row.real(), next: row.int() })
    })?);
    let stolen_plates = csv::rows(folder, "Stolen", |row| row.name(&mut names))?;
    let sightings = csv::rows(folder, "Sighting", |row| {
        let sighting = Sighting { at: row.real(), camera: row.int(), plate: row.name(&mut names) };
        let _lane = row.int();
        sighting
    })?;

    let mut stolen = vec![false; names.count()];
    for plate in stolen_plates {
        stolen[plate as usize] = true;
    }
    // Each plate's sightings are a list, newest first. Expiry is where the walk stops.
    let mut latest = vec![NONE; names.count()];
    let mut previous = Vec::with_capacity(sightings.len());
    let mut congestion = Congestion::default();

    for (index, new) in sightings.iter().enumerate() {
        let here = cameras.get(&new.camera);
        if let (true, Some(here)) = (stolen[new.plate as usize], here) {
            let (plate, road) = (names.text(new.plate), names.text(here.road));
            writeln!(out, "stolen {plate} on {road} at camera {}", new.camera)?;
        }
        let mut link = std::mem::replace(&mut latest[new.plate as usize], index as u32);
        previous.push(link);
        let mut stopped = false;
        while link != NONE && sightings[link as usize].at + 600.0 > new.at {
            let old = &sightings[link as usize];
            stopped |= old.camera == new.camera && new.at - old.at > 30.0;
            if let (true, Some(from), Some(to)) = (new.at > old.at, cameras.get(&old.camera), here)
            {
                let kmh = (3600.0 * ((to.km - from.km) / (new.at - old.at))).abs();
                if from.road == to.road && kmh > 130.0 {
                    let (plate, from, to) = (names.text(new.plate), old.camera, new.camera);
                    writeln!(out, "speeding {plate} from {from} to {to} at {}", kmh as i64)?;
                }
            }
            link = previous[link as usize];
        }
        if stopped && congestion.stop(new) {
            congestion.queue(new, &cameras, out)?;
        }
    }
    Ok(())
}

fn within(from: f64, to: f64, limit: f64) -> bool {
    0.0 < to - from && to - from < limit
}

impl Congestion {
    /// Notes a stopped car, and tells whether it makes a new queue.
    fn stop(&mut self, &Sighting { at: now, camera, plate }: &Sighting) -> bool {
        let near = self.stops.entry(camera).or_default();
        while near.front().is_some_and(|stop| stop.0 + 60.0 <= now) {
            near.pop_front();
        }
        let queued = near.iter().any(|&(t2, b)| {
            within(t2, now, 1.0)
                && b != plate
                && near.iter().any(|&(t1, a)| within(t1, t2, 1.0) && a != b && a != plate)
        });
        near.push_back((now, plate));
        queued && !self.queues.contains(&(now, camera))
    }

    /// Notes a queue, and prints the jams that it starts or lengthens.
    fn queue(
        &mut self,
        &Sighting { at: now, camera, .. }: &Sighting,
        cameras: &Map<i32, Camera>,
        out: &mut Out,
    ) -> io::Result<()> {
        while self.queues.front().is_some_and(|queue| queue.0 + 300.0 <= now) {
            self.queues.pop_front();
        }
        self.jams.retain(|jam| jam.0 + 300.0 > now);
        self.queues.push_back((now, camera));
        let after = |camera: i32| cameras.get(&camera).map(|it| it.next);
        let starts = self.queues.iter().map(|&(at, camera)| (at, camera, camera));
        let mut fresh: Vec<_> = starts
            .chain(self.jams.iter().copied())
            .filter(|&(at, _, to)| within(at, now, 300.0) && after(to) == Some(camera))
            .map(|(at, from, _)| (at, from, camera))
            .collect();
        while let Some((at, from, to)) = fresh.pop() {
            if !self.reported.insert((at.to_bits(), from, to)) {
                continue;
            }
            writeln!(out, "jam from {from} to {to} since {}", at as i64)?;
            self.jams.push((at, from, to));
            if let Some(next) = after(to)
                && self.queues.iter().any(|&(t, camera)| camera == next && within(at, t, 300.0))
            {
                fresh.push((at, from, next));
            }
        }
        Ok(())
    }
}
