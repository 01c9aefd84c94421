//! All that has happened in the life of one match of the conditions before `on`. It only grows.

use std::rc::Rc;

use super::expression::Node;
use super::occurrence::Occurrence;
use crate::reference::clock::Clock;
use crate::reference::fact::Fact;
use crate::reference::functions::Bindings;

pub enum Happening {
    /// The rule has taken an event.
    Event(Rc<Fact>),
    /// The clock has reached a `time` that `node` waited for because of `cause`.
    Deadline { node: usize, cause: Rc<Dated>, time: i64, round: u64 },
    /// A retraction has hit this event, for the occurrences of one operand.
    Retraction { operand: usize, event: Rc<Fact> },
}

/// An occurrence with its place in a history.
pub struct Dated {
    pub occurrence: Occurrence,
    /// The node that it is an occurrence of.
    pub node: usize,
    /// Of two in one rule, the older has the smaller.
    pub serial: u64,
    /// The index of the happening that brought it about, and where the run stood then.
    pub when: usize,
    pub clock: Clock,
    /// The occurrences of operands that it consists of.
    pub parts: Vec<Rc<Dated>>,
}

impl Dated {
    pub fn is_among(&self, others: &[Rc<Self>]) -> bool {
        others.iter().any(|other| other.serial == self.serial)
    }
}

/// The Xs that an occurrence of an operand was given to, where that makes no occurrence yet: those
/// that a Y has closed, those for which `aperiodic*` holds an N, or the run that an X has ended.
pub struct Choice {
    pub by: Rc<Dated>,
    pub xs: Vec<Rc<Dated>>,
}

pub struct History {
    /// The variables from before `on`.
    pub earlier: Bindings,
    /// The times of the `at`s that lay ahead at its beginning.
    pub dates: Vec<Rc<Dated>>,
    /// One is added after all that it has brought about.
    pub happenings: Vec<Happening>,
    /// By node, oldest first, as are the choices.
    pub occurrences: Vec<Vec<Rc<Dated>>>,
    pub choices: Vec<Vec<Choice>>,
}

impl History {
    pub fn new(root: &Node, earlier: Bindings, dates: Vec<Rc<Dated>>) -> Self {
        let occurrences = vec![Vec::new(); root.id + 1];
        let choices = occurrences.iter().map(|_| Vec::new()).collect();
        Self { earlier, dates, happenings: Vec::new(), occurrences, choices }
    }

    /// The occurrences of a node, without those of the happening that is being judged.
    pub fn past(&self, node: &Node) -> &[Rc<Dated>] {
        let all = &self.occurrences[node.id];
        &all[..all.partition_point(|it| it.when < self.happenings.len())]
    }

    /// The past occurrences of a node that came with a later happening than `x`.
    pub fn since(&self, node: &Node, x: &Dated) -> &[Rc<Dated>] {
        let past = self.past(node);
        &past[past.partition_point(|it| it.when <= x.when)..]
    }

    /// The choices that the occurrences of one operand have made.
    pub fn choices_by(&self, node: &Node, side: usize) -> impl Iterator<Item = &Choice> {
        let operand = node.operands[side].id;
        self.choices[node.id].iter().filter(move |choice| choice.by.node == operand)
    }
}
