//! Gives output its position in the order in which one agenda would have made it, so that the
//! output of several actors can be merged into the same bytes under every plan.
//!
//! One agenda interleaves the firings of independent actors by taking the most urgent of their next
//! ones. Once it has taken one, it goes on with that actor for as long as nothing less urgent comes.
//! So only a firing that is less urgent than all before it in its round needs a position. It *leads*
//! those that follow, and they share that position.

use hashbrown::HashMap;
use rete_expr::collections::NONE;
use rete_expr::{FactId, Side};

use super::judge::Activation;
use super::{Engine, TokenId};
use crate::output::{Line, LineKind, Part, Position};

struct Leader {
    /// Its number among the firings of the step.
    firing: u64,
    priority: u32,
    position: Position,
}

/// Empty between two rounds, so that a round which is run again gives the same positions.
#[derive(Default)]
pub(crate) struct OutputOrder {
    /// The latest, and those before it that may have made a match which still waits.
    leaders: Vec<Leader>,
    /// Room for the next position.
    spare: Position,
    /// That of the detection whose matches are on the agenda, by its rule.
    detections: HashMap<u32, Position>,
    /// That of the change which is being applied, if it came with one.
    pub(super) arrival: Vec<u8>,
    /// Where the new events that an `on` reads were made, by their serials.
    origins: HashMap<u64, Position>,
    /// How many facts have been given a position.
    count: u64,
    /// The facts that have been emitted, by their serials, each with its position and its text.
    emitted: Vec<(u64, Vec<u8>, String)>,
    pub(super) bytes: usize,
}

impl Engine<'_> {
    /// Notes the firing that is about to begin. `maker` is the firing of its own layer that made its match.
    #[inline(never)]
    pub(super) fn place_firing(&mut self, activation: Activation, maker: Option<u64>) {
        let terminal = &self.network.terminals[activation.terminal as usize];
        let (priority, order) = (self.program.rules[terminal.rule].priority, &mut self.work.order);
        if order.leaders.last().is_some_and(|last| {
            priority < last.priority || priority == last.priority && maker >= Some(last.firing)
        }) {
            return;
        }
        let mut position = std::mem::take(&mut order.spare);
        position.start(Part::Firings).index(priority);
        if let Some(maker) = maker {
            let at = order.leaders.partition_point(|leader| leader.firing <= maker);
            position.tag(0).append(&order.leaders[at.saturating_sub(1)].position, true);
        } else if terminal.surroundings.detects {
            let detection = &order.detections[&(terminal.rule as u32)];
            position.tag(1).index(terminal.rule as u32).append(detection, false);
        } else {
            position.tag(1).index(terminal.rule as u32);
            if self.network.shards > 1 {
                for fact in self.vm.facts_up_to(terminal.level, Side::Actions) {
                    position.values(self.vm.template_of(fact).fields(self.vm.row(fact)));
                }
            }
        }
        let order = &mut self.work.order;
        if order.leaders.last().is_some_and(|last| last.position.as_bytes() >= position.as_bytes())
        {
            return order.spare = position;
        }
        if !self.work.agenda.has_recent() {
            order.forget_leaders();
        }
        order.bytes += size_of::<Leader>() + position.as_bytes().len();
        order.leaders.push(Leader { firing: self.vm.spending.firings + 1, priority, position });
    }

    /// Adds to `position` what orders the match of `token` among those of its rule.
    pub(crate) fn place_match(&self, token: TokenId, position: &mut Position) {
        let link = &self.state.tokens[token];
        if link.parent != NONE {
            self.place_match(link.parent, position);
        }
        if link.fact != NONE {
            position.values(self.vm.template_of(link.fact).fields(self.vm.row(link.fact)));
        }
    }

    /// Adds to `position` the less urgent firing that `rule` interrupts, if there is one. What such firings
    /// give the rule is taken in their order, and not sorted.
    pub(crate) fn place_interruption(&self, rule: usize, position: &mut Position) {
        let priority = self.program.rules[rule].priority;
        match self.work.order.leaders.last().filter(|leader| leader.priority > priority) {
            Some(leader) => {
                position.tag(1).append(&leader.position, false).number(self.vm.spending.firings)
            }
            None => position.tag(0),
        };
    }

    /// The position of the detection whose matches `rule` is about to put on the agenda.
    pub(crate) fn detection_position(&mut self, rule: usize) -> &mut Position {
        self.work.order.detections.entry(rule as u32).or_default()
    }

    /// Where a new event was asserted, or came among the input of its step.
    pub(crate) fn origin_position(&self, fact: FactId) -> Option<&Position> {
        self.work.order.origins.get(&self.vm.facts[fact].serial)
    }

    /// Remembers that for `fact`.
    pub(super) fn place_event(&mut self, fact: FactId) {
        let order = &mut self.work.order;
        let position = match (self.work.firing, order.leaders.last()) {
            // The events of one leader go by their own order, before anything that follows from them.
            (Some(_), Some(leader)) => {
                let mut position = leader.position.clone();
                position.number(order.origins.len() as u64);
                position
            }
            _ if !self.work.tasks.is_input || order.arrival.is_empty() => return,
            _ => Position::default().extend(&order.arrival).clone(),
        };
        order.bytes += size_of::<Position>() + position.as_bytes().len();
        order.origins.insert(self.vm.facts[fact].serial, position);
    }

    /// The position of what the current firing prints, or of the fact with this number among those
    /// that it asserts.
    fn position(&self, number: u64) -> Vec<u8> {
        let Some(leader) = self.work.order.leaders.last() else { return Vec::new() };
        let numbers = [self.vm.spending.firings, number].map(u64::to_be_bytes);
        [leader.position.as_bytes(), numbers.as_flattened()].concat()
    }

    pub(super) fn line_position(&self) -> Vec<u8> {
        self.position(if self.work.firing.is_some() { 0 } else { u64::MAX })
    }

    /// The position of the fact that is entering.
    pub(super) fn fact_position(&mut self) -> Vec<u8> {
        self.work.order.count += 1;
        match &self.work.order.arrival {
            _ if self.work.firing.is_some() => self.position(self.work.order.count),
            arrival if arrival.is_empty() => Position::of_input(0, 0).as_bytes().to_vec(),
            arrival => arrival.clone(),
        }
    }

    /// Holds an emitted fact back until the round ends.
    pub(super) fn emit_at(&mut self, fact: FactId, position: Vec<u8>, text: String) {
        self.work.order.bytes += 4 * size_of::<String>() + position.len() + text.len();
        self.work.order.emitted.push((self.vm.facts[fact].serial, position, text));
    }

    /// A fact equal to `fact` is asserted. Another actor's may have overtaken it on the way, and the
    /// earlier of the two counts.
    pub(super) fn place_again(&mut self, fact: FactId) {
        let (serial, emitted) = (self.vm.facts[fact].serial, &self.work.order.emitted);
        if let Ok(at) = emitted.binary_search_by_key(&serial, |it| it.0) {
            let position = self.fact_position();
            let first = &mut self.work.order.emitted[at].1;
            *first = position.min(std::mem::take(first));
        }
    }

    pub(super) fn end_placing(&mut self) {
        let (line, order) = (Line::new(self.vm.stamp(), LineKind::Emitted), &mut self.work.order);
        for (_, position, text) in order.emitted.drain(..) {
            self.work.lines.push(line, &position, &text);
        }
        if !order.origins.is_empty() {
            order.origins = HashMap::new();
        }
        order.forget_leaders();
        (order.count, order.bytes) = (0, 0);
    }
}

impl OutputOrder {
    #[inline]
    fn forget_leaders(&mut self) {
        while let Some(Leader { position, .. }) = self.leaders.pop() {
            self.bytes -= size_of::<Leader>() + position.as_bytes().len();
            self.spare = position;
        }
    }
}
