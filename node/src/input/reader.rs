//! Reads the records of one file, pipe or message in order, and gives each fault its place.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rete_dataflow::{Record, Value};

use super::bytes::{Bytes, Progress};
use super::decoder::{Decoder, Extent};
use super::encoding::line_ends;
use super::formats::csv::Prescan;
use super::values::cell::SERIAL_LINES;
use super::values::notation::{Notation, Question};
use super::{BadRecord, Context, Fault, Format, MAX_RECORD_BYTES, Outcome, Polled, Run, Source};
use crate::Failure;

/// How many bytes after an ambiguous cell are searched for one that settles it.
const MAX_SEARCH_BYTES: usize = 16 << 20;

/// A place in the unread bytes.
#[derive(Clone, Copy, Default)]
struct Place {
    offset: usize,
    /// How many lines end before it.
    lines: u64,
}

pub struct Reader {
    pub bytes: Bytes,
    pub context: Context,
    /// Unknown until the first bytes have come.
    format: Option<Box<dyn Decoder>>,
    /// The format that the options ask for, the one that the extension names, and the one that was found last.
    given: Option<Format>,
    named: Option<Format>,
    found: Option<Format>,
    /// The format of the message before, which the next one will mostly have too.
    spare: Option<Box<dyn Decoder>>,
    /// The line that began after a CR, if it is still to be seen whether an LF belongs to that.
    after_cr: Option<u64>,
    /// How far a search has come that waits for a pipe.
    search: Place,
    /// The questions that have had their search.
    searched: Vec<Question>,
    /// Where it can be read a second time, if it is a regular file.
    path: Option<PathBuf>,
}

impl Reader {
    pub fn open(path: &Path, follows: bool, mut context: Context) -> Result<Self, Failure> {
        let bytes = Bytes::open(path, context.options.encoding.as_deref(), follows)
            .map_err(|error| Failure::Input(format!("cannot read {}: {error}", context.name)))?;
        context.is_file = bytes.progress().is_some();
        let mut reader = Self {
            bytes,
            named: Format::of_name(&path.to_string_lossy()),
            ..Self::of_messages(context)
        };
        if reader.context.is_file {
            // A name such as `/dev/stdin` may share its position with the first reading.
            let is_alias = path.starts_with("/dev/fd") || path.starts_with("/dev/stdin");
            reader.path = (!is_alias).then(|| path.to_owned());
            // What is wrong with its header is told before any other input is used.
            reader.poll_until(&mut Vec::new(), |format| format.can_go_on())?;
        }
        Ok(reader)
    }

    /// It has no records until [`Self::restart`].
    pub fn of_messages(context: Context) -> Self {
        let (format, named, found, spare, after_cr, search, searched, path) = Default::default();
        let (bytes, given) = (Bytes::empty(), Format::given(&context));
        Self {
            bytes,
            context,
            format,
            given,
            named,
            found,
            spare,
            after_cr,
            search,
            searched,
            path,
        }
    }

    /// How far it has been read, if it is a regular file.
    pub fn progress(&self) -> Option<Progress> {
        self.bytes.progress()
    }

    /// Goes on with `payload`, as if it were another file.
    pub fn restart(&mut self, payload: bytes::Bytes) {
        self.bytes.load(payload, self.context.options.encoding.clone());
        // A format remembers its last date, whose order may be that of one message alone.
        let has_own_order = self.context.options.date_order.is_none()
            && self.context.notation.is_settled(Question::DateOrder);
        self.spare = self.format.take().or(self.spare.take()).filter(|_| !has_own_order);
        (self.context.line, self.after_cr) = (1, None);
        self.context.notation = Notation::new(&self.context.options);
        self.searched.clear();
    }

    /// Where it stands, in bytes and in lines.
    #[inline]
    pub fn place(&self) -> (u64, u64) {
        (self.bytes.position(), self.context.line)
    }

    /// A number that rises whenever it learns what may bear on later records, or has something to tell.
    #[inline]
    pub fn revision(&self) -> u64 {
        self.format.as_ref().map_or(0, |it| it.revision())
            + self.context.revision()
            + self.searched.len() as u64
    }

    /// A copy that reads only some of the bytes that this one has yet to. The first lines get closer looks, and a
    /// local time depends on the one before it, so there is none for those.
    pub fn fork(&self, range: Range<usize>, threads: usize) -> Option<Self> {
        let can_guess = self.context.line > SERIAL_LINES && self.context.zone.is_none();
        let format =
            self.format.as_ref().filter(|it| can_guess && threads >= it.worth_forking_from());
        let (format, mut context) = (Some(format?.fork()?), self.context.clone());
        context.is_fork = true;
        Some(Self {
            bytes: self.bytes.piece(range),
            format,
            searched: self.searched.clone(),
            ..Self::of_messages(context)
        })
    }

    /// Passes a record that a copy has read, with so many bytes and lines.
    #[inline]
    pub fn take_from_fork(&mut self, (record, row): (&Record, &[Value]), len: usize, lines: u64) {
        self.format.iter_mut().for_each(|format| format.take_from_fork(record, row));
        self.bytes.consume(len);
        self.context.line += lines;
    }

    fn detect(&mut self) -> Result<Option<Box<dyn Decoder>>, Failure> {
        let shown = || Format::detect(self.named, self.bytes.rest(), self.bytes.is_complete());
        let Some(found) = self.given.or_else(shown) else { return Ok(None) };
        let is_same = self.found.replace(found) == Some(found);
        let decoder =
            self.spare.take().filter(|_| is_same).map_or_else(|| found.decoder(&self.context), Ok);
        let mut decoder = decoder.map_err(|why| self.failure(why))?;
        decoder.restart();
        Ok(Some(decoder))
    }

    fn failure(&self, why: impl fmt::Display) -> Failure {
        Failure::Input(format!("{}, line {}: {why}", self.context.name, self.context.line))
    }

    /// Reads more. False if a pipe has nothing for now.
    fn fill(&mut self) -> Result<bool, Failure> {
        let filled = self.bytes.fill();
        filled.map_err(|error| self.failure(format_args!("cannot read on: {error}")))
    }

    /// Reads what starts at `offset` into `row`, and gives its length. `None` if it is not all there.
    #[inline]
    fn read_at(&mut self, offset: usize, row: &mut Vec<Value>) -> Option<(usize, Outcome)> {
        let (rest, last) = (&self.bytes.rest()[offset..], self.bytes.is_complete());
        let (format, context) = (self.format.as_mut().filter(|_| !rest.is_empty())?, &self.context);
        let len = match format.extent(rest, last, context) {
            Extent::Incomplete => return None,
            Extent::Record(len) => len,
            Extent::Skip(len) => {
                if !context.notation.searching {
                    format.skipped(&rest[..len]);
                }
                return Some((len, Ok(None)));
            }
        };
        row.clear();
        context.notation.asked.set(None);
        let outcome = match std::str::from_utf8(&rest[..len]) {
            // A decoder puts that character in place of what is malformed.
            Ok(text)
                if context.options.encoding.is_none()
                    || !text.contains(char::REPLACEMENT_CHARACTER) =>
            {
                format.parse(text, context, row)
            }
            _ => Err(no_text(context)),
        };
        if let Ok(Some(parsed)) = outcome
            && !context.notation.searching
            && let Err(fault) =
                format.confirm(&rest[..len], parsed, row, (&rest[len..], last), context)?
        {
            return Some((len, Err(fault)));
        }
        Some((len, outcome))
    }

    /// Shows `prescan` all records, unless they are still to come through a pipe.
    #[cold]
    fn prescan(&self, mut prescan: Prescan) -> Result<(), Box<Fault>> {
        if self.bytes.is_complete() && self.bytes.waiter().is_none() {
            return prescan.scan(self.bytes.rest(), true, &self.context).map(drop);
        }
        let open = |path| Bytes::open(path, self.context.options.encoding.as_deref(), false);
        // What cannot be read is reported when the reader gets to it.
        let Some(Ok(mut bytes)) = self.path.as_deref().map(open) else { return Ok(()) };
        while !bytes.is_complete() && bytes.rest().len() <= MAX_RECORD_BYTES && bytes.fill().is_ok()
        {
            let len = prescan.scan(bytes.rest(), bytes.is_complete(), &self.context)?;
            bytes.consume(len);
        }
        Ok(())
    }

    /// Reads on without taking anything, until a record answers `question` or none can. False if a
    /// pipe has nothing for now.
    #[cold]
    fn look_for_answer(&mut self, question: Question) -> Result<bool, Failure> {
        let (line, mut row) = (self.context.line, Vec::new());
        self.context.notation.searching = true;
        let mut has_more = Ok(true);
        while matches!(has_more, Ok(true))
            && !self.context.notation.is_settled(question)
            && self.search.offset < MAX_SEARCH_BYTES
        {
            let Place { offset, lines } = self.search;
            self.context.line = line + lines;
            match self.read_at(offset, &mut row) {
                Some((len, _)) => {
                    let lines = lines + line_ends(&self.bytes.rest()[offset..][..len]);
                    self.search = Place { offset: offset + len, lines };
                }
                None if self.bytes.is_complete() || self.bytes.rest().len() > MAX_SEARCH_BYTES => {
                    break;
                }
                None => has_more = self.fill(),
            }
        }
        (self.context.line, self.context.notation.searching) = (line, false);
        if !matches!(has_more, Ok(false)) {
            self.search = Place::default();
            self.searched.push(question);
        }
        has_more
    }

    /// Passes `len` bytes, and counts their lines.
    fn pass(&mut self, len: usize) {
        let passed = &self.bytes.rest()[..len];
        let is_counted = passed.starts_with(b"\n") && self.after_cr == Some(self.context.line);
        self.context.line += line_ends(passed) - u64::from(is_counted);
        self.after_cr = passed.ends_with(b"\r").then_some(self.context.line);
        self.bytes.consume(len);
    }

    fn bad_record(&self, Fault { column, mut reason }: Fault, len: usize) -> BadRecord {
        let record = String::from_utf8_lossy(&self.bytes.rest()[..len]).trim_end().to_owned();
        if let breaks @ 1.. = line_ends(record.as_bytes()) {
            reason += &format!(" (the record takes {} lines)", breaks + 1);
        }
        let (file, line) = (self.context.name.clone(), self.context.line);
        BadRecord { file, line, column, reason, record }
    }

    /// Reads on to the next record. It is pending as soon as the format is `far_enough`.
    #[inline(never)]
    fn poll_until(
        &mut self,
        row: &mut Vec<Value>,
        far_enough: impl Fn(&dyn Decoder) -> bool,
    ) -> Result<Polled, Failure> {
        loop {
            if self.format.is_none() {
                self.format = self.detect()?;
            }
            if self.format.as_deref().is_some_and(&far_enough) {
                return Ok(Polled::Pending);
            }
            let Some((len, outcome)) = self.read_at(0, row) else {
                if self.bytes.is_complete() {
                    if self.context.line == 1 && self.progress().is_some_and(|it| it.total() == 0) {
                        self.context.warn("the file is empty");
                    }
                    let end = self.format.as_ref().map_or(Ok(()), |it| it.finish(&self.context));
                    return end.map(|()| Polled::End).map_err(|why| self.failure(why));
                } else if self.bytes.rest().len() > MAX_RECORD_BYTES {
                    let limit = MAX_RECORD_BYTES >> 20;
                    return Err(self.failure(format_args!(
                        "this record is longer than {limit} MiB; is a quote or a bracket left open?"
                    )));
                } else if self.fill()? {
                    continue;
                }
                return Ok(Polled::Pending);
            };
            let asked = self.context.notation.asked.get();
            let polled = match (outcome, asked.filter(|it| !self.searched.contains(it))) {
                (Ok(Some(parsed)), _) => Some(self.context.ready(parsed, row, self.context.line)),
                (Ok(None), _) => {
                    let prescan = self.format.as_mut().and_then(|format| format.prescan());
                    if let Some(Err(fault)) = prescan.map(|prescan| self.prescan(prescan)) {
                        return Err(Failure::Input(self.bad_record(*fault, len).to_string()));
                    }
                    None
                }
                (Err(fault), Some(question)) => {
                    if self.look_for_answer(question)? {
                        continue;
                    }
                    let message =
                        format_args!("{}; waiting for a line that shows which", fault.reason);
                    self.context.warn_here("waiting", message);
                    return Ok(Polled::Pending);
                }
                (Err(fault), None) => {
                    let bad = self.bad_record(*fault, len);
                    if self.format.as_ref().is_some_and(|format| !format.can_go_on()) {
                        return Err(Failure::Input(bad.to_string()));
                    }
                    Some(Polled::Bad(Box::new(bad)))
                }
            };
            if polled.is_some()
                && let Some(format) = &mut self.format
            {
                format.passed_record();
            }
            self.pass(len);
            self.search = Place::default();
            if let Some(polled) = polled {
                return Ok(polled);
            }
        }
    }
}

#[cold]
fn no_text(context: &Context) -> Box<Fault> {
    Fault::new(format!(
        "this is not {} text; save the file as UTF-8, or name its encoding, as in --encoding windows-1252",
        context.options.encoding.as_deref().unwrap_or("UTF-8")
    ))
}

impl Source for Reader {
    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
        let format = self.format.as_mut();
        row.clear();
        let plain =
            format.and_then(|it| it.plain_line(self.bytes.rest(), &self.context, row, i64::MAX));
        let Some((len, parsed)) = plain else { return self.poll_until(row, |_| false) };
        self.bytes.consume(len);
        self.context.line += 1;
        Ok(self.context.ready(parsed, row, self.context.line - 1))
    }

    fn read_run(&mut self, run: &mut Run) {
        run.source = self.context.source;
        let len = self
            .format
            .as_mut()
            .map_or(0, |it| it.plain_lines(self.bytes.rest(), &mut self.context, run));
        self.bytes.consume(len);
    }

    fn may_retract(&self) -> bool {
        self.format.as_ref().is_none_or(|format| format.may_retract())
    }

    fn note_progress(&self) {
        self.bytes.note_progress();
    }
}
