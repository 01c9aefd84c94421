//! `--sort`: a stable sort of one input by event time, which spills to temporary files when large.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek};

use rete_dataflow::time::StreamPlace;
use rete_dataflow::{Feed, Value};

use super::{Head, Polled, Source};
use crate::Failure;

/// How many values and records are sorted in memory at once: 128 MiB of values.
pub const RUN_VALUES: usize = 8 << 20;
/// How many records of a spilled run are in memory while it is merged.
const BLOCK_RECORDS: usize = 2048;

/// Records with the times by which they sort.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Block {
    feed: Feed,
    /// For each record: its time, where its values start, and whether it is an event.
    keys: Vec<(i64, usize, bool)>,
}

impl Block {
    fn push(
        &mut self,
        record: rete_dataflow::Record,
        time: i64,
        is_event: bool,
        row: impl Iterator<Item = Value>,
    ) {
        self.keys.push((time, self.feed.values.len(), is_event));
        self.feed.records.push(record);
        self.feed.values.extend(row);
    }

    /// Moves the values of one record out.
    fn take(&mut self, index: usize) -> impl Iterator<Item = Value> {
        self.feed.values[self.keys[index].1..][..self.feed.records[index].len as usize]
            .iter_mut()
            .map(std::mem::take)
    }
}

/// A sorted part of the input.
struct Run {
    block: Block,
    /// The records of the block that are left, with the next one last.
    order: Vec<usize>,
    /// Its other blocks.
    file: Option<BufReader<File>>,
}

impl Run {
    fn new(block: Block) -> Self {
        let mut order: Vec<_> = (0..block.keys.len()).collect();
        order.sort_unstable_by_key(|&index| Reverse((block.keys[index].0, index)));
        Self { block, order, file: None }
    }

    fn spill(mut self) -> io::Result<Self> {
        let mut file = BufWriter::new(tempfile::tempfile()?);
        for indexes in self.order.rchunks(BLOCK_RECORDS) {
            let mut block = Block::default();
            for &index in indexes.iter().rev() {
                block.push(
                    self.block.feed.records[index],
                    self.block.keys[index].0,
                    self.block.keys[index].2,
                    self.block.take(index),
                );
            }
            ciborium::into_writer(&block, &mut file).map_err(io::Error::other)?;
        }
        let mut file = file.into_inner()?;
        file.rewind()?;
        Ok(Self { file: Some(BufReader::new(file)), ..Self::new(Block::default()) })
    }

    fn next_time(&mut self) -> io::Result<Option<i64>> {
        if let Some(file) = self.file.as_mut().filter(|_| self.order.is_empty())
            && !file.fill_buf()?.is_empty()
        {
            self.block = ciborium::from_reader(file).map_err(io::Error::other)?;
            self.order.extend((0..self.block.keys.len()).rev());
        }
        Ok(self.order.last().map(|&index| self.block.keys[index].0))
    }
}

pub struct Sorter<R> {
    /// Until it has ended.
    input: Option<R>,
    run_values: usize,
    filling: Block,
    place: StreamPlace,
    has_retraction: bool,
    runs: Vec<Run>,
    /// The next time of each run; of equal times, that of the earlier run comes first.
    heads: BinaryHeap<Reverse<(i64, usize)>>,
}

fn no_room(error: io::Error) -> Failure {
    Failure::Input(format!(
        "--sort cannot use a temporary file: {error}; point TMPDIR at a folder with room for the input"
    ))
}

impl<R> Sorter<R> {
    pub fn new(input: R, run_values: usize) -> Self {
        Self {
            input: Some(input),
            run_values,
            filling: Block::default(),
            place: StreamPlace::default(),
            has_retraction: false,
            runs: Vec::new(),
            heads: BinaryHeap::new(),
        }
    }

    fn advance(&mut self, run: usize) -> Result<(), Failure> {
        self.heads
            .extend(self.runs[run].next_time().map_err(no_room)?.map(|time| Reverse((time, run))));
        Ok(())
    }
}

impl<R: Source> Source for Sorter<R> {
    fn may_retract(&self) -> bool {
        self.has_retraction || self.input.is_some()
    }

    fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
        while let Some(input) = &mut self.input {
            match input.poll(row)? {
                Polled::Ready(head) => {
                    self.has_retraction |= head.record.retract;
                    head.time.into_iter().for_each(|time| self.place.pass(time));
                    let time = self.place.untimed(head.is_event && head.record.retract);
                    self.filling.push(head.record, time, head.is_event, row.drain(..));
                    if self.filling.feed.values.len() + self.filling.keys.len() >= self.run_values {
                        self.runs.push(
                            Run::new(std::mem::take(&mut self.filling)).spill().map_err(no_room)?,
                        );
                    }
                }
                Polled::End => {
                    self.input = None;
                    self.runs.push(Run::new(std::mem::take(&mut self.filling)));
                    (0..self.runs.len()).try_for_each(|run| self.advance(run))?;
                }
                other => return Ok(other),
            }
        }
        let next = self
            .heads
            .pop()
            .and_then(|Reverse((time, run))| Some((time, run, self.runs[run].order.pop()?)));
        let Some((time, run, index)) = next else { return Ok(Polled::End) };
        row.clear();
        row.extend(self.runs[run].block.take(index));
        let (record, is_event) =
            (self.runs[run].block.feed.records[index], self.runs[run].block.keys[index].2);
        self.advance(run)?;
        Ok(Polled::Ready(Head { record, time: Some(time), is_event }))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use rete_dataflow::time::NO_TIME;

    use super::*;

    impl Source for std::vec::IntoIter<(u64, Option<i64>)> {
        fn poll(&mut self, row: &mut Vec<Value>) -> Result<Polled, Failure> {
            let Some((line, time)) = self.next() else { return Ok(Polled::End) };
            *row = vec![Value::string(&format!("the record on line {line}")); line as usize % 3];
            let record = rete_dataflow::Record {
                template: 0,
                len: row.len() as u32,
                retract: false,
                source: 0,
                line,
            };
            Ok(Polled::Ready(Head { record, time, is_event: time.is_some() }))
        }
    }

    #[test]
    fn spilled_runs_merge_to_a_stable_sort_that_keeps_plain_facts_behind_their_events() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let input: Vec<_> = (0..20_000)
            .map(|line| {
                (line, (line > 2 && random.random_bool(0.9)).then(|| random.random_range(0..50)))
            })
            .collect();
        let with_times = input.iter().scan(NO_TIME, |last, &(line, time)| {
            *last = time.unwrap_or(*last);
            Some((*last, line))
        });
        let mut expected: Vec<_> = with_times.collect();
        expected.sort_unstable();

        for (run_values, runs) in [(RUN_VALUES, 1), (9000, 5), (1000, 40)] {
            let (mut sorter, mut row, mut sorted) =
                (Sorter::new(input.clone().into_iter(), run_values), Vec::new(), Vec::new());
            while let Polled::Ready(Head {
                record: rete_dataflow::Record { line, .. }, time, ..
            }) = sorter.poll(&mut row).unwrap()
            {
                assert_eq!(
                    row,
                    vec![Value::string(&format!("the record on line {line}")); line as usize % 3]
                );
                sorted.push((time.unwrap(), line));
            }
            assert_eq!(sorter.runs.len(), runs);
            assert_eq!(sorted, expected);
        }
    }
}
