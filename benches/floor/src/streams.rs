//! The rules of `cardtest.clp`, `silence.clp`, `tumble.clp` and `sliding.clp`.
//!
//! Keys are hashed, not taken as dense indexes, and a key's state is freed when its last event is too old.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use crate::hash::Map;
use crate::{Out, csv};

const MINUTE: u64 = 60_000;

/// A payment of a card, or a heartbeat of a device, which has no cents.
#[derive(Clone, Copy)]
struct Event {
    at: u64,
    key: u32,
    cents: u32,
}

#[derive(Default)]
struct Total {
    count: u32,
    cents: u64,
}

impl Total {
    fn add(&mut self, payment: Event) {
        self.count += 1;
        self.cents += u64::from(payment.cents);
    }
}

/// Hands over the events a block at a time, so that the look-ups of several can overlap.
fn read(
    folder: &Path,
    template: &str,
    mut each: impl FnMut(Event) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = BufReader::with_capacity(
        1 << 16,
        csv::with_file(folder, template, |path| File::open(path))?,
    );
    file.skip_until(b'\n')?;
    let (mut events, mut cells, mut column, mut number) = (Vec::new(), [0; 3], 0, 0);
    loop {
        let block = file.fill_buf()?;
        if block.is_empty() {
            return Ok(());
        }
        for &byte in block {
            if byte >= b'0' {
                number = number * 10 + u64::from(byte - b'0');
                continue;
            }
            cells[column] = std::mem::take(&mut number);
            column += 1;
            if byte == b'\n' {
                events.push(Event { at: cells[0], key: cells[1] as u32, cents: cells[2] as u32 });
                column = 0;
            }
        }
        let length = block.len();
        file.consume(length);
        events.drain(..).try_for_each(&mut each)?;
    }
}

pub fn cardtest(folder: &Path, out: &mut Out) -> io::Result<()> {
    // The small payments of the last ten minutes, numbered from `gone`. Each links to its card's one before.
    let mut small: VecDeque<(Event, Option<usize>)> = VecDeque::new();
    let (mut newest, mut gone) = (Map::<u32, usize>::default(), 0);
    read(folder, "Payment", |payment| {
        let Event { at, key, cents } = payment;
        if (200..=50_000).contains(&cents) {
            return Ok(());
        }
        while let Some((old, _)) = small.pop_front_if(|(old, _)| old.at + 10 * MINUTE < at) {
            if newest[&old.key] == gone {
                newest.remove(&old.key);
            }
            gone += 1;
        }
        if cents < 200 {
            let before = newest.insert(key, gone + small.len());
            small.push_back((payment, before));
            return Ok(());
        }
        let live = |link: Option<usize>| small.get(link?.checked_sub(gone)?);
        let chain = |link| std::iter::successors(live(link), |(_, before)| live(*before));
        for (second, before) in chain(newest.get(&key).copied()) {
            for (first, _) in chain(*before) {
                writeln!(out, "tested {key} {} {} {at} {cents}", first.at, second.at)?;
            }
        }
        Ok(())
    })
}

pub fn silence(folder: &Path, out: &mut Out) -> io::Result<()> {
    let (mut waiting, mut last) = (VecDeque::<Event>::new(), Map::default());
    let mut expire = |beat: Event, last: &mut Map<u32, u64>| {
        if last.get(&beat.key) == Some(&beat.at) {
            last.remove(&beat.key);
            writeln!(out, "silent {} {}", beat.key, beat.at)?;
        }
        Ok(())
    };
    read(folder, "Heartbeat", |beat| {
        while let Some(old) = waiting.pop_front_if(|old| old.at + MINUTE < beat.at) {
            expire(old, &mut last)?;
        }
        last.insert(beat.key, beat.at);
        waiting.push_back(beat);
        Ok(())
    })?;
    waiting.into_iter().try_for_each(|old| expire(old, &mut last))
}

pub fn tumble(folder: &Path, out: &mut Out) -> io::Result<()> {
    let (mut totals, mut minute) = (Map::default(), 0);
    let mut close = |minute: u64, totals: &mut Map<u32, Total>| {
        let mut large = totals.drain().filter(|(_, total)| total.cents > 200_000);
        large.try_for_each(|(card, Total { count, cents })| {
            writeln!(out, "minute {card} {} {count} {cents}", minute * 60)
        })
    };
    read(folder, "Payment", |payment| {
        if payment.at / MINUTE != minute {
            close(std::mem::replace(&mut minute, payment.at / MINUTE), &mut totals)?;
        }
        totals.entry(payment.key).or_default().add(payment);
        Ok(())
    })?;
    close(minute, &mut totals)
}

pub fn sliding(folder: &Path, out: &mut Out) -> io::Result<()> {
    let (mut window, mut totals) = (VecDeque::<Event>::new(), Map::<u32, Total>::default());
    read(folder, "Payment", |payment| {
        let Event { at, key, .. } = payment;
        while let Some(old) = window.pop_front_if(|old| old.at + 10 * MINUTE <= at) {
            let Entry::Occupied(mut total) = totals.entry(old.key) else { continue };
            total.get_mut().count -= 1;
            total.get_mut().cents -= u64::from(old.cents);
            if total.get().count == 0 {
                total.remove();
            }
        }
        window.push_back(payment);
        let total = totals.entry(key).or_default();
        total.add(payment);
        if total.count > 8 || total.cents > 250_000 {
            writeln!(out, "velocity {key} {at} {} {}", total.count, total.cents)?;
        }
        Ok(())
    })
}
