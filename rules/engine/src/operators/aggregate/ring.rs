//! The events of a sliding window, in the order in which they leave it.

use std::collections::{BTreeMap, VecDeque};

use rete_expr::FactId;
use rete_expr::collections::{Values, heap_bytes};
use rete_value::Value;
use rete_value::pack::{self, packed, serialized_packed};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub time: i64,
    /// The serial of its fact.
    pub number: u64,
    pub group: u32,
    /// None unless it may be retracted.
    pub fact: FactId,
}

packed!(struct Member { time, number, group, fact });
serialized_packed!(Member);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ring {
    #[serde(with = "pack::list")]
    members: VecDeque<Member>,
    /// Those of each member in turn.
    #[serde(with = "pack::list")]
    arguments: VecDeque<Value>,
    /// Those that came after a later one, by time and number.
    late: BTreeMap<(i64, u64), (Member, Values)>,
    heap_bytes: usize,
}

impl Ring {
    pub fn bytes(&self) -> usize {
        let late = self.late.len() * 2 * size_of::<(Member, Values)>();
        self.members.len() * size_of::<Member>()
            + self.arguments.len() * size_of::<Value>()
            + late
            + self.heap_bytes
    }

    #[inline]
    pub fn push(&mut self, member: Member, arguments: &[Value]) {
        self.heap_bytes += heap_bytes(arguments);
        if self.members.back().is_some_and(|last| last.time > member.time) {
            self.late.insert(
                (member.time, member.number),
                (member, arguments.iter().cloned().collect()),
            );
        } else {
            self.members.push_back(member);
            arguments.iter().for_each(|value| self.arguments.push_back(value.clone()));
        }
    }

    /// The time of the first to leave.
    #[inline]
    pub fn oldest(&self) -> Option<i64> {
        let first = self.members.front()?.time;
        Some(if self.late.is_empty() { first } else { self.late.keys().next()?.0.min(first) })
    }

    /// Takes the first to leave, and pushes its arguments, of which there are `count`.
    #[inline]
    pub fn pop(&mut self, count: usize, stack: &mut Vec<Value>) -> Option<Member> {
        let (first, start) = (self.members.front()?.time, stack.len());
        // A late one is older than the last of the others, and so leaves before the ring is empty.
        let member = match self.late.first_entry().filter(|late| late.key().0 < first) {
            Some(late) => {
                let (member, arguments) = late.remove();
                stack.extend(arguments);
                member
            }
            None => {
                (0..count).for_each(|_| stack.extend(self.arguments.pop_front()));
                self.members.pop_front()?
            }
        };
        self.heap_bytes -= heap_bytes(&stack[start..]);
        Some(member)
    }

    /// The group of the member that has so many before it.
    #[inline]
    pub fn group_ahead(&self, count: usize) -> Option<u32> {
        self.members.get(count).map(|member| member.group)
    }
}
