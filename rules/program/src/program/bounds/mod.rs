//! Finds what the tests of a rule imply for each of its patterns, so that indexes can propose only the
//! facts and pairs that may match. The tests stay where they are, and still decide.

mod needs;
mod proximity;
mod regions;

use super::{Condition, Pattern, Program, Source};
use needs::Need;
pub use proximity::{Proximity, Shape};
pub use regions::{Measure, Zone};

/// Gives the patterns their regions, and the joins their proximities.
pub fn find_bounds(program: &mut Program) {
    let mut rules = std::mem::take(&mut program.rules);
    let mut patterns: Vec<Vec<&mut Pattern>> =
        program.templates.iter().map(|_| Vec::new()).collect();
    let mut bounded = Vec::new();
    rules.iter_mut().for_each(|rule| visit(program, &mut rule.conditions, &mut bounded));
    bounded.into_iter().for_each(|pattern| patterns[pattern.template as usize].push(pattern));
    patterns.iter_mut().for_each(|all| regions::settle(all));
    program.rules = rules;
}

/// Goes through a conjunction from its end, and adds the patterns that get a region to `bounded`.
fn visit<'a>(
    program: &Program,
    conditions: &'a mut [Condition],
    bounded: &mut Vec<&'a mut Pattern>,
) {
    let mut needs = Vec::new();
    for condition in conditions.iter_mut().rev() {
        // A query or an `on` is started by each match before it, whatever becomes of that later.
        let mut is_started = false;
        condition
            .walk(&mut |it| is_started |= it.as_pattern().is_some_and(|it| it.source.is_some()));
        match condition {
            Condition::Test(test) => Need::gather(program, test, &mut needs),
            Condition::Group { wanted: false, inner }
                if matches!(inner[..], [Condition::Test(_)]) =>
            {
                if let Condition::Test(test) = &inner[0] {
                    Need::gather_opposite(program, test, &mut needs);
                }
            }
            Condition::Group { inner, .. } => visit(program, inner, bounded),
            Condition::Pattern(pattern) => {
                let tests = pattern.tests.iter().chain(&pattern.join_tests);
                tests.for_each(|test| Need::gather(program, test, &mut needs));
                pattern.proximity = proximity::find(pattern.id, &needs).map(Box::new);
                match pattern {
                    Pattern { source: Some(source), .. } => match source {
                        Source::Query(query) => query
                            .branches
                            .iter_mut()
                            .for_each(|it| visit(program, &mut it.conditions, bounded)),
                        Source::On(on) => {
                            on.leaves.chunks_mut(1).for_each(|leaf| visit(program, leaf, bounded))
                        }
                    },
                    // What fails the tests of a `latest` still counts among its events.
                    Pattern { selection: Some(_), .. } => {}
                    _ => {
                        pattern.region = regions::find(pattern, &needs);
                        bounded.extend((!pattern.region.is_empty()).then_some(pattern));
                    }
                }
            }
        }
        if is_started {
            needs.clear();
        }
    }
}
