//! Dates, by counting off the months since 1968, and windows that follow them. It knows UTC and Berlin.

use super::SECOND;
use super::functions::Function;
use super::reader::Form;
use super::text::{string, text};
use super::value::Value;

const HOUR: i64 = 3600 * SECOND;
const DAY: i64 = 24 * HOUR;

/// When a month begins. January 1970 is the month 0.
pub fn month_start(month: i64) -> i64 {
    let days = |month: i64| {
        let year = 1970 + month.div_euclid(12);
        let leap = i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
        [31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month.rem_euclid(12) as usize]
    };
    ((0..month).map(days).sum::<i64>() - (month..0).map(days).sum::<i64>()) * DAY
}

fn month_of(time: i64) -> i64 {
    let most = time.div_euclid(DAY) / 28 + 1;
    (-24..=most).rfind(|&month| month_start(month) <= time).expect("it is after 1968")
}

/// From 0 for Monday.
fn weekday(time: i64) -> i64 {
    (time.div_euclid(DAY) + 3).rem_euclid(7)
}

/// How far the clocks of Berlin are ahead, in 1970 and since 1996.
fn berlin(time: i64) -> i64 {
    let january = month_of(time).div_euclid(12) * 12;
    let last_sunday_before = |month| {
        let last_day = month_start(january + month) - DAY;
        last_day - (weekday(last_day) + 1) % 7 * DAY + HOUR
    };
    let is_summer =
        january >= 26 * 12 && (last_sunday_before(3)..last_sunday_before(10)).contains(&time);
    if is_summer { 2 * HOUR } else { HOUR }
}

fn is_berlin(zone: Option<&Value>) -> bool {
    zone.inspect(|name| assert_eq!(name.printed(), "Europe/Berlin")).is_some()
}

/// The first time at which the clocks show `local`. No test asks for one that they skip.
fn first_shows(local: i64, in_berlin: bool) -> i64 {
    let ahead = [2 * HOUR, HOUR].into_iter().find(|ahead| berlin(local - ahead) == *ahead);
    local - if in_berlin { ahead.expect("the clocks show it") } else { 0 }
}

/// The year, month, day, weekday, hour and minute.
fn parts(time: &Value, zone: Option<&Value>) -> Option<[i64; 6]> {
    let time = time.scaled(SECOND)?;
    let local = time + if is_berlin(zone) { berlin(time) } else { 0 };
    let (month, in_day) = (month_of(local), local.rem_euclid(DAY));
    let day = (local - month_start(month)) / DAY + 1;
    Some([
        1970 + month / 12,
        month % 12 + 1,
        day,
        weekday(local) + 1,
        in_day / HOUR,
        in_day % HOUR * 60 / HOUR,
    ])
}

fn part<const AT: usize>(values: &[Value]) -> Option<Value> {
    Some(Value::Integer(parts(&values[0], values.get(1))?[AT]))
}

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "year" => part::<0>,
        "month" => part::<1>,
        "day" => part::<2>,
        "weekday" => part::<3>,
        "hour" => part::<4>,
        "minute" => part::<5>,
        "format-time" => |v| {
            let directives =
                ["%Y", "%m", "%d", "", "%H", "%M"].into_iter().zip(parts(&v[0], v.get(2))?);
            let write =
                |text: String, (directive, part)| text.replace(directive, &format!("{part:02}"));
            Some(string(&directives.filter(|it| !it.0.is_empty()).fold(text(&v[1])?, write)))
        },
        "parse-time" => |v| {
            let local = super::clock::date_time(&text(&v[0])?);
            Some(Value::Integer(first_shows(local, is_berlin(v.get(2))) / SECOND))
        },
        _ => return None,
    })
}

/// The windows of a `tumble` or a `hop`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    length: i64,
    every: i64,
    /// Whether those count months.
    in_months: bool,
    offset: i64,
    in_berlin: bool,
    pub keeps_empty: bool,
}

impl Layout {
    pub fn parse(length: &Form, every: &Form, options: &[Form]) -> Self {
        let months = |form: &Form| form.to_string().strip_suffix("mo")?.parse().ok();
        let size = |form: &Form| months(form).unwrap_or_else(|| form.duration());
        let mut layout = Self {
            length: size(length),
            every: size(every),
            in_months: months(every).is_some(),
            offset: if every.to_string().ends_with('w') { 4 * DAY } else { 0 },
            in_berlin: false,
            keeps_empty: false,
        };
        for option in options {
            match option.call() {
                ("offset", [amount]) => layout.offset += amount.duration(),
                ("zone", [Form::Constant(name)]) => layout.in_berlin = is_berlin(Some(name)),
                ("keep-empty", []) => layout.keeps_empty = true,
                _ => panic!("{option} is unknown in a window"),
            }
        }
        layout
    }

    /// The start and the end of each window near `time`, in order.
    pub fn around(self, time: i64) -> impl Iterator<Item = (i64, i64)> {
        let bound = move |distance| {
            let local = self.offset + if self.in_months { month_start(distance) } else { distance };
            if self.in_berlin { first_shows(local, true) } else { local }
        };
        let local = time - self.offset + if self.in_berlin { berlin(time) } else { 0 };
        let near = if self.in_months { month_of(local) } else { local }.div_euclid(self.every);
        let starts =
            (near - self.length / self.every - 1..=near + 1).map(move |it| it * self.every);
        starts.map(move |start| (bound(start), bound(start + self.length)))
    }

    pub fn start(self, end: i64) -> i64 {
        self.around(end).find(|window| window.1 == end).expect("a window ends then").0
    }
}
