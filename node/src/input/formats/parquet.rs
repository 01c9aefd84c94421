//! Parquet files, read by row group and only in the columns that slots take.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::Offset;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result as ReadResult};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use rete_dataflow::Value;

use crate::Failure;
use crate::input::table::{Row, Table};
use crate::input::values::cell::CellReader;
use crate::input::{BadRecord, Context, Fault, Polled, Source};

/// How many rows of each column are in memory.
const BATCH: usize = 2048;
const DAY: i128 = 86_400_000_000_000;

enum Cell {
    Plain(Value),
    Text(bytes::Bytes),
    /// Nanoseconds since 1970, in UTC or on a local clock.
    Moment {
        nanos: i128,
        is_local: bool,
    },
}

/// The cells of one column in some rows.
#[derive(Default)]
struct Cells {
    cells: Vec<Cell>,
    /// Where those of each row end. A list has several, and a null has none.
    ends: Vec<usize>,
}

pub struct Parquet {
    file: SerializedFileReader<File>,
    context: Context,
    table: Table,
    /// The next row group, and the readers of the present one.
    group: usize,
    readers: Vec<(usize, ColumnDescPtr, ColumnReader)>,
    /// The rows of that group which have not been read.
    unread: usize,
    columns: Vec<Cells>,
    /// The columns of the table that come after those: a list, and which of its elements.
    elements: Vec<(usize, usize)>,
    /// The rows of `columns` that are left.
    rows: std::ops::Range<usize>,
}

/// Whether `path` is a regular file that starts as Parquet does.
pub fn is_at(path: &Path) -> bool {
    let mut start = [0; 5];
    path.is_file()
        && File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
        && matches!(&start, b"PAR1\x15" | b"PAR1\x19")
}

/// The path of a column as `--map` writes it, without the levels that Parquet puts in for a list.
fn name_of(column: &ColumnDescriptor) -> String {
    let path = column.path().string();
    let path = [".list.element", ".list.item", ".bag.array"]
        .iter()
        .fold(path, |path, it| path.replace(it, "[]"));
    path.strip_suffix("[]").map(String::from).unwrap_or(path)
}

/// The list among `names` of which `path` takes one element, and its index.
fn element_of(path: &str, names: &[String]) -> Option<(usize, usize)> {
    let (list, rest) = path.split_once('[')?;
    let (index, inside) = rest.split_once(']').filter(|it| !it.1.contains('['))?;
    let name = if inside.is_empty() { list.into() } else { format!("{list}[]{inside}") };
    Some((names.iter().position(|it| *it == name)?, index.parse().ok()?))
}

fn nanos_in(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1_000,
        TimeUnit::NANOS => 1,
    }
}

fn spelt(text: impl ToString) -> Cell {
    Cell::Text(text.to_string().into())
}

fn civil(nanos: i128) -> Option<jiff::civil::DateTime> {
    Timestamp::from_nanosecond(nanos).ok().map(|it| Offset::UTC.to_datetime(it))
}

fn float(x: f64) -> Cell {
    match x {
        _ if x.is_infinite() => spelt(x),
        _ => Cell::Plain(if x.is_nan() { Value::NIL } else { Value::float(x) }),
    }
}

/// `bits` is the width in which `n` was stored.
fn integer(n: i128, bits: u32, column: &ColumnDescriptor) -> Cell {
    let moment = |unit: i128, is_local| Cell::Moment { nanos: n.saturating_mul(unit), is_local };
    let whole =
        |n: i128| i64::try_from(n).map_or_else(|_| spelt(n), |n| Cell::Plain(Value::int(n)));
    let clock = |unit: i128| civil(n * unit).map_or(spelt(n), |it| spelt(it.time()));
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(it)), _) => {
            moment(nanos_in(&it.unit), !it.is_adjusted_to_u_t_c)
        }
        (Some(LogicalType::Time(it)), _) => clock(nanos_in(&it.unit)),
        (_, ConvertedType::TIMESTAMP_MILLIS) => moment(1_000_000, false),
        (_, ConvertedType::TIMESTAMP_MICROS) => moment(1_000, false),
        (_, ConvertedType::DATE) => moment(DAY, true),
        (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => whole(n.rem_euclid(1 << bits)),
        (_, ConvertedType::DECIMAL) if column.type_scale() != 0 => {
            float(format!("{n}e{}", -column.type_scale()).parse().unwrap_or(f64::NAN))
        }
        _ => whole(n),
    }
}

fn binary(bytes: &[u8], column: &ColumnDescriptor) -> Cell {
    let signed = || {
        bytes.iter().fold(-i128::from(bytes.first().is_some_and(|it| *it > 127)), |n, &it| {
            n << 8 | i128::from(it)
        })
    };
    match (column.logical_type_ref(), column.converted_type()) {
        (_, ConvertedType::DECIMAL) if bytes.len() <= 16 => integer(signed(), 0, column),
        (Some(LogicalType::Uuid), _) => {
            let hex = format!("{:032x}", signed());
            spelt([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
        }
        // These are no text, however they read.
        (Some(LogicalType::Float16), _) | (_, ConvertedType::DECIMAL | ConvertedType::INTERVAL) => {
            Cell::Text(b"\xff"[..].into())
        }
        _ => Cell::Text(bytes::Bytes::copy_from_slice(bytes)),
    }
}

impl Cells {
    fn fill<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        (column, rows): (&ColumnDescriptor, usize),
        cell: impl Fn(T::T) -> Cell,
    ) -> ReadResult<()> {
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) = reader.read_records(
            rows,
            Some(&mut definitions),
            Some(&mut repetitions),
            &mut values,
        )?;
        let mut values = values.into_iter().map(cell);
        self.cells.clear();
        self.ends.clear();
        for at in 0..levels {
            match definitions.get(at).copied().unwrap_or(0) {
                level if level == column.max_def_level() => self.cells.extend(values.next()),
                level
                    if column.max_rep_level() > 0
                        && level >= column.repeated_ancestor_def_level() =>
                {
                    self.cells.push(Cell::Plain(Value::NIL))
                }
                _ => {}
            }
            self.ends.extend(
                repetitions.get(at + 1).is_none_or(|&it| it == 0).then_some(self.cells.len()),
            );
        }
        (self.ends.len() == rows)
            .then_some(())
            .ok_or_else(|| ParquetError::EOF(format!("`{}` lacks rows", column.name())))
    }

    fn of_row(&self, row: usize) -> &[Cell] {
        &self.cells[row.checked_sub(1).map_or(0, |it| self.ends[it])..self.ends[row]]
    }
}

impl Cell {
    fn text(&self) -> Result<Cow<'_, str>, String> {
        Ok(match self {
            Self::Plain(value) if *value == Value::NIL => "".into(),
            Self::Plain(value) => value.to_string().into(),
            Self::Text(bytes) => str::from_utf8(bytes)
                .map_err(|_| "no slot can hold its type; cast it to numbers or text")?
                .into(),
            &Self::Moment { nanos, is_local } => {
                let time = civil(nanos).ok_or("the time is not within 292 years of 1970")?;
                (time.to_string() + if is_local { "" } else { "Z" }).into()
            }
        })
    }
}

/// A row among the columns.
struct At<'a> {
    columns: &'a [Cells],
    elements: &'a [(usize, usize)],
    row: usize,
}

impl At<'_> {
    fn cells(&self, column: usize) -> &[Cell] {
        match column.checked_sub(self.columns.len()).map(|at| self.elements[at]) {
            Some((list, at)) => self.cells(list).get(at).map_or(&[], std::slice::from_ref),
            None => self.columns[column].of_row(self.row),
        }
    }
}

impl Row for At<'_> {
    fn text(&self, column: usize) -> Cow<'_, str> {
        self.cells(column).first().and_then(|it| it.text().ok()).unwrap_or_default()
    }

    fn read(
        &self,
        column: usize,
        reader: &mut CellReader,
        context: &Context,
    ) -> Result<Value, String> {
        let field = |cell: &Cell| match cell {
            Cell::Plain(value) => Ok(value.clone()),
            _ => cell.text().map(|it| Value::string(&it)),
        };
        match self.cells(column) {
            [] => reader.read_text("", context),
            [Cell::Plain(value)] => reader.read_json(std::slice::from_ref(value), context),
            &[Cell::Moment { nanos, is_local }] if !is_local || context.zone.is_none() => {
                reader.read_moment(nanos, context)
            }
            [cell] => reader.read_string(&cell.text()?, context),
            cells => {
                reader.read_json(&cells.iter().map(field).collect::<Result<Vec<_>, _>>()?, context)
            }
        }
    }
}

/// The library panics on some damaged files.
fn guarded<T>(name: &str, read: impl FnOnce() -> ReadResult<T>) -> Result<T, Failure> {
    let result = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(ParquetError::General("it is damaged".into())));
    result.map_err(|error| {
        Failure::Input(format!(
            "cannot read {name}: {error}; it must be whole, not encrypted, and packed with snappy, zstd, gzip, lz4 or nothing"
        ))
    })
}

impl Parquet {
    pub fn open(path: &Path, mut context: Context) -> Result<Self, Failure> {
        let file = guarded(&context.name, || SerializedFileReader::new(File::open(path)?))?;
        let mut names = Vec::from_iter(
            file.metadata().file_metadata().schema_descr().columns().iter().map(|it| name_of(it)),
        );
        let columns = names.iter().map(|_| Cells::default()).collect();
        let paths = BTreeSet::from_iter(context.options.map.iter().map(|it| &it.1));
        let element = |path: &String| Some((path.clone(), element_of(path, &names)?));
        let (paths, elements): (Vec<_>, _) = paths.into_iter().filter_map(element).unzip();
        names.extend(paths);
        let table = Table::new(names, None, &context)
            .map_err(|it| Failure::Input(format!("{}: {}", context.name, it.reason)))?;
        context.line = 0;
        Ok(Self {
            file,
            context,
            table,
            group: 0,
            readers: Vec::new(),
            unread: 0,
            columns,
            elements,
            rows: 0..0,
        })
    }

    /// False at the end.
    fn read_batch(&mut self) -> ReadResult<bool> {
        while self.unread == 0 {
            if self.group == self.file.num_row_groups() {
                return Ok(false);
            }
            let group = self.file.get_row_group(self.group)?;
            let reader = |at| {
                Ok((
                    at,
                    group.metadata().column(at).column_descr_ptr(),
                    group.get_column_reader(at)?,
                ))
            };
            self.readers = (0..self.columns.len())
                .filter(|&at| self.table.needs(at) || self.elements.iter().any(|it| it.0 == at))
                .map(reader)
                .collect::<ReadResult<_>>()?;
            (self.group, self.unread) =
                (self.group + 1, group.metadata().num_rows().max(0) as usize);
        }
        let rows = self.unread.min(BATCH);
        for (at, column, reader) in &mut self.readers {
            let (cells, wanted) = (&mut self.columns[*at], (&**column, rows));
            match reader {
                ColumnReader::BoolColumnReader(it) => {
                    cells.fill(it, wanted, |truth| Cell::Plain(truth.into()))
                }
                ColumnReader::Int32ColumnReader(it) => {
                    cells.fill(it, wanted, |n| integer(n.into(), 32, column))
                }
                ColumnReader::Int64ColumnReader(it) => {
                    cells.fill(it, wanted, |n| integer(n.into(), 64, column))
                }
                ColumnReader::Int96ColumnReader(it) => cells.fill(it, wanted, |time| {
                    Cell::Moment { nanos: time.to_nanos().into(), is_local: false }
                }),
                // Its shortest digits are what was meant, so that 0.1 stays 0.1.
                ColumnReader::FloatColumnReader(it) => {
                    cells.fill(it, wanted, |x| float(x.to_string().parse().unwrap_or(f64::NAN)))
                }
                ColumnReader::DoubleColumnReader(it) => cells.fill(it, wanted, float),
                ColumnReader::ByteArrayColumnReader(it) => {
                    cells.fill(it, wanted, |bytes| binary(bytes.data(), column))
                }
                ColumnReader::FixedLenByteArrayColumnReader(it) => {
                    cells.fill(it, wanted, |bytes| binary(bytes.data(), column))
                }
            }?;
        }
        (self.unread, self.rows) = (self.unread - rows, 0..rows);
        Ok(true)
    }
}

impl Source for Parquet {
    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
        if self.rows.is_empty() && !guarded(&self.context.name.clone(), || self.read_batch())? {
            return Ok(Polled::End);
        }
        let cells = At {
            columns: &self.columns,
            elements: &self.elements,
            row: self.rows.next().unwrap_or_default(),
        };
        self.context.line += 1;
        row.clear();
        Ok(match self.table.read(&cells, &self.context, row) {
            Ok(parsed) => {
                parsed.map_or(Polled::Pending, |it| self.context.ready(it, row, self.context.line))
            }
            Err(fault) => {
                let shown = self
                    .readers
                    .iter()
                    .map(|it| format!("{}={}", self.table.header[it.0], cells.text(it.0)));
                let (Fault { column, reason }, record) = (*fault, Vec::from_iter(shown).join(", "));
                Polled::Bad(Box::new(BadRecord {
                    file: self.context.name.clone(),
                    line: self.context.line,
                    column,
                    reason,
                    record,
                }))
            }
        })
    }

    fn may_retract(&self) -> bool {
        self.table.op_column.is_some()
    }
}
