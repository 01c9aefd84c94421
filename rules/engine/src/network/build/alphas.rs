//! Builds the nodes that test one fact alone.

use rete_expr::Position;
use rete_program::{Constant, Pattern, Program, TemplateKind, Zone};

use super::late::Stream;
use super::{Builder, Tail};
use crate::network::Screen;
use crate::network::ShardBy;
use crate::network::{Alpha, Check, Memory, Network, OutletId, ROOT};

/// Gives each template without a key the memory with the longest key that has all its facts.
pub(super) fn choose_finders(
    program: &Program,
    Network { entries, alphas, memories, .. }: &mut Network,
) {
    for (entry, _) in entries.iter_mut().zip(&program.templates).filter(|(_, it)| it.key.is_empty())
    {
        let whole = entry.alphas.iter().map(|&id| &alphas[id as usize]).filter(|it| it.takes_all);
        let keyed = whole.flat_map(|alpha| &alpha.memories).filter_map(|&id| {
            let Memory { key: Some(key), derivation: None, locator: None, .. } =
                &memories[id as usize]
            else {
                return None;
            };
            Some((id, Vec::from_iter(key.iter().map(|cell| cell.column))))
        });
        entry.finder = keyed
            .filter(|(_, columns)| !columns.is_empty())
            .max_by_key(|(_, columns)| columns.len());
    }
}

impl Builder<'_> {
    /// The node whose facts `pattern` sees, with all that makes them. The pattern follows `left`.
    pub(super) fn alpha(&mut self, pattern: &Pattern, left: &Tail, emits: bool) -> Tail {
        match (pattern.query(), &pattern.selection) {
            (Some(query), _) => self.query(pattern, query, left),
            (_, Some(selection)) => self.selection(pattern, selection),
            _ => {
                let tail = self.alpha_node(pattern, emits, true);
                if self.draft.is_some() { self.keyed_input(pattern, tail) } else { tail }
            }
        }
    }

    /// `listed`: new facts find it by themselves.
    pub(super) fn alpha_node(&mut self, pattern: &Pattern, emits: bool, listed: bool) -> Tail {
        let tail = self.untimed_node(pattern, emits, listed);
        self.network.alphas[tail.source as usize].has_timers |= pattern.window.is_some();
        tail
    }

    /// The same for an operator that knows when events leave its window.
    pub(super) fn untimed_node(&mut self, pattern: &Pattern, emits: bool, listed: bool) -> Tail {
        let content = self.content();
        let identity = if listed { content.alpha(pattern) } else { content.private(pattern) };
        let program = self.program;
        let node = self.node(identity, &[], || match emits {
            true => format!("({})", program.template(pattern.template).name),
            false => program.quote(pattern.span),
        });
        let by = self.shard_by[pattern.id as usize];
        let hidden = !program.template(pattern.template).is_named();
        let owner = (by != ShardBy::All && listed && (hidden || (self.mixed)(pattern.template)))
            .then_some(by);
        let mut tail = Tail {
            outlet: ROOT,
            level: 0,
            identity,
            owned: by != ShardBy::All,
            alpha: None,
            source: 0,
            skipped: None,
        };
        self.layout[pattern.id as usize] = Position::default();
        let key = (identity.within(&pattern.region), owner, emits, self.born);
        let alpha = match self.alphas.get(&key) {
            Some(&alpha) => alpha,
            None => {
                let checks = self.checks(&pattern.tests, node, &tail);
                self.add_alpha(pattern, owner, emits, listed, checks).0
            }
        };
        self.alphas.insert(key, alpha);
        self.used.push(alpha);
        if listed && program.template(pattern.template).timing.is_some() {
            self.streams.push(Stream { pattern: pattern.id, alpha, salt: key.0.salt() });
        }
        (tail.outlet, tail.alpha) = (self.network.alphas[alpha as usize].outlet, Some(alpha));
        tail.source = alpha;
        let (entry, brief) =
            (&mut self.network.entries[pattern.template as usize], !pattern.is_plain() || !listed);
        entry.has_views |= brief;
        entry.keeps_unmatched |= program.rules[self.rule].effects.unsteady_tests
            && !(brief && self.repeats[pattern.template as usize]);
        tail
    }

    /// Lets new facts find the node `alpha`.
    fn list(&mut self, alpha: u32, pattern: &Pattern, constants: &[Constant]) {
        self.network.entries[pattern.template as usize].alphas.push(alpha);
        let wanted = constants.iter().filter(|it| it.equal && !self.program.unindexed);
        let everything = pattern.region.is_empty().then(Zone::default);
        for mut zone in pattern.region.iter().cloned().chain(everything) {
            zone.values.extend(wanted.clone().map(|it| (it.column, it.value.clone())));
            self.claims[pattern.template as usize].push((alpha, zone));
        }
    }

    pub(super) fn add_alpha(
        &mut self,
        pattern: &Pattern,
        owner: Option<ShardBy>,
        emits: bool,
        listed: bool,
        checks: Vec<Check>,
    ) -> (u32, OutletId) {
        let (id, outlet) = (self.network.alphas.len() as u32, self.outlet());
        let (constants, late_constants): (Vec<_>, _) = pattern
            .constants
            .iter()
            .cloned()
            .partition(|constant| constant.column < pattern.direct);
        if listed {
            self.list(id, pattern, &constants);
        }
        let Pattern { direct, exact, window, .. } = *pattern;
        let (sequences, memories) = (pattern.sequences.clone(), Vec::new());
        let takes_all = listed
            && self.program.template(pattern.template).kind == TemplateKind::Slots
            && pattern.is_plain()
            && pattern.region.is_empty()
            && pattern.constants.is_empty()
            && sequences.is_empty()
            && checks.is_empty()
            && owner.is_none();
        self.network.alphas.push(Alpha {
            takes_all,
            screen: if self.program.unindexed { Screen::OPEN } else { Screen::of(pattern) },
            direct,
            exact,
            constants,
            owner,
            sequences,
            late_constants,
            checks: checks.into(),
            emits,
            window,
            has_timers: false,
            lateness: None,
            brief: !pattern.is_plain(),
            rules: Vec::new(),
            born: self.born,
            memories,
            memory: None,
            derivations: Vec::new(),
            outlet,
        });
        (id, outlet)
    }
}
