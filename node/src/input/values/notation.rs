//! What one input has shown of how it writes numbers and dates, which settles `1,234` and
//! `03/04/2024`.

use std::cell::Cell;

use rete_dataflow::syntax::parse_number;
use rete_dataflow::{Number, excerpt};

use super::number::{self, Written};
use super::time::{self, Date, Orders};
use super::zone;
use crate::input::Context;
use crate::input::options::{DateOrder, Decimal, Options};

/// What a cell can leave open.
#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Decimal,
    DateOrder,
}

#[derive(Clone)]
pub struct Notation {
    given_decimal: Option<Decimal>,
    given_order: Option<DateOrder>,
    /// The separator of cells, which is a comma for formats that have none.
    delimiter: Cell<u8>,
    decimal: Cell<Option<Decimal>>,
    /// The orders that fit all dates so far.
    orders: Cell<Orders>,
    plain_mark: Cell<u8>,
    marks_learnt: Cell<u64>,
    /// What the present record could not be read without.
    pub asked: Cell<Option<Question>>,
    /// Whether records are only searched for an answer, so that any reading of a cell will do.
    pub searching: bool,
}

/// A byte that cannot follow a run of digits.
const NO_MARK: u8 = b'0';

impl Notation {
    pub fn new(options: &Options) -> Self {
        let notation = Self {
            given_decimal: options.decimal,
            given_order: options.date_order,
            delimiter: Cell::new(b','),
            decimal: Cell::new(None),
            orders: Cell::new(options.date_order.map_or(Orders::ALL, Orders::only)),
            plain_mark: Cell::new(NO_MARK),
            marks_learnt: Cell::new(0),
            asked: Cell::new(None),
            searching: false,
        };
        notation.refresh();
        notation
    }

    pub fn set_delimiter(&self, delimiter: u8) {
        self.delimiter.set(delimiter);
        self.refresh();
    }

    /// The byte that is known to be a decimal mark wherever it stands alone between digits.
    #[inline(always)]
    pub fn plain_mark(&self) -> u8 {
        self.plain_mark.get()
    }

    /// `text` as a number, if it is written as in the rules and can mean nothing else here.
    #[inline]
    pub fn plain_number(&self, text: &str) -> Option<Number> {
        let has_points = self.given_decimal.or(self.decimal.get()) == Some(Decimal::Point);
        parse_number(text).filter(|number| has_points || matches!(number, Number::Int(_)))
    }

    fn refresh(&self) {
        let (seen, has_commas) = (self.decimal.get(), self.delimiter.get() == b',');
        self.plain_mark.set(match self.given_decimal.or(seen) {
            _ if has_commas && seen == Some(Decimal::Point) => b'.',
            Some(Decimal::Point) => b'.',
            Some(Decimal::Comma) if !has_commas => b',',
            _ => NO_MARK,
        });
    }

    /// How much it has learnt.
    pub fn revision(&self) -> u64 {
        self.marks_learnt.get() + self.orders.get().ruled_out()
    }

    pub fn is_settled(&self, question: Question) -> bool {
        match question {
            Question::Decimal => self.decimal.get().is_some(),
            Question::DateOrder => self.orders.get().is_one(),
        }
    }

    /// Reads `text` for a slot that holds only numbers. `floats`: it can hold a fraction.
    pub fn number(&self, text: &str, floats: bool) -> Result<Option<Number>, String> {
        number::read(text).map(|written| self.resolve(text, written, floats)).transpose()
    }

    /// Reads `text` for a slot that holds text too, in which a list such as `1,2`, an address such
    /// as `10.100.200.250` and a telephone number must stay what they are.
    pub fn number_or_text(&self, text: &str, floats: bool) -> Result<Option<Number>, String> {
        if !number::may_be_meant(text) {
            return Ok(None);
        }
        let (known, delimiter) = (self.given_decimal.or(self.decimal.get()), self.delimiter.get());
        let has_commas = known.map_or(delimiter != b',', |known| known == Decimal::Comma);
        match number::read(text) {
            Some(Written::Shows(Decimal::Comma, _)) if !has_commas => Ok(None),
            Some(Written::Shows(Decimal::Point, number)) if known == Some(Decimal::Comma) => {
                Ok(Some(number))
            }
            written => written.map(|written| self.resolve(text, written, floats)).transpose(),
        }
    }

    fn resolve(&self, text: &str, written: Written, floats: bool) -> Result<Number, String> {
        let (given, seen) = (self.given_decimal, self.decimal.get());
        let (mark, fraction, whole) = match written {
            Written::Neutral(number) => return Ok(number),
            Written::Shows(mark, _) if given.is_none() && seen.is_some_and(|seen| seen != mark) => {
                return Err(format!(
                    "`{}` goes with a decimal {mark}, but other numbers here do not; write all alike, or say with --decimal point or --decimal comma how to read those such as `1.234`",
                    excerpt(text)
                ));
            }
            Written::Shows(mark, number) => {
                self.learn(mark);
                return Ok(number);
            }
            Written::Either { mark, fraction, whole } => (mark, fraction, whole),
        };
        // Whoever has decimal commas separates cells by semicolons, so elsewhere a point is a point.
        let is_usual = mark == Decimal::Point
            && seen != Some(Decimal::Comma)
            && match self.delimiter.get() {
                b',' => floats || given != Some(Decimal::Comma),
                b';' => false,
                _ => floats && given.is_none(),
            };
        match given.or(seen) {
            _ if is_usual => self.learn(mark),
            Some(decimal) if decimal != mark => return Ok(Number::Int(whole)),
            Some(_) => {}
            // The delimiter and the slot both speak against a decimal comma.
            None if self.delimiter.get() == b',' && !floats && fraction.fract() != 0.0 => {
                self.learn(Decimal::Point);
                return Ok(Number::Int(whole));
            }
            None if self.searching => {}
            None => {
                self.asked.set(Some(Question::Decimal));
                let other = mark.other();
                return Err(format!(
                    "`{text}` is ambiguous: add --decimal {other} if it is {whole}, or --decimal {mark} if it is {fraction}"
                ));
            }
        }
        Ok(Number::Float(fraction))
    }

    fn learn(&self, mark: Decimal) {
        self.marks_learnt
            .update(|it| it + u64::from(self.decimal.replace(Some(mark)) != Some(mark)));
        self.refresh();
    }

    /// Reads a date-time as nanoseconds since 1970.
    pub fn moment(&self, text: &str, context: &Context) -> Result<i64, String> {
        let (date, is_local) = time::read(text, context.options.time_format.as_deref())?;
        let nanos = self.settle(date, text)?;
        context
            .zone
            .filter(|_| is_local)
            .map_or(Ok(nanos), |it| zone::resolve(nanos, it, text, context))
    }

    fn settle(&self, date: Date, text: &str) -> Result<i64, String> {
        let readings = match date {
            Date::Certain(nanos) => return Ok(nanos),
            Date::ByOrder(readings) => readings,
        };
        let orders = self.orders.get().among(&readings);
        let Some(nanos) = orders.pick(&readings).next() else {
            return Err(match self.given_order {
                Some(order) => format!("`{text}` does not fit --date-order {order}"),
                None => format!(
                    "`{text}` has its day and month in another order than other dates here; write all alike"
                ),
            });
        };
        self.orders.set(orders);
        if orders.pick(&readings).all(|other| other == nanos) {
            return Ok(nanos);
        }
        self.asked.set(Some(Question::DateOrder));
        Err(format!(
            "`{text}` is ambiguous: add {}, or describe it with --time-format",
            orders.choices()
        ))
    }
}
