//! Questions about random programs, under random plans, against the reference interpreter.
//!
//! `RETE_SEEDS=FROM..TO` chooses the seeds.

use std::collections::HashSet;

use rete_dataflow::{History, PlanMode, Support, TemplateKind, syntax};
use rete_tests::generate::Case;
use rete_tests::reference;
use rete_tests::trial::Trial;

use super::recording::{Recording, deployed, walk};

/// Each case that does not stop, with its recording and the reference's memory at its end.
fn cases() -> impl Iterator<Item = (u64, Case, Recording, Vec<String>)> {
    rete_tests::seeds(0..100).filter_map(|seed| {
        let case = Trial::new(seed)?.case;
        let memory = reference::memory(&case.rules, &case.input)?;
        let mode = [PlanMode::Auto, PlanMode::Rule, PlanMode::Node][seed as usize % 3];
        let plan = deployed(&case.rules, &case.options.emit, mode, 1 + seed as u32 % 4);
        let recording = Recording::new(plan, &case.input, seed);
        Some((seed, case, recording, memory))
    })
}

#[test]
fn a_query_sees_the_memory_of_the_reference() {
    let (mut seen, mut from_checkpoints) = (0, 0);
    for (seed, case, recording, memory) in cases() {
        let (program, middle) = (recording.plan.program(), recording.feeds.len() / 2);
        let memory = memory.iter().filter(|fact| program.template_id(name_of(fact)).is_some());
        let memory = Vec::from_iter(memory.map(|fact| recording.spelt(fact)));
        for name in program.template_names() {
            let template = program.template(program.template_id(name).unwrap());
            let pattern = format!(
                "({name}{})",
                if template.kind == TemplateKind::Ordered { " $?" } else { "" }
            );
            let mut expected =
                Vec::from_iter(memory.iter().filter(|fact| name_of(fact) == name).cloned());
            expected.sort();
            // Only plain facts are sure to be in a checkpoint.
            for base in
                [0, middle].into_iter().filter(|&base| base == 0 || template.timing.is_none())
            {
                let answer = recording.ask([base], |it| it.query(&pattern, 10_000));
                let answer =
                    answer.unwrap_or_else(|why| panic!("seed {seed}, base {base}: {why}\n{case}"));
                let mut found = Vec::from_iter(answer.rows.into_iter().flat_map(|row| row.facts));
                found.sort();
                assert_eq!(found, expected, "seed {seed}, base {base}\n{case}");
                assert_eq!((answer.total as usize, answer.moment.notes.len()), (found.len(), 0));
                *(if base == 0 { &mut seen } else { &mut from_checkpoints }) += found.len();
            }
        }
    }
    assert!(seen > 200 && from_checkpoints > 50, "{seen} and {from_checkpoints} facts");
}

fn name_of(fact: &str) -> &str {
    fact[1..].split([' ', ')']).next().unwrap()
}

#[test]
fn every_output_leads_down_to_the_input_from_any_checkpoint() {
    let (mut derived, mut gathered) = (0, 0);
    for (seed, case, recording, _) in cases() {
        let forms = syntax::read(&case.rules, 0).0;
        let deffacts = forms.iter().filter_map(|form| form.call().filter(|it| it.0 == "deffacts"));
        let given = deffacts.flat_map(|(_, body)| &body[1..]);
        let given =
            given.map(|it| case.rules[it.span.start as usize..it.span.end as usize].to_owned());
        let given = given.chain(case.input.iter().map(|record| record.fact.clone()));
        let given: HashSet<_> = given.map(|fact| recording.spelt(&fact)).collect();
        for (id, item) in (1..).zip(&recording.items).step_by(1 + recording.items.len() / 8) {
            let why = recording.ask(0..=recording.feeds.len(), |it| it.why(id));
            let why = why.unwrap_or_else(|why| panic!("seed {seed}, output {id}: {why}\n{case}"));
            let context = || format!("seed {seed}, {why:#?}\n{case}");
            let is_printed = why.reason.from == Support::Rule && why.reason.fact == item.trim_end();
            assert!(
                is_printed
                    || item.starts_with(&format!("{{\"@type\":\"{}\"", name_of(&why.reason.fact))),
                "{}",
                context()
            );
            for reason in walk(&why.reason) {
                assert_ne!(reason.from, Support::Forgotten, "{}", context());
                assert!(
                    reason.from != Support::Input || given.contains(&reason.fact),
                    "{}",
                    context()
                );
                gathered += usize::from(reason.from == Support::Condition);
            }
            derived += why.reason.because.iter().filter(|it| it.from == Support::Rule).count();
        }
    }
    assert!(derived > 20 && gathered > 10, "{derived} derived facts, {gathered} gatherings");
}

#[test]
fn why_not_blames_no_condition_of_a_rule_that_has_fired_over_time() {
    let (mut counted, mut followed) = (0, 0);
    for (seed, case, recording, _) in cases() {
        // The one `deffuzzy` has no conditions to ask about.
        for rule in recording.plan.program().rule_names().into_iter().filter(|&rule| rule != "blur")
        {
            let answer = recording.ask([0], |it| it.why_not(rule));
            let answer = answer.unwrap_or_else(|why| panic!("seed {seed}, {rule}: {why}\n{case}"));
            let context = || format!("seed {seed}, {rule}: {answer:#?}\n{case}");
            // A random rule prints its name first, unless an action fails.
            let printed =
                recording.items.iter().filter(|it| it.split_whitespace().next() == Some(rule));
            assert!(answer.fired >= printed.count() as u64, "{}", context());
            if answer.fired > 0 && answer.conditions.last().is_some_and(|step| step.over_time) {
                assert_eq!(answer.fails_at, None, "{}", context());
                followed += 1;
            }
            counted += answer.fired;
        }
    }
    assert!(counted > 500 && followed > 20, "{counted} firings, {followed} rules");
}

#[test]
fn shard_by_shard_gives_the_same_answers() {
    let (mut facts, mut matches, mut explained) = (0, 0, 0);
    for (seed, case, recording, _) in cases() {
        let (program, base) = (recording.plan.program(), recording.feeds.len().div_ceil(2));
        let room = if seed % 5 == 0 { 1500 } else { 1 << 20 };
        let is_plain =
            |name: &str| program.template(program.template_id(name).unwrap()).timing.is_none();
        for name in program.template_names().filter(|name| is_plain(name)) {
            let is_ordered =
                program.template(program.template_id(name).unwrap()).kind == TemplateKind::Ordered;
            let pattern = format!("({name}{})", if is_ordered { " $?" } else { "" });
            let query = |it: &History| {
                let answer = it.query(&pattern, 7).unwrap();
                (answer.total, Vec::from_iter(answer.rows.into_iter().map(|it| it.facts)))
            };
            let whole = recording.ask([base], query);
            assert_eq!(
                recording.ask_paged(base, room, query),
                whole,
                "seed {seed}, {name}\n{case}"
            );
            facts += whole.0;
        }
        for rule in program.rule_names().into_iter().filter(|&rule| rule != "blur") {
            let why_not = |it: &History| it.why_not(rule).unwrap();
            let (whole, paged) =
                (recording.ask([base], why_not), recording.ask_paged(base, room, why_not));
            // Which events are seen depends on where the replay starts, and `random` on where it is called.
            let is_steady = !whole.moment.notes.iter().any(|it| it.contains("`random`"));
            let steps = whole.conditions.iter().zip(&paged.conditions).filter(|_| is_steady);
            for (whole, paged) in
                steps.take_while(|it| !it.0.over_time && it.0.facts.keys().all(|it| is_plain(it)))
            {
                let context = || format!("seed {seed}, {rule}, {}\n{case}", whole.condition);
                assert_eq!(
                    (&paged.facts, paged.matches),
                    (&whole.facts, whole.matches),
                    "{}",
                    context()
                );
                matches += whole.matches.unwrap_or(0);
            }
        }
        for id in (1..=recording.items.len() as u64).rev().take(3) {
            let why = |it: &History| it.why(id).map(|it| format!("{:#?}", it.reason));
            let whole = recording.ask([base], why);
            assert_eq!(
                recording.ask_paged(base, room, why),
                whole,
                "seed {seed}, output {id}\n{case}"
            );
            explained += usize::from(whole.is_ok());
        }
    }
    assert!(facts > 50 && matches > 50 && explained > 50, "{facts}, {matches}, {explained}");
}
