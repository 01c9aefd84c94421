//! Facts, and the order in which they arrive.

use std::cell::Cell;
use std::cmp::Ordering;
use std::rc::Rc;

use super::layers::Layer;
use super::template::Content;
use super::value::{Value, compare_all};

/// A fact in memory, or what stands for one in a match: a result or a detection.
#[derive(Clone, Debug)]
pub struct Fact {
    /// Grows with each fact that enters, also by `modify`.
    pub arrival: u64,
    /// What `?f` holds. A `modify` keeps it.
    pub address: u64,
    pub content: Content,
    pub expiry: Option<i64>,
    /// Whether it came late, after a newer event of its key.
    pub is_superseded: bool,
    /// The layer that asserted it. Input has none.
    pub origin: Option<Layer>,
    /// The round in which it entered; 0 if it is not in memory.
    pub round: u64,
    /// The length of the longest window that it has left.
    pub outlived: Cell<i64>,
}

impl Fact {
    /// Stands for these values in a match, without being in memory.
    pub fn stand_in(arrivals: &mut u64, slots: Vec<Value>, expiry: Option<i64>) -> Rc<Self> {
        *arrivals += 1;
        Rc::new(Self {
            arrival: *arrivals,
            address: *arrivals,
            content: Content { template: Rc::default(), slots },
            expiry,
            is_superseded: false,
            origin: None,
            round: 0,
            outlived: Cell::new(0),
        })
    }

    pub fn in_window(&self, length: Option<i64>) -> bool {
        length.is_none_or(|length| length > self.outlived.get())
    }

    /// The order in which two facts arrive for a rule of the layer `reader`.
    pub fn arrival_order(&self, other: &Self, reader: Layer) -> Ordering {
        let source = |fact: &Self| match fact.origin {
            None => Source::Input,
            Some(layer) if layer == reader => Source::OwnLayer,
            Some(_) => Source::OtherLayer,
        };
        let (a, b) = (&self.content, &other.content);
        let order = match (source(self), source(other)) {
            (Source::OtherLayer, Source::OtherLayer) => (a.time(), &a.template.name)
                .cmp(&(b.time(), &b.template.name))
                .then_with(|| compare_all(&a.slots, &b.slots)),
            (Source::Input, Source::Input) => a.time().cmp(&b.time()),
            (own, others) => own.cmp(&others),
        };
        self.round.cmp(&other.round).then(order).then(self.arrival.cmp(&other.arrival))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Input,
    OtherLayer,
    OwnLayer,
}
