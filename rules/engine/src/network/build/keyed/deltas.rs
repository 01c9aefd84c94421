//! Orders the conditions of a rule into a delta query for each of its patterns.
//!
//! The conditions before the pattern are taken in any order that has keys. Those after it follow as they
//! are written. So every test runs on at least the matches on which tokens would run it.

use std::collections::HashMap;

use rete_expr::{Cell, Check, Checks, Compiler, Position, Pure, Side};
use rete_program::{Body, Condition, Expr, Op, Pattern, Place, Program, Rule};

use super::super::joins::{call, columns_read, field, key_tests};
use super::{is_cheap, pattern_of};
use crate::network::keyed::{Input, Key};
use crate::network::{Delta, Lookup, Step};

/// How many facts a search may try in vain before a range index or a witness would do better.
const FREE_TRIES: i64 = 8;

/// A condition that is still to be placed.
#[derive(Clone)]
enum Item {
    Find(u32),
    Absent(u32),
    /// With whether it belongs to the pattern from which the query starts.
    Test(Body, bool),
}

pub(super) struct Planner<'a> {
    program: &'a Program,
    rule: &'a Rule,
    join: u32,
    inputs: &'a [Input],
    /// By level, each with whether it is negated.
    patterns: Vec<(&'a Pattern, bool)>,
    /// By level, whether tokens could use a range index there.
    bands: Vec<bool>,
}

/// A query under construction.
#[derive(Default)]
struct Query {
    /// The level and the column that hold each variable.
    holders: HashMap<Place, Place>,
    /// The patterns whose facts are held, each with the level that has it.
    levels: HashMap<u32, u32>,
    steps: Vec<Step>,
    needs: Vec<u32>,
}

fn cell(holder: Place) -> Cell {
    Cell { register: Side::Conditions.register(holder.pattern), column: holder.column }
}

/// Each column of `pattern`, with a variable that it holds.
fn variables(pattern: &Pattern) -> impl Iterator<Item = (u32, Place)> {
    let own = (0..pattern.direct).map(|column| (column, Place { pattern: pattern.id, column }));
    pattern.joins.iter().copied().chain(own)
}

impl Query {
    /// Notes that `level` holds a fact of `pattern`. Gives its columns that must equal other fields.
    fn bind(&mut self, pattern: &Pattern, level: u32) -> Vec<(Place, u32)> {
        self.levels.insert(pattern.id, level);
        let equal = variables(pattern).filter_map(|(column, variable)| {
            let own = Place { pattern: level, column };
            Some((*self.holders.entry(variable).or_insert(own), column)).filter(|it| it.0 != own)
        });
        equal.collect()
    }

    /// Whether `test` reads only what is held, or else the fact of `own`.
    fn can_run(&self, test: &Body, own: Option<u32>) -> bool {
        !test.expr.any(&|op| match op {
            Op::Field { place, .. } => {
                Some(place.pattern) != own && !self.holders.contains_key(place)
            }
            Op::Address(pattern) => Some(*pattern) != own && !self.levels.contains_key(pattern),
            _ => false,
        })
    }
}

impl<'a> Planner<'a> {
    pub fn new(
        program: &'a Program,
        rule: &'a Rule,
        (join, inputs): (u32, &'a [Input]),
        bands: Vec<bool>,
    ) -> Self {
        let patterns = rule.conditions.iter().filter_map(pattern_of).collect();
        Self { program, rule, join, inputs, patterns, bands }
    }

    fn levels(&self, negated: bool) -> impl Iterator<Item = u32> {
        (0..).zip(&self.patterns).filter(move |(_, it)| it.1 == negated).map(|(level, _)| level)
    }

    pub fn positive_levels(&self) -> Vec<u32> {
        self.levels(false).collect()
    }

    /// The lookups of the negations, for a whole match.
    pub fn negations(&self) -> Vec<Lookup> {
        let mut query = Query::default();
        self.levels(false).for_each(|level| _ = query.bind(self.pattern(level), level));
        self.levels(true).map(|level| self.absence(&query, level)).collect()
    }

    fn pattern(&self, level: u32) -> &'a Pattern {
        self.patterns[level as usize].0
    }

    /// The query for a fact that enters at `level`. Under a negation it makes no match, and is run only
    /// to learn whether a test fails.
    pub fn entering(&self, level: u32) -> Option<Delta> {
        let (pattern, is_negated) = self.patterns[level as usize];
        (!is_negated || !pattern.join_tests.is_empty()).then(|| self.delta(level, !is_negated))
    }

    pub fn leaving(&self, level: u32) -> Option<Delta> {
        let (pattern, is_negated) = self.patterns[level as usize];
        is_negated.then(|| Delta {
            reads: columns_read(self.program, pattern),
            ..self.delta(level, true)
        })
    }

    /// The conditions up to the pattern of `origin`, with its tests, and those after them.
    fn items(&self, origin: u32) -> [Vec<Item>; 2] {
        let (mut before, mut items) = (Vec::new(), Vec::new());
        for condition in &self.rule.conditions {
            if let Condition::Test(test) = condition {
                items.push(Item::Test(test.clone(), false));
            }
            let Some((pattern, is_negated)) = pattern_of(condition) else { continue };
            let is_origin = pattern.id == origin;
            if is_origin || !is_negated {
                items.extend(key_tests(pattern).map(|test| Item::Test(test, is_origin)));
                items.extend((!is_origin).then_some(Item::Find(pattern.id)));
                items.extend(pattern.join_tests.iter().map(|it| Item::Test(it.clone(), is_origin)));
            }
            if is_origin {
                before = std::mem::take(&mut items);
            }
            items.extend(is_negated.then_some(Item::Absent(pattern.id)));
        }
        [before, items]
    }

    fn delta(&self, origin: u32, makes_matches: bool) -> Delta {
        let (pattern, is_negated) = self.patterns[origin as usize];
        // The level of a negation is needed for the other facts that might prevent the match.
        let level = if is_negated { self.patterns.len() as u32 } else { origin };
        let (mut query, [mut before, after]) = (Query::default(), self.items(origin));
        for (holder, column) in query.bind(pattern, level) {
            let own = [holder.column, column].map(|column| Place { pattern: origin, column });
            self.test(&mut query, &call("eq", own.map(field), pattern));
        }
        while !before.is_empty() {
            let item = before.remove(self.next(&query, &before));
            self.place(&mut query, &item, Some(!is_negated));
        }
        if makes_matches {
            after.iter().for_each(|item| self.place(&mut query, item, None));
            query.steps.push(Step::Activate);
        }
        Delta { id: 0, join: self.join, level, needs: query.needs, reads: None, steps: query.steps }
    }

    /// Which of `items` to take next: what narrows the search, else a pattern with a key, else the first.
    fn next(&self, query: &Query, items: &[Item]) -> usize {
        let is_held = |(_, variable): (u32, Place)| query.holders.contains_key(&variable);
        let first_own = items.iter().position(|it| matches!(it, Item::Test(_, true)));
        let narrows = |&at: &usize| match &items[at] {
            Item::Find(_) => false,
            Item::Test(test, is_own) => {
                at == 0
                    || is_cheap(test)
                        && query.can_run(test, None)
                        && (!is_own || first_own == Some(at))
            }
            Item::Absent(level) => {
                let pattern = self.pattern(*level);
                pattern.joins.iter().copied().all(is_held)
                    && pattern.join_tests.iter().all(|test| query.can_run(test, Some(*level)))
            }
        };
        let has_key = |it: &Item| matches!(it, Item::Find(level) if variables(self.pattern(*level)).any(is_held));
        (0..items.len()).find(narrows).or_else(|| items.iter().position(has_key)).unwrap_or(0)
    }

    /// `backward` is present before the origin, and tells whether that is a fact which enters a match.
    fn place(&self, query: &mut Query, item: &Item, backward: Option<bool>) {
        match *item {
            Item::Test(ref test, _) => self.test(query, test),
            Item::Absent(level) => {
                let credit = if backward.is_some() { 1 } else { FREE_TRIES };
                query.steps.push(Step::Absent(Lookup { credit, ..self.absence(query, level) }));
            }
            Item::Find(level) => {
                let equal = query.bind(self.pattern(level), level);
                let (cost, credit) = match backward {
                    Some(_) => (1, 0),
                    None if self.bands[level as usize] => (1, 3 * FREE_TRIES),
                    None => (0, 0),
                };
                let lookup = Lookup { cost, credit, ..self.lookup(level, equal) };
                query.needs.extend(
                    backward.filter(|_| lookup.key.cells.is_empty()).map(|_| lookup.memory),
                );
                query
                    .steps
                    .push(Step::Find(Lookup { skips_new: backward == Some(true), ..lookup }));
            }
        }
    }

    /// Its key has no index yet. Its cells are those of the first equalities, in the order of their columns.
    fn lookup(&self, level: u32, mut equal: Vec<(Place, u32)>) -> Lookup {
        equal.sort_by_key(|&(holder, column)| (holder.pattern == level, column));
        let keyed = equal.iter().take_while(|(holder, _)| holder.pattern != level);
        Lookup {
            memory: self.inputs[level as usize].memory,
            level,
            key: Key {
                index: 0,
                space: 0,
                cells: keyed.map(|&(holder, _)| cell(holder)).collect(),
            },
            whole_key: None,
            equal: equal.into_iter().map(|(holder, column)| (cell(holder), column)).collect(),
            checks: Checks::default(),
            skips_new: false,
            below: None,
            cost: 1,
            credit: 0,
        }
    }

    fn absence(&self, query: &Query, level: u32) -> Lookup {
        let pattern = self.pattern(level);
        let equal =
            pattern.joins.iter().map(|(column, variable)| (query.holders[variable], *column));
        let tests = key_tests(pattern).chain(pattern.join_tests.iter().cloned());
        let checks = Vec::from_iter(tests.map(|test| self.check(query, test, Some(level))));
        Lookup { checks: checks.into(), ..self.lookup(level, equal.collect()) }
    }

    /// Adds `test` to the last step, or as one of its own.
    fn test(&self, query: &mut Query, test: &Body) {
        let check = vec![self.check(query, test.clone(), None)];
        match query.steps.last_mut() {
            Some(Step::Test(checks) | Step::Find(Lookup { checks, .. })) => checks.append(check),
            _ => query.steps.push(Step::Test(check.into())),
        }
    }

    /// Compiles `test` for what `query` holds. The pattern `own` is at its own level.
    fn check(&self, query: &Query, mut test: Body, own: Option<u32>) -> Check {
        fn relocate(expr: &mut Expr, query: &Query, own: Option<u32>) {
            match &mut expr.op {
                Op::Field { place, .. } if Some(place.pattern) != own => {
                    *place = query.holders[place]
                }
                Op::Address(pattern) if Some(*pattern) != own => *pattern = query.levels[pattern],
                _ => {}
            }
            expr.args.iter_mut().for_each(|arg| relocate(arg, query, own));
        }
        relocate(&mut test.expr, query, own);
        let levels = 0..=self.patterns.len() as u32;
        let layout = Vec::from_iter(levels.map(|level| Position { level, offset: 0 }));
        let compiler = Compiler::<Pure>::new(self.program, &layout, Side::Conditions);
        let (routine, source) = (compiler.routine(&test, Compiler::test), compiler.resolved(&test));
        // Its faults are reported by the nodes for tokens, so it names none.
        Check { routine, source: Some(source), node: 0, level: 0, salt: None, replicated: false }
    }
}
