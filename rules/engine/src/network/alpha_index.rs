//! The index of the alpha nodes of one template: hash tables for the values that they want, R*-trees
//! for their ranges, and automata for their text. A fact costs one look for each combination of columns in use.

use super::text_index::TextIndex;
use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use hashbrown::HashMap;
use rete_program::{Measure, Zone};
use rete_value::{Value, hash_all};
use rstar::RTree;
use rstar::primitives::{GeomWithData, Rectangle};

/// The most dimensions of a tree. Further ranges are left to the tests.
const MAX_AXES: usize = 4;
/// Past this many combinations of columns, the rarer ones are indexed by one column alone.
const MAX_PARTITIONS: usize = 32;
/// This many nodes are tried sooner than they are looked up.
const FEW: usize = 2;
/// How many nodes of a tree get a fact on which the tests of all would fail, to report that.
pub(super) const REPORTERS: usize = 8;
/// Keeps the sums of a tree finite.
const FAR: f64 = 1e100;

/// An alpha node, and a zone in which it may pass facts.
pub(super) type Claim = (u32, Zone);

#[derive(Default)]
pub(crate) struct AlphaIndex {
    partitions: Vec<Partition>,
    texts: Vec<TextIndex>,
    /// The nodes that every fact tries.
    others: Vec<u32>,
    /// Whether some node may be found twice.
    repeats: bool,
}

/// The zones that have values in the same columns, and ranges of the same measures.
struct Partition {
    columns: Vec<u32>,
    measures: Vec<Measure>,
    /// By the hash of those values.
    buckets: HashMap<u64, Bucket>,
}

struct Bucket {
    /// In source order.
    alphas: Vec<u32>,
    boxes: Option<Box<dyn Stab>>,
}

trait Stab: Send + Sync {
    fn stab(&self, point: &[f64], found: &mut Vec<u32>);
}

struct Boxes<const N: usize> {
    tree: RTree<GeomWithData<Rectangle<[f64; N]>, u32>>,
    /// For each axis, a range just wider than all that is finite. Open ranges end there.
    frame: [[f64; 2]; N],
}

impl<const N: usize> Boxes<N> {
    /// A tree has two axes or more, so a single one is repeated.
    fn build(claims: &[Claim]) -> Box<dyn Stab> {
        let range = |zone: &Zone, axis: usize| zone.ranges[axis % zone.ranges.len()].1;
        let frame: [_; N] = std::array::from_fn(|axis| {
            let limits =
                claims.iter().flat_map(|(_, zone)| range(zone, axis)).filter(|it| it.abs() < FAR);
            let (low, high) =
                limits.fold((FAR, -FAR), |(low, high), it| (it.min(low), it.max(high)));
            [low.min(high).next_down(), high.max(low).next_up()]
        });
        let boxes = claims.iter().map(|(alpha, zone)| {
            let corner = |end: usize| {
                std::array::from_fn(|axis| {
                    range(zone, axis)[end].clamp(frame[axis][0], frame[axis][1])
                })
            };
            GeomWithData::new(Rectangle::from_corners(corner(0), corner(1)), *alpha)
        });
        Box::new(Self { tree: RTree::bulk_load(boxes.collect()), frame })
    }
}

impl<const N: usize> Stab for Boxes<N> {
    fn stab(&self, point: &[f64], found: &mut Vec<u32>) {
        let point = std::array::from_fn(|axis| {
            point[axis.min(point.len() - 1)].clamp(self.frame[axis][0], self.frame[axis][1])
        });
        _ = self.tree.locate_all_at_point_int(point, |hit| {
            found.push(hit.data);
            ControlFlow::<()>::Continue(())
        });
    }
}

impl Bucket {
    fn new(claims: &[Claim]) -> Self {
        let boxes = match claims[0].1.ranges.len() {
            0 => None,
            1 | 2 => Some(Boxes::<2>::build(claims)),
            3 => Some(Boxes::<3>::build(claims)),
            _ => Some(Boxes::<MAX_AXES>::build(claims)),
        };
        Self { alphas: claims.iter().map(|(alpha, _)| *alpha).collect(), boxes }
    }
}

type Partitions = BTreeMap<(Vec<u32>, Vec<Measure>), Vec<Claim>>;

/// Keeps the `most` ranges of `zone` that are likely to say most.
fn keep_ranges(zone: &mut Zone, most: usize) {
    zone.ranges.sort_by_key(|(measure, range)| (range.iter().any(|it| it.is_infinite()), *measure));
    zone.ranges.truncate(most);
    zone.ranges.sort_by_key(|(measure, _)| *measure);
}

fn partition(claims: impl IntoIterator<Item = Claim>, partitions: &mut Partitions) {
    for (alpha, mut zone) in claims {
        zone.values.sort();
        zone.values.dedup_by_key(|(column, _)| *column);
        keep_ranges(&mut zone, MAX_AXES);
        let columns = zone.values.iter().map(|(column, _)| *column).collect();
        let measures = zone.ranges.iter().map(|(measure, _)| *measure).collect();
        partitions.entry((columns, measures)).or_default().push((alpha, zone));
    }
}

/// Moves the zones of rare partitions to those of their most telling column.
fn merge_rare(partitions: &mut Partitions) {
    let total: usize = partitions.values().map(Vec::len).sum();
    let rare = partitions.extract_if(.., |_, claims| claims.len() * MAX_PARTITIONS < total);
    let mut rare: Vec<_> = rare.flat_map(|(_, claims)| claims).collect();
    let mut distinct = HashMap::<u32, HashSet<u64>>::new();
    for (column, value) in rare.iter().flat_map(|(_, zone)| &zone.values) {
        distinct.entry(*column).or_default().insert(value.stable_hash());
    }
    for (_, zone) in &mut rare {
        let best = zone.values.drain(..).max_by_key(|(column, _)| distinct[column].len());
        keep_ranges(zone, 1);
        zone.values.extend(best);
    }
    partition(rare, partitions);
}

/// Takes the claims that their text tells apart better than their values and ranges do.
fn take_texts(claims: &mut Vec<Claim>) -> Vec<TextIndex> {
    let rest = |zone: &Zone| format!("{:?} {:?}", zone.values, zone.ranges);
    let (mut by_rest, mut by_text) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for (_, zone) in claims.iter().filter(|(_, zone)| !zone.texts.is_empty()) {
        *by_rest.entry(rest(zone)).or_default() += 1;
        zone.texts.iter().for_each(|text| *by_text.entry(text.clone()).or_default() += 1);
    }
    let mut columns = BTreeMap::<u32, Vec<_>>::new();
    claims.retain(|(alpha, zone)| {
        let Some(text) = zone.texts.iter().min_by_key(|&text| by_text[text]) else { return true };
        let is_better = zone.values.is_empty() && zone.ranges.is_empty()
            || by_text[text] < by_rest[&rest(zone)];
        if is_better {
            columns.entry(text.0).or_default().push((*alpha, text.1.clone()));
        }
        !is_better
    });
    columns.iter().map(|(&column, claims)| TextIndex::new(column, claims)).collect()
}

impl AlphaIndex {
    /// The zones of one node must follow each other.
    pub(super) fn new(mut claims: Vec<Claim>) -> Self {
        let has_twins = claims.windows(2).any(|pair| pair[0].0 == pair[1].0);
        let texts = take_texts(&mut claims);
        let repeats = has_twins || !texts.is_empty();
        let (mut index, mut partitions) =
            (Self { texts, repeats, ..Self::default() }, Partitions::new());
        partition(claims, &mut partitions);
        if partitions.len() > MAX_PARTITIONS {
            merge_rare(&mut partitions);
        }
        for ((columns, measures), claims) in partitions {
            if measures.is_empty() && (columns.is_empty() || claims.len() <= FEW) {
                index.others.extend(claims.iter().map(|(alpha, _)| *alpha));
                continue;
            }
            let mut by_hash = HashMap::<u64, Vec<Claim>>::new();
            for claim in claims {
                let hash = hash_all(0, claim.1.values.iter().map(|(_, value)| value));
                by_hash.entry(hash).or_default().push(claim);
            }
            let buckets =
                by_hash.iter().map(|(&hash, claims)| (hash, Bucket::new(claims))).collect();
            index.partitions.push(Partition { columns, measures, buckets });
        }
        index
    }

    /// The nodes that every fact tries, if there are no others.
    #[inline]
    pub fn unindexed(&self) -> Option<&[u32]> {
        (self.partitions.is_empty() && !self.repeats).then_some(&self.others)
    }

    /// Fills `found` with every node that `row` may pass, and some that have an error to report.
    #[inline]
    pub fn candidates(&self, row: &[Value], found: &mut Vec<u32>) {
        self.others.iter().for_each(|&alpha| found.push(alpha));
        self.partitions.iter().for_each(|partition| partition.candidates(row, found));
        if self.repeats {
            self.texts.iter().for_each(|text| text.candidates(row, found));
            found.sort_unstable();
            found.dedup();
        }
    }
}

impl Partition {
    fn candidates(&self, row: &[Value], found: &mut Vec<u32>) {
        let hash = hash_all(0, self.columns.iter().filter_map(|&column| row.get(column as usize)));
        let Some(Bucket { alphas, boxes }) = self.buckets.get(&hash) else { return };
        let Some(boxes) = boxes else { return found.extend(alphas) };
        let point = &mut [0.0; MAX_AXES][..self.measures.len()];
        for (coordinate, measure) in point.iter_mut().zip(&self.measures) {
            match measure.of(row) {
                None => return found.extend(alphas.iter().take(REPORTERS)),
                // It passes `(not (< ?x 5))`.
                Some(number) if number.is_nan() => return found.extend(alphas),
                Some(number) => *coordinate = number,
            }
        }
        boxes.stab(point, found);
    }
}
