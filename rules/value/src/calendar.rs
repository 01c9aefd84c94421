//! Time zones and local time. The zones are built in, so that all peers have the same.

use std::collections::BTreeMap;
use std::sync::{LazyLock, PoisonError, RwLock};

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use crate::diagnostic::{excerpt, nearest};
use crate::time::SECOND;

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);
/// Those that have been used, by their proper names. There are a few hundred in all.
static USED: RwLock<BTreeMap<String, Zone>> = RwLock::new(BTreeMap::new());

/// A time zone of the IANA.
#[derive(Clone, Copy)]
pub struct Zone(&'static TimeZone);

/// A *local time* is the nanoseconds since a clock in some zone showed the start of 1970.
type Local = i128;

fn timestamp(nanos: i128) -> Timestamp {
    Timestamp::from_nanosecond(nanos)
        .expect("every time of a program is within a few thousand years")
}

fn nanos_of(offset: Offset) -> i128 {
    i128::from(offset.seconds()) * i128::from(SECOND)
}

impl Zone {
    pub fn utc() -> Self {
        static UTC: TimeZone = TimeZone::UTC;
        Self(&UTC)
    }

    /// Finds a zone such as `Europe/Berlin`, in any letter case.
    pub fn named(name: &str) -> Result<Self, String> {
        if let Some(&zone) = USED.read().unwrap_or_else(PoisonError::into_inner).get(name) {
            return Ok(zone);
        }
        let zone = DATABASE
            .get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| unknown(name))?;
        let mut used = USED.write().unwrap_or_else(PoisonError::into_inner);
        let entry = used.entry(zone.iana_name().unwrap_or_default().to_owned());
        Ok(*entry.or_insert_with(|| Self(Box::leak(Box::new(zone)))))
    }

    pub(crate) fn rules(self) -> &'static TimeZone {
        self.0
    }

    /// The first and the last time at which its clocks show `local`. None if they skip it.
    pub fn times_of(self, local: i64) -> Option<[i64; 2]> {
        let offsets = match self.0.to_ambiguous_timestamp(civil(local.into())).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Fold { before, after } => [before, after],
            AmbiguousOffset::Gap { .. } => return None,
        };
        Some(offsets.map(|it| local.saturating_sub(nanos_of(it) as i64)))
    }

    /// What its clocks show at `time`.
    pub fn local(self, time: i64) -> Local {
        i128::from(time) + nanos_of(self.0.to_offset(timestamp(time.into())))
    }

    /// The first time at which its clocks show `local`, or jump over that.
    pub fn first_reaches(self, local: Local) -> i128 {
        match self.0.to_ambiguous_timestamp(civil(local)).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => local - nanos_of(offset),
            AmbiguousOffset::Gap { after, .. } => {
                let jump = self.0.following(timestamp(local - nanos_of(after))).next();
                jump.expect("a gap has a transition").timestamp().as_nanosecond()
            }
        }
    }
}

#[cold]
fn unknown(name: &str) -> String {
    let all = Vec::from_iter(DATABASE.available().map(|it| it.to_string()));
    let by_city =
        all.iter().find(|it| it.rsplit('/').next().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    let near =
        by_city.map(String::as_str).or_else(|| nearest(name, all.iter().map(String::as_str)));
    let help = near.map_or("write a name such as \"Europe/Berlin\"".to_owned(), |it| {
        format!("did you mean \"{it}\"?")
    });
    format!("there is no time zone `{}`; {help}", excerpt(name))
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.0.iana_name() == other.0.iana_name()
    }
}

impl Eq for Zone {}

impl std::fmt::Debug for Zone {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or_default())
    }
}

/// The date and the time of day of `local`.
pub(crate) fn civil(local: Local) -> DateTime {
    Offset::UTC.to_datetime(timestamp(local))
}

/// The month of `local`, where January 1970 is 0.
pub fn month_of(local: Local) -> i128 {
    let date = civil(local);
    (i128::from(date.year()) - 1970) * 12 + i128::from(date.month()) - 1
}

/// The local time at which that month begins.
pub fn start_of_month(month: i128) -> Local {
    let (year, month) = (1970 + month.div_euclid(12), 1 + month.rem_euclid(12));
    let date = Date::new(year as i16, month as i8, 1).expect("it is within a few thousand years");
    let since: SignedDuration = date.duration_since(Date::constant(1970, 1, 1));
    since.as_nanos()
}
