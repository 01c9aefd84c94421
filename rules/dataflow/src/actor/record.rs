//! The records of a feed, and their packed form.
//!
//! Most are like the one before, but on the next line. So in place of a record there may be a zero, with which none
//! begins, and a byte that says how many such follow.

use rete_program::TemplateId;
use rete_value::pack::{Malformed, Pack, Reader, packed};
use serde::{Deserialize, Deserializer, Serializer};

/// The most records of a list that are packed that way, so that a few bytes cannot claim much memory.
const MOST_IN_RUNS: usize = 1 << 22;

/// One input fact, without its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its template.
    pub template: TemplateId,
    /// How many values it has.
    pub len: u32,
    /// Whether it removes an equal fact.
    pub retract: bool,
    /// The index of its input, which breaks ties in time.
    pub source: u32,
    /// Its line there.
    pub line: u64,
}

packed!(struct Record { template, len, retract, source, line });

impl Record {
    #[inline]
    fn on_next_line(self) -> Self {
        Self { line: self.line.wrapping_add(1), ..self }
    }
}

/// Reads packed records one by one.
pub(super) struct Unpacker<'a> {
    from: Reader<'a>,
    last: Option<Record>,
    /// What is left of the present run, and of [`MOST_IN_RUNS`].
    run: u8,
    allowed: usize,
}

impl<'a> Unpacker<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { from: Reader(bytes), last: None, run: 0, allowed: MOST_IN_RUNS }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Record>, Malformed> {
        const WRONG: Malformed = Malformed("a run of records is wrong");
        if self.run == 0 {
            match *self.from.0 {
                [] => return Ok(None),
                [0, count, ref rest @ ..] if count > 0 => {
                    self.allowed = self.allowed.checked_sub(count.into()).ok_or(WRONG)?;
                    (self.run, self.from.0) = (count, rest);
                }
                _ => return Ok(Some(*self.last.insert(Record::unpack(&mut self.from)?))),
            }
        }
        self.run -= 1;
        Ok(Some(*self.last.insert(self.last.ok_or(WRONG)?.on_next_line())))
    }
}

fn pack(mut records: &[Record]) -> Vec<u8> {
    let (mut bytes, mut allowed) = (Vec::new(), MOST_IN_RUNS);
    records.first().into_iter().for_each(|first| first.pack(&mut bytes));
    while let [_, next, ..] = records {
        let pairs = records.windows(2).take(allowed.min(u8::MAX.into()));
        let run = pairs.take_while(|two| two[1] == two[0].on_next_line()).count();
        match run {
            0 => next.pack(&mut bytes),
            _ => bytes.extend([0, run as u8]),
        }
        (records, allowed) = (&records[run.max(1)..], allowed - run);
    }
    bytes
}

fn unpack(bytes: &[u8]) -> Result<Vec<Record>, Malformed> {
    let mut records = Unpacker::new(bytes);
    std::iter::from_fn(|| records.next().transpose()).collect()
}

pub(super) fn serialize<S: Serializer>(
    records: &[Record],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&pack(records))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Record>, D::Error> {
    unpack(&serde_bytes::ByteBuf::deserialize(from)?).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_short_and_bounded() {
        let on = |line: u64| Record {
            template: u32::from(line == 300),
            len: 2,
            retract: false,
            source: 0,
            line,
        };
        let lines = Vec::from_iter((1..900).chain([7, 7, 8]).map(on));
        assert!(unpack(&pack(&lines)).unwrap() == lines && pack(&lines).len() < 50);

        let many = Vec::from_iter((1000..).take(MOST_IN_RUNS + 5).map(on));
        assert!(unpack(&pack(&many)).unwrap() == many);
        assert!(unpack(&[pack(&many), vec![0, 1]].concat()).is_err());
        assert!(unpack(&[0, 1]).is_err());
    }
}
