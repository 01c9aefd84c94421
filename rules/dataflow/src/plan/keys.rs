//! Chooses the key by which a group's matches are divided among shards.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rete_engine::ShardBy;
use rete_program::{Pattern, Place, Program, Rule, RuleId, TemplateId};
use rete_value::diagnostic::Diagnostic;

use super::Group;
use super::operators::place_in_shared_key;

/// How many choices of key are tried for one group before it is left whole.
const MAX_TRIES: usize = 200_000;

/// What decides the shard of one rule's matches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Key {
    Variable(Place),
    /// The fact that this pattern matched.
    Fact(u32),
}

impl Key {
    pub fn shard_by(self, pattern: &Pattern) -> ShardBy {
        match self {
            Self::Fact(id) if id == pattern.id => ShardBy::Row,
            Self::Fact(_) => ShardBy::All,
            Self::Variable(place) => (0..pattern.direct)
                // A `latest` must see all events of a key.
                .filter(|column| pattern.selection.as_ref().is_none_or(|it| it.by.contains(column)))
                .find(|&column| pattern.variable(column) == place)
                .map_or(ShardBy::All, ShardBy::Column),
        }
    }

    /// Whether a fact written with `columns` has this key in `column`.
    pub fn is_written(self, columns: &[Option<Place>], column: u32) -> bool {
        matches!(self, Self::Variable(place) if columns.get(column as usize) == Some(&Some(place)))
    }
}

struct Search<'a> {
    program: &'a Program,
    rules: Vec<&'a Rule>,
    /// The templates that the group both changes and reads, which every rule must keep on one shard.
    changed: BTreeSet<TemplateId>,
    /// How other groups spread their facts. Doing likewise sends each fact to fewer actors.
    taken: &'a HashSet<(TemplateId, ShardBy)>,
    /// A rule of the program that passes addresses around.
    leaking: Option<&'a Rule>,
    tries: usize,
}

impl Search<'_> {
    /// The keys that `rule` could have, best first.
    fn candidates(&self, rule: &Rule) -> Vec<Key> {
        let mut keys = Vec::new();
        for pattern in rule.matched() {
            let varies =
                |column: &u32| !pattern.constants.iter().any(|c| c.equal && c.column == *column);
            keys.extend(
                self.program
                    .template(pattern.template)
                    .key
                    .is_empty()
                    .then_some(Key::Fact(pattern.id)),
            );
            for key in (0..pattern.direct)
                .filter(varies)
                .map(|column| Key::Variable(pattern.variable(column)))
            {
                keys.extend((!keys.contains(&key)).then_some(key));
            }
        }
        keys.retain(|&key| super::operators::allow(rule, key));
        let patterns = rule.patterns();
        keys.sort_by_cached_key(|key| {
            let (mut events_to_all, mut facts_to_all, mut new_routes, mut by_time) =
                (0, 0, 0, false);
            for pattern in
                patterns.iter().filter(|it| self.program.template(it.template).is_named())
            {
                let (template, by) =
                    (self.program.template(pattern.template), key.shard_by(pattern));
                let by = if goes_to_all(template, by) { ShardBy::All } else { by };
                events_to_all += u32::from(by == ShardBy::All && template.timing.is_some());
                facts_to_all += u32::from(by == ShardBy::All);
                new_routes += u32::from(!self.taken.contains(&(pattern.template, by)));
                by_time |=
                    template.timing.is_some_and(|timing| by == ShardBy::Column(timing.slot as u32));
            }
            (events_to_all, facts_to_all, new_routes, by_time)
        });
        keys
    }

    /// The columns that `key` fixes for the changed templates, if it agrees with those `fixed`.
    fn fix(
        &self,
        rule: &Rule,
        key: Key,
        fixed: &BTreeMap<TemplateId, u32>,
    ) -> Option<BTreeMap<TemplateId, u32>> {
        let mut fixed = fixed.clone();
        let mut agrees = |template: TemplateId, column: u32| {
            !goes_to_all(self.program.template(template), ShardBy::Column(column))
                && *fixed.entry(template).or_insert(column) == column
        };
        for pattern in
            rule.patterns().into_iter().filter(|pattern| self.changed.contains(&pattern.template))
        {
            matches!(key.shard_by(pattern), ShardBy::Column(column) if agrees(pattern.template, column)).then_some(())?;
        }
        for write in
            rule.effects.writes.iter().filter(|write| self.changed.contains(&write.template))
        {
            (0..write.columns.len() as u32).find(|&column| {
                key.is_written(&write.columns, column) && agrees(write.template, column)
            })?;
        }
        Some(fixed)
    }

    /// Gives a key to each rule after those that have one in `keys`.
    fn extend(&mut self, keys: &mut Vec<Key>, fixed: &BTreeMap<TemplateId, u32>) -> bool {
        let Some(&rule) = self.rules.get(keys.len()) else { return true };
        for key in self.candidates(rule) {
            self.tries += 1;
            if self.tries > MAX_TRIES {
                break;
            }
            // The branches of a rule follow each other, and may share state.
            let before = keys.last().filter(|_| rule.branch > 0 && rule.shares_state());
            let agrees = before.is_none_or(|&other| {
                place_in_shared_key(self.rules[keys.len() - 1], other)
                    == place_in_shared_key(rule, key)
            });
            if agrees && let Some(fixed) = self.fix(rule, key, fixed) {
                keys.push(key);
                if stacker::maybe_grow(1 << 16, 1 << 20, || self.extend(keys, &fixed)) {
                    return true;
                }
                keys.pop();
            }
        }
        false
    }

    /// The keys, or why there are none.
    fn run(&mut self) -> Result<Vec<Key>, Option<Diagnostic>> {
        let program = self.program;
        let refuse = |rule: &Rule, why: String, help: &str| {
            Some(
                Diagnostic::new(
                    rule.span,
                    format!("rule `{}` cannot be sharded: {why}", rule.name),
                )
                .help(help),
            )
        };
        if let Some(rule) = self.leaking {
            let why = "it stores, prints or passes on the address of a fact, so the whole program runs in one actor";
            return Err(refuse(
                rule,
                why.to_owned(),
                "refer to facts by a slot that identifies them",
            ));
        }
        for rule in &self.rules {
            if let Some(&global) = rule.effects.binds_globals.first() {
                let why =
                    format!("it binds the global `?*{}*`", program.globals[global as usize].name);
                return Err(refuse(rule, why, "keep the value in a fact for each key instead"));
            }
            if rule.is_chained && !program.keeps_first_network {
                let why = "its `on` takes events that come from its own firings, or from a long chain of such rules";
                let help = "if it is too slow, use `periodic` or `repeat` in place of the chain";
                return Err(refuse(rule, why.to_owned(), help));
            }
            if rule.effects.halts {
                return Err(refuse(
                    rule,
                    "`halt` must stop all rules at once, so the whole program runs in one actor"
                        .to_owned(),
                    "if it is too slow, print or emit the answer in place of `halt`",
                ));
            }
        }
        let mut keys = Vec::new();
        if self.extend(&mut keys, &BTreeMap::new()) {
            return Ok(keys);
        }
        let bound = |rule: &&&Rule| rule.has_operators() && self.candidates(rule).is_empty();
        if let Some(rule) = self.rules.iter().find(bound) {
            if rule.inference.is_some() {
                let help = "if it is too slow, and each thing has its own state, add `(by SLOT...)` to its `from`";
                return Err(refuse(rule, "it has one state for all its input".to_owned(), help));
            }
            let why = "no variable divides all its aggregates, `latest` windows, event patterns and limits";
            return Err(refuse(
                rule,
                why.to_owned(),
                "if it is too slow, name one variable in every `by`, event pattern, `once-per` and `throttle`",
            ));
        }
        let first = self.rules[0];
        let names: Vec<_> =
            self.changed.iter().map(|&id| format!("`{}`", program.template(id).name)).collect();
        Err(match (names.is_empty(), first.conditions.is_empty()) {
            (true, true) => None,
            (true, false) => refuse(
                first,
                "it has no pattern outside a negation".to_owned(),
                "start it with a pattern that binds a key",
            ),
            (false, _) => refuse(
                first,
                format!(
                    "it and the rules that share its agenda have no common key in {}",
                    rete_value::diagnostic::excerpt(names.join(", "))
                ),
                "use one variable, in the same slot, wherever these rules read or write those templates",
            ),
        })
    }
}

/// Whether facts must reach every shard although only one owns them: a new fact replaces the one
/// with its key, which another shard may hold.
pub(super) fn goes_to_all(template: &rete_program::Template, by: ShardBy) -> bool {
    !template.key.is_empty()
        && !matches!(by, ShardBy::Column(column) if template.key.contains(&column))
}

/// Gives each group its keys, with a warning for each that can have none.
pub(super) fn choose(program: &Program, groups: Vec<Vec<RuleId>>) -> (Vec<Group>, Vec<Diagnostic>) {
    let mut groups: Vec<_> = groups.into_iter().map(|rules| Group { rules, keys: None }).collect();
    let (mut taken, mut warnings, contested) = (HashSet::new(), Vec::new(), program.contested());
    let leaking = program.rules.iter().find(|rule| !rule.effects.leaks.is_empty());
    // A lone pattern shards on anything, so it chooses last and follows the others.
    let mut order: Vec<_> = groups.iter_mut().collect();
    order.sort_by_cached_key(
        |group| matches!(group.rules[..], [only] if program.rules[only].patterns().len() == 1),
    );
    for group in order {
        let rules: Vec<_> = group.rules.iter().map(|&rule| &program.rules[rule]).collect();
        let read: HashSet<_> =
            rules.iter().flat_map(|rule| rule.patterns()).map(|pattern| pattern.template).collect();
        let written =
            rules.iter().flat_map(|rule| &rule.effects.writes).map(|write| write.template);
        let removed = rules.iter().flat_map(|rule| &rule.effects.removes).copied();
        let ordered =
            |template: &TemplateId| read.contains(template) || contested.contains(template);
        let changed = written.chain(removed).filter(ordered).collect();
        match (Search { program, rules: rules.clone(), changed, taken: &taken, leaking, tries: 0 })
            .run()
        {
            Ok(keys) => {
                for (rule, key) in rules.iter().zip(&keys) {
                    taken.extend(
                        rule.patterns()
                            .iter()
                            .map(|pattern| (pattern.template, key.shard_by(pattern))),
                    );
                }
                group.keys = Some(keys);
            }
            Err(why) => warnings.extend(why),
        }
    }
    (groups, warnings)
}
