//! What each rule reads and changes, through the functions and defaults that it calls.

use std::collections::{BTreeSet, HashSet};

use rete_value::Value;
use rete_value::diagnostic::{Diagnostic, Span};

use super::{Expr, Op, Pattern, Place, Program, SlotDefault, Special, TemplateId, TemplateKind};

#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    /// Templates whose facts it may take out of memory again.
    pub removes: BTreeSet<TemplateId>,
    /// Templates whose fact addresses it stores, prints or passes on.
    pub leaks: BTreeSet<TemplateId>,
    pub reads_globals: BTreeSet<u32>,
    pub binds_globals: BTreeSet<u32>,
    pub halts: bool,
    /// Whether it calls `random` or `gensym`.
    pub draws: bool,
    /// Whether it reads a clock, the focus, or facts that it has not matched.
    pub reads_state: bool,
    pub uses_addresses: bool,
    /// Whether a test depends on more than its facts.
    pub unsteady_tests: bool,
    /// Whether it calls a function by a computed name.
    computes_names: bool,
    /// The first place where it prints or changes facts.
    acts: Option<Span>,
    /// Actions on facts whose template is known only when they run.
    indirect: Vec<Indirect>,
}

/// A fact that a rule may assert.
#[derive(Clone, Debug)]
pub struct Write {
    pub template: TemplateId,
    /// The variable that each of the first columns is known to hold.
    pub columns: Vec<Option<Place>>,
}

#[derive(Clone, Debug)]
struct Indirect {
    slots: Vec<String>,
    removes: bool,
    writes: bool,
}

struct Walk<'a> {
    program: &'a Program,
    patterns: Vec<&'a Pattern>,
    effects: Effects,
    /// Bodies still to visit, and whether their value is used.
    pending: Vec<(&'a Expr, bool)>,
    seen: HashSet<(*const Expr, bool)>,
    /// A call by a computed name may reach any function, except in a test, where it must be pure.
    in_test: bool,
}

impl<'a> Walk<'a> {
    fn run(
        program: &'a Program,
        patterns: Vec<&'a Pattern>,
        roots: &[(&'a Expr, bool)],
        in_test: bool,
    ) -> Effects {
        let (effects, pending, seen) = (Effects::default(), roots.to_vec(), HashSet::new());
        let mut walk = Self { program, patterns, effects, pending, seen, in_test };
        while let Some((expr, used)) = walk.pending.pop() {
            if walk.seen.insert((expr, used)) {
                walk.visit(expr, used, used);
            }
        }
        walk.effects
    }

    /// `used`: something looks at the value. `returned`: something looks at what `return` gives.
    fn visit(&mut self, expr: &'a Expr, used: bool, returned: bool) {
        let last = expr.args.len().saturating_sub(1);
        self.note(expr, used);
        for (i, arg) in expr.args.iter().enumerate() {
            let (used, takes_fact) = match &expr.op {
                Op::Sequence | Op::Each(_) | Op::FactQuery(..) if i == last => (used, false),
                Op::Sequence => (false, false),
                Op::If if i > 0 => (used, false),
                Op::Switch if i == last || (i > 0 && i % 2 == 0) => (used, false),
                Op::While | Op::Count(_) => (i != last, false),
                Op::Return => (returned, false),
                Op::Modify { .. } => (true, i == 0),
                Op::Builtin(builtin) => (true, matches!(builtin.name, "eq" | "neq" | "==" | "!=")),
                Op::Special(
                    Special::Retract
                    | Special::FactExists
                    | Special::FactRelation
                    | Special::FactSlotNames
                    | Special::FactSlotValue,
                ) => (true, true),
                _ => (true, false),
            };
            if takes_fact && matches!(arg.op, Op::Address(_)) {
                self.effects.uses_addresses = true;
            } else {
                self.visit(arg, used, returned);
            }
        }
    }

    fn note(&mut self, expr: &'a Expr, used: bool) {
        let program = self.program;
        let effects = &mut self.effects;
        let acts = match &expr.op {
            Op::Assert(_) | Op::Modify { .. } => true,
            Op::Special(Special::Format) => expr.args[0].as_constant() != Some(&Value::NIL),
            Op::Special(special) => {
                use Special::*;
                matches!(
                    special,
                    Printout | Print | Println | Retract | Halt | Facts | Read | ReadLine
                ) || matches!(special, Focus | PopFocus | ClearFocusStack)
            }
            _ => false,
        };
        if acts {
            effects.acts.get_or_insert(expr.span);
        }
        match &expr.op {
            Op::Global(global) => _ = effects.reads_globals.insert(*global),
            Op::SetGlobal(global) => _ = effects.binds_globals.insert(*global),
            Op::Address(pattern) => {
                _ = effects.leaks.insert(self.patterns[*pattern as usize].template)
            }
            Op::Special(Special::Halt) => effects.halts = true,
            Op::Special(Special::Random | Special::Seed | Special::Gensym) => effects.draws = true,
            Op::Special(
                Special::Now | Special::Time | Special::GetFocus | Special::GetFocusStack,
            ) => effects.reads_state = true,
            Op::Special(Special::Facts) => {
                let named = program.templates.iter().zip(0..).filter(|(it, _)| it.is_named());
                effects.leaks.extend(named.map(|(_, id): (_, TemplateId)| id));
            }
            Op::FactQuery(.., templates) => {
                effects.leaks.extend(templates.iter().flatten());
                effects.reads_state = true;
            }
            Op::Call(function) => {
                self.pending.push((&program.functions[*function as usize].body.expr, used));
            }
            Op::Special(Special::Sort | Special::Funcall) => {
                let name = expr.args[0].as_constant().and_then(Value::as_text);
                effects.computes_names |= name.is_none();
                let named = program
                    .functions
                    .iter()
                    .filter(|f| name.map_or(!self.in_test, |name| name == f.name));
                self.pending.extend(named.map(|function| (&function.body.expr, true)));
            }
            Op::Default(template, slot) => {
                let slot = &program.template(*template).slots[*slot as usize];
                if let SlotDefault::Dynamic(body) = &slot.default {
                    self.pending.push((&body.expr, true));
                }
            }
            Op::Assert(template) => {
                // In an ordered fact, the columns after a multifield are not known.
                let ordered = program.template(*template).kind == TemplateKind::Ordered;
                let single =
                    |arg: &&Expr| matches!(arg.op, Op::Const(_) | Op::Field { many: false, .. });
                let columns = expr.args.iter().take_while(|arg| !ordered || single(arg));
                self.write(*template, columns.map(variable).collect(), used);
            }
            Op::Special(Special::Retract) => {
                expr.args.iter().for_each(|fact| _ = self.target(fact, &[], true, false));
            }
            Op::Modify { slots, duplicate } => {
                let Some(pattern) = self.target(&expr.args[0], slots, !duplicate, true) else {
                    return;
                };
                let columns = (0..).zip(&program.template(pattern.template).slots).map(
                    |(i, slot)| match slots.iter().position(|name| *name == slot.name) {
                        Some(given) => variable(&expr.args[given + 1]),
                        None => Some(pattern.variable(i)),
                    },
                );
                self.write(pattern.template, columns.collect(), used);
            }
            _ => {}
        }
    }

    fn write(&mut self, template: TemplateId, columns: Vec<Option<Place>>, used: bool) {
        self.effects.writes.push(Write { template, columns });
        if used {
            self.effects.leaks.insert(template);
        }
    }

    /// Notes an action on `fact`, and gives the pattern that matched it if that is known.
    fn target(
        &mut self,
        fact: &Expr,
        slots: &[String],
        removes: bool,
        writes: bool,
    ) -> Option<&'a Pattern> {
        let Op::Address(pattern) = fact.op else {
            self.effects.indirect.push(Indirect { slots: slots.to_vec(), removes, writes });
            return None;
        };
        let pattern = self.patterns[pattern as usize];
        if removes {
            self.effects.removes.insert(pattern.template);
        }
        Some(pattern)
    }
}

fn variable(expr: &Expr) -> Option<Place> {
    match expr.op {
        Op::Field { place, .. } => Some(place),
        _ => None,
    }
}

impl Effects {
    /// The effects of an expression outside any rule.
    pub fn of(program: &Program, expr: &Expr) -> Self {
        Walk::run(program, Vec::new(), &[(expr, true)], false)
    }

    /// An error if it prints, changes facts or halts, which `what` may not.
    pub fn refuse_actions(&self, what: &str) -> Option<Diagnostic> {
        let message = format!("{what} cannot print, change facts or halt");
        Some(
            Diagnostic::new(self.acts?, message).help("do that among a rule's actions, after `=>`"),
        )
    }

    /// Whether it uses a global that some rule binds.
    pub fn uses_bound_global(&self, program: &Program) -> bool {
        !self.binds_globals.is_empty()
            || self.reads_globals.iter().any(|&global| program.globals[global as usize].bound)
    }

    /// Whether the value depends on when it is computed.
    pub fn is_unsteady(&self, program: &Program) -> bool {
        self.draws || self.reads_state || self.uses_bound_global(program)
    }
}

/// Fills in the effects of every rule, and gives the errors for tests that have any.
pub fn analyse_effects(program: &mut Program) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    let mut of_tests = Vec::new();
    for id in 0..program.rules.len() {
        let rule = &program.rules[id];
        let mut roots: Vec<_> = rule.tests().into_iter().map(|test| (&test.expr, true)).collect();
        let tests = Walk::run(program, rule.patterns(), &roots, true);
        errors.extend(tests.refuse_actions("a condition"));
        if !tests.binds_globals.is_empty() {
            let error = Diagnostic::new(rule.span, "a condition of this rule binds a global");
            errors.push(error.help("bind it among the actions, after `=>`"));
        }
        of_tests.push(tests);
        roots.extend(rule.actions.iter().map(|actions| (&actions.expr, false)));
        let effects = Walk::run(program, rule.patterns(), &roots, false);
        effects
            .binds_globals
            .iter()
            .for_each(|&global| program.globals[global as usize].bound = true);
        program.rules[id].effects = effects;
    }
    program.tests_compute_names = of_tests.iter().any(|tests| tests.computes_names);
    for (id, tests) in of_tests.iter().enumerate() {
        program.rules[id].effects.unsteady_tests = tests.is_unsteady(program);
    }
    for id in 0..program.functions.len() {
        let effects = Effects::of(program, &program.functions[id].body.expr);
        program.functions[id].pure = effects.acts.is_none() && !effects.is_unsteady(program);
    }
    complete_changes(program);
    errors
}

/// Adds the changes that no single action names: those through leaked addresses, the end of logical
/// support, and the replacement of a keyed fact.
fn complete_changes(program: &mut Program) {
    let Program { rules, templates, .. } = program;
    let leaked: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.effects.leaks).copied().collect();
    for rule in rules {
        let effects = &mut rule.effects;
        for action in &effects.indirect {
            let fits = |id: &&TemplateId| {
                action.slots.iter().all(|s| templates[**id as usize].slot(s).is_some())
            };
            for &template in leaked.iter().filter(fits) {
                effects.removes.extend(action.removes.then_some(template));
                effects
                    .writes
                    .extend(action.writes.then(|| Write { template, columns: Vec::new() }));
            }
        }
        let written = effects.writes.iter().map(|write| write.template);
        effects.removes.extend(
            written.filter(|&id| rule.logical > 0 || !templates[id as usize].key.is_empty()),
        );
    }
}
