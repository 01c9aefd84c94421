//! The identity of a node: equal content gives the same name in every process and every plan.

use std::fmt::Write;

use rete_program::{Body, Expr, Op, Pattern, Place, Program, QueryKind, RuleId, Zone};

/// A Rete node, as `rete graph` shows it.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    /// Its kind and a hash of its content, such as `join-3fa9c1d2`.
    pub name: String,
    /// The names of the nodes that feed it.
    pub inputs: Vec<String>,
    /// The condition that it stands for, as it is written.
    pub label: String,
    pub(crate) rules: Vec<RuleId>,
}

/// What a node computes, as a hash of its own content and that of its inputs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    kind: &'static str,
    hash: blake3::Hash,
}

impl Identity {
    pub fn new(kind: &'static str, inputs: &[Identity], content: &str) -> Self {
        let mut hasher = blake3::Hasher::new();
        inputs.iter().for_each(|input| _ = hasher.update(input.hash.as_bytes()));
        Self { kind, hash: hasher.update(kind.as_bytes()).update(content.as_bytes()).finalize() }
    }

    /// That of an alpha node which is shown only the facts in `region`.
    pub fn within(self, region: &[Zone]) -> Self {
        if region.is_empty() {
            return self;
        }
        let mut content = String::new();
        for Zone { values, ranges, texts } in region {
            _ = write!(content, "{values:?}");
            texts.iter().for_each(|text| _ = write!(content, "{text:?}"));
            ranges.iter().for_each(|(measure, range)| {
                _ = write!(content, "{measure:?}{:x?}", range.map(f64::to_bits))
            });
        }
        Self::new(self.kind, &[self], &content)
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.kind, &self.hash.to_hex()[..8])
    }

    pub fn salt(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|i| self.hash.as_bytes()[i]))
    }
}

/// Writes tests without their places in the source, and with names for indexes that may shift.
pub(super) struct Content<'a> {
    pub program: &'a Program,
    pub rule: RuleId,
}

impl Content<'_> {
    /// `own` is a pattern that is written as itself, wherever it stands in its rule.
    fn expr(&self, expr: &Expr, own: Option<u32>, out: &mut String) {
        let program = self.program;
        _ = match &expr.op {
            Op::Field { place: Place { pattern, column }, .. } if Some(*pattern) == own => {
                write!(out, "(.{column}")
            }
            Op::Builtin(builtin) => write!(out, "({}", builtin.name),
            Op::Call(function) => write!(out, "(:{}", program.functions[*function as usize].name),
            Op::Foreign(id) => write!(out, "(:{}", program.foreign[*id as usize].name),
            Op::Global(global) => write!(out, "(*{}", program.globals[*global as usize].name),
            op => write!(out, "({op:?}"),
        };
        expr.args.iter().for_each(|arg| self.expr(arg, own, out));
        out.push(')');
    }

    pub fn tests<'b>(&self, tests: impl IntoIterator<Item = &'b Body>, own: Option<u32>) -> String {
        let mut out = String::new();
        tests.into_iter().for_each(|test| self.expr(&test.expr, own, &mut out));
        // Two rules that call `random` do not share the result.
        let rule = &self.program.rules[self.rule];
        if rule.effects.unsteady_tests && !out.is_empty() {
            out.push_str(&rule.name);
        }
        out
    }

    /// What `pattern` asks of one fact alone.
    pub fn test_of(&self, pattern: &Pattern) -> String {
        let Pattern { direct, exact, sequences, constants, .. } = pattern;
        let name = &self.program.template(pattern.template).name;
        let tests = self.tests(&pattern.tests, Some(pattern.id));
        format!("{name} {direct} {exact} {sequences:?} {constants:?} {tests}")
    }

    pub fn alpha(&self, pattern: &Pattern) -> Identity {
        if pattern.selection.is_some() || !self.program.template(pattern.template).is_named() {
            return self.private(pattern);
        }
        let mut content = self.test_of(pattern);
        if !pattern.is_plain() {
            _ = write!(content, " {:?}", pattern.window);
        }
        Identity::new("alpha", &[], &content)
    }

    /// The node of a pattern whose facts a task of this rule chooses or makes.
    pub fn private(&self, pattern: &Pattern) -> Identity {
        let rule = &self.program.rules[self.rule];
        let kind = match pattern.query().map(|query| &query.kind) {
            Some(QueryKind::For(_)) => "for",
            Some(QueryKind::Aggregate { .. }) => "aggregate",
            None if let Some(selection) = &pattern.selection => selection.selector.name(),
            None => "alpha",
        };
        Identity::new(kind, &[], &format!("{} {} {}", rule.name, rule.branch, pattern.id))
    }

    /// The content of the join with `pattern`, without its inputs.
    pub fn join(&self, pattern: &Pattern) -> String {
        format!("{:?} {}", pattern.joins, self.tests(&pattern.join_tests, None))
    }
}
