//! Puts conditions and actions together into the rules of a program.

use super::fuzzy;
use super::schema::{Kind, Schema, Template};
use super::scope::Scope;
use super::temporal::Expression;

/// The first conditions of a rule, with the variables that they bind.
#[derive(Clone)]
struct Prefix<'a> {
    conditions: Vec<String>,
    scope: Scope<'a>,
}

/// A rule that asserts each derived template, and a few more at any level.
pub fn rules<'a>(schema: &'a Schema<'a>) -> Vec<String> {
    let dice = schema.dice;
    let derived = || schema.templates.iter().filter(|template| template.level > 0);
    let mut plans: Vec<_> = derived().map(|target| (target.level, Some(target))).collect();
    plans.push((schema.depth + 1, None));
    for _ in 0..dice.between(1, 3) {
        let level = 1 + dice.below(schema.depth + 1);
        let target = dice.any(derived().filter(|target| target.level >= level));
        plans.push((level, target.filter(|_| dice.chance(60))));
    }
    // Source order must not follow the layers, or it would hide mistakes in their numbers.
    dice.shuffle(&mut plans);

    let uses_salience = dice.chance(55);
    let (mut prefixes, mut expressions) = (Vec::new(), Vec::new());
    let mut rules = Vec::new();
    for (level, target) in plans {
        let name = format!("r{}", rules.len());
        let (module, focus) = schema.module();
        let mut declarations = Vec::from_iter(focus);
        if uses_salience && dice.chance(50) {
            declarations.push(format!("(salience {})", salience(schema, level)));
        }
        let Prefix { mut conditions, scope } = if schema.temporal {
            temporal_side(schema, level, target, &mut prefixes, &mut expressions)
        } else {
            left_side(schema, level, target, &mut prefixes)
        };
        if schema.temporal {
            declarations.extend(scope.alerts());
        }
        let mut lines = vec![format!("(defrule {module}{name}")];
        if !declarations.is_empty() {
            lines.push(format!("(declare {})", declarations.join(" ")));
        }
        let logical = target.is_some_and(|target| target.mutable)
            && !conditions.is_empty()
            && !scope.detects
            && dice.chance(40);
        if logical {
            let supporting: Vec<_> = conditions.drain(..=dice.below(conditions.len())).collect();
            lines.push(format!("(logical {})", supporting.join(" ")));
        }
        lines.extend(conditions);
        lines.push("=>".into());
        lines.extend(scope.actions(&name, target, logical));
        rules.push(lines.join("\n  ") + ")");
    }
    let iterated = dice.any(derived().filter(|it| schema.temporal && it.has(Kind::Time)));
    if let Some(template) = iterated.filter(|_| dice.chance(30)) {
        rules.push(iteration(schema, &format!("r{}", rules.len()), template));
    }
    if let Some(into) = derived().find(|template| template.is_scored)
        && let sources = schema.templates.iter().filter(|it| it.level < into.level)
        && let Some(from) = dice.any(sources.filter(|it| it.has(Kind::Time)))
    {
        let [model, printing] = fuzzy::constructs(schema, from, into, &format!("r{}", rules.len()));
        rules.push(printing);
        rules.insert(dice.below(rules.len() + 1), model);
    }
    if schema.extras.modules {
        // A name without a module would belong to the last one that was named.
        rules
            .iter_mut()
            .for_each(|rule| *rule = rule.replacen("(defrule r", "(defrule MAIN::r", 1));
    }
    rules
}

fn iteration(schema: &Schema, name: &str, template: &Template) -> String {
    let mut scope = Scope::new(schema, template.level);
    let (condition, assertion) = scope.iteration(template);
    format!(
        "(defrule {name}\n  {condition}\n  =>\n  {}\n  {assertion})",
        scope.printout(name, None)
    )
}

/// Now and then it is that of an earlier rule, so that the engine shares all of it.
fn temporal_side<'a>(
    schema: &'a Schema<'a>,
    level: usize,
    target: Option<&Template>,
    prefixes: &mut Vec<Prefix<'a>>,
    expressions: &mut Vec<Expression>,
) -> Prefix<'a> {
    let shared = schema.dice.any(prefixes.iter().filter(|prefix| prefix.scope.level <= level));
    if let Some(mut left) = shared.filter(|_| schema.dice.chance(8)).cloned() {
        left.scope.level = level;
        return left;
    }
    let mut scope = Scope::new(schema, level);
    let dated = target.is_some_and(|target| target.has(Kind::Time));
    let left = Prefix { conditions: scope.temporal(dated, expressions), scope };
    prefixes.push(left.clone());
    left
}

/// A rule that outranks one that feeds it joins its group, which a change of key cannot survive.
/// Sharded programs therefore mostly let salience fall with the level.
fn salience(schema: &Schema, level: usize) -> i64 {
    if schema.sharded && schema.dice.chance(70) {
        schema.dice.between(0, 1) + 2 - 2 * level as i64
    } else {
        schema.dice.between(-2, 2)
    }
}

fn left_side<'a>(
    schema: &'a Schema<'a>,
    level: usize,
    target: Option<&Template>,
    prefixes: &mut Vec<Prefix<'a>>,
) -> Prefix<'a> {
    let dice = schema.dice;
    let empty = Prefix { conditions: Vec::new(), scope: Scope::new(schema, level) };
    if !schema.sharded && dice.chance(4) {
        return empty;
    }
    let shared = dice.any(prefixes.iter().filter(|prefix| prefix.scope.level <= level));
    let mut left = shared.filter(|_| dice.chance(25)).cloned().unwrap_or(empty);
    left.scope.level = level;
    // An event is best dated by the time of another, and a constant time is soon in the past.
    let wants_time = target.is_some_and(|target| target.has(Kind::Time));
    let long_join = dice.chance(20);
    let length = if long_join { 3 + dice.below(2) } else { *dice.pick(&[1, 2, 2, 2, 3, 3]) };
    while left.conditions.len() < length {
        let condition = match left.conditions.len() {
            0 => opening(&mut left.scope, wants_time),
            _ if let Some(relation) = left.scope.relation(30) => relation,
            _ if long_join => left.scope.join(),
            _ => left.scope.condition(),
        };
        left.conditions.push(condition);
        prefixes.push(left.clone());
    }
    left
}

fn opening(scope: &mut Scope, wants_time: bool) -> String {
    for _ in 0..if wants_time { 3 } else { 0 } {
        let mut attempt = scope.clone();
        let condition = attempt.opening();
        if attempt.variable(Kind::Time).is_some() {
            *scope = attempt;
            return condition;
        }
    }
    scope.opening()
}
