//! The rules of `examples/flights/rules.clp`.

use std::io::{self, Write};
use std::path::Path;

use crate::Out;
use crate::csv::{self, NIL, NO_NAME, Names};

const DAY: i32 = 86_400;

struct Weather {
    hour: i32,
    origin: u32,
    wind: f64,
    visibility: f64,
}

struct Flight {
    hour: i32,
    carrier: u32,
    number: i32,
    tail: u32,
    origin: u32,
    dest: u32,
    dep_delay: i32,
    arr_delay: i32,
}

impl Weather {
    fn is_bad(&self) -> bool {
        let is_known = !self.wind.is_nan() && !self.visibility.is_nan();
        is_known && (self.visibility < 1.0 || self.wind > 25.0)
    }
}

impl Flight {
    fn is_punctual_rival_of(&self, other: &Self) -> bool {
        self.dest == other.dest
            && self.origin == other.origin
            && self.carrier != other.carrier
            && self.arr_delay != NIL
            && self.arr_delay <= 0
    }
}

pub fn run(folder: &Path, out: &mut Out) -> io::Result<()> {
    let mut names = Names::new();
    let planes = csv::rows(folder, "Plane", |row| (row.name(&mut names), row.int(), row.int()))?;
    let weather = csv::rows(folder, "Weather", |row| Weather {
        hour: row.int(),
        origin: row.name(&mut names),
        wind: row.real(),
        visibility: row.real(),
    })?;
    let flights = csv::rows(folder, "Flight", |row| Flight {
        hour: row.int(),
        carrier: row.name(&mut names),
        number: row.int(),
        tail: row.name(&mut names),
        origin: row.name(&mut names),
        dest: row.name(&mut names),
        dep_delay: row.int(),
        arr_delay: row.int(),
    })?;

    let text = |id| names.text(id);
    let mut years = vec![None; names.count()];
    for (tail, year, _seats) in planes {
        years[tail as usize] = Some(year);
    }
    // The hour and the delay of each plane's late arrivals.
    let mut late_by_tail: Vec<Vec<(i32, i32)>> = vec![Vec::new(); names.count()];
    let mut bad_weather = weather.iter().filter(|it| it.is_bad()).peekable();
    let mut bad_origins = Vec::new();

    for same_hour in flights.chunk_by(|a, b| a.hour == b.hour) {
        let hour = same_hour[0].hour;
        bad_origins.clear();
        while let Some(bad) = bad_weather.next_if(|it| it.hour <= hour) {
            if bad.hour == hour {
                bad_origins.push(bad.origin);
            }
        }
        for flight in same_hour {
            let &Flight { carrier, number, tail, origin, dest, dep_delay, arr_delay, .. } = flight;
            if dep_delay > 30 {
                let earlier = late_by_tail[tail as usize].iter().rev();
                for (_, late) in earlier.take_while(|it| it.0 + DAY > hour).filter(|it| it.0 < hour)
                {
                    let (tail, carrier) = (text(tail), text(carrier));
                    writeln!(out, "knock-on {tail} {carrier}{number} {hour} {late} {dep_delay}")?;
                }
            }
            if arr_delay > 60 && tail != NO_NAME {
                late_by_tail[tail as usize].push((hour, arr_delay));
            }
            if dep_delay == NIL {
                for _ in bad_origins.iter().filter(|&&bad| bad == origin) {
                    writeln!(out, "weather {} {}{number} {hour}", text(origin), text(carrier))?;
                }
            }
            if dep_delay > 120 {
                match years[tail as usize] {
                    Some(year) if year != NIL && year < 1990 => {
                        writeln!(out, "old {} {year} {hour} {dep_delay}", text(tail))?;
                    }
                    None if tail != NO_NAME => writeln!(out, "unregistered {} {hour}", text(tail))?,
                    _ => {}
                }
            }
            if arr_delay > 90 {
                for rival in same_hour.iter().filter(|it| it.is_punctual_rival_of(flight)) {
                    let [from, to, slow, fast] = [origin, dest, carrier, rival.carrier].map(text);
                    writeln!(out, "rival {from}-{to} {hour} {slow} {fast}")?;
                }
            }
        }
    }
    Ok(())
}
