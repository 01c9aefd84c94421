//! A file of tests, read and checked against its rules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rete_dataflow::time::parse_duration;
use rete_dataflow::{Spec, Until, nearest};
use serde::Deserialize;

use super::SUFFIX;
use crate::Failure;
use crate::cli::files::{read_source, with_rules};
use crate::cli::project::reading_options;
use crate::cli::spec::parse_until;
use crate::input::{InputArg, Options};

pub(super) struct TestFile {
    pub rules: Vec<PathBuf>,
    pub rule_names: BTreeSet<String>,
    pub spec: Spec,
    pub options: Options,
    pub tests: Vec<Test>,
}

pub(super) struct Test {
    pub name: String,
    /// What `read` and `readline` get.
    pub answers: String,
    /// At least one.
    pub steps: Vec<Step>,
}

/// Some input, a move of the clock, and what must come of both.
pub(super) struct Step {
    pub input: Vec<InputArg>,
    pub facts: Option<String>,
    pub clock: Clock,
    /// How often each of some rules must fire; none for at least once.
    pub firings: BTreeMap<String, Option<u64>>,
    pub prints: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clock {
    Until(Until),
    /// It goes on by so many nanoseconds.
    Wait(i64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    rules: Option<List>,
    emit: Option<List>,
    #[serde(default)]
    options: toml::Table,
    #[serde(default)]
    test: Vec<Table>,
}

/// A test or a step. A test is its own first step.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    name: Option<String>,
    answers: Option<List>,
    #[serde(default)]
    step: Vec<Self>,
    input: Option<List>,
    facts: Option<String>,
    until: Option<toml::Value>,
    wait: Option<String>,
    fires: Option<Fires>,
    never: Option<List>,
    prints: Option<List>,
    prints_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
enum List {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected names of rules, as in [\"a\", \"b\"], or counts, as in { a = 2 }"
)]
enum Fires {
    AtAll(List),
    Times(BTreeMap<String, u64>),
}

fn items(list: Option<List>) -> Vec<String> {
    match list {
        None => Vec::new(),
        Some(List::One(item)) => vec![item],
        Some(List::Many(items)) => items,
    }
}

impl TestFile {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let source = read_source(path)?;
        let fault = |why: String| Failure::Input(format!("{}: {}", source.name, why.trim_end()));
        let Written { rules, emit, options, test } =
            toml::from_str(&source.text).map_err(|error| fault(error.to_string()))?;
        let options =
            reading_options(&options, &[]).map_err(|why| fault(format!("`options`: {why}")))?;
        if options.follow {
            return Err(fault("`options`: a test must end, so remove `follow`".into()));
        }
        options.check().map_err(fault)?;
        if test.is_empty() {
            return Err(fault("it has no test; each begins with a line `[[test]]`".into()));
        }
        let folder = path.parent().unwrap_or(path);
        let rules = match rules {
            None if source.name.to_lowercase().ends_with(SUFFIX) => {
                vec![path.with_extension("").with_extension("clp")]
            }
            None => vec![path.with_extension("clp")],
            named => items(named).iter().map(|name| folder.join(name)).collect(),
        };
        let spec =
            with_rules(Spec { emit: items(emit), is_local: true, ..Spec::default() }, &rules)?;
        let rule_names =
            spec.compile(&[], None)?.rule_names().into_iter().map(String::from).collect();
        let mut file = Self { rules, rule_names, spec, options, tests: Vec::new() };
        for (number, mut table) in (1..).zip(test) {
            let name = table.name.take().unwrap_or_else(|| format!("test {number}"));
            let test = file
                .test(name.clone(), table, folder)
                .map_err(|why| fault(format!("in `{name}`, {why}")))?;
            file.tests.push(test);
        }
        Ok(file)
    }

    fn test(&self, name: String, mut table: Table, folder: &Path) -> Result<Test, String> {
        let answers = items(table.answers.take()).iter().map(|line| format!("{line}\n")).collect();
        let later = std::mem::take(&mut table.step);
        let mut steps = vec![self.step(table, folder)?];
        steps.retain(|own| !own.is_empty());
        for table in later {
            if steps.last().is_some_and(|it| it.clock == Clock::Until(Until::End)) {
                return Err("no step can follow `until = \"end\"`".into());
            }
            steps.push(self.step(table, folder)?);
        }
        if !steps.iter().any(Step::expects) {
            return Err("nothing is expected; add `fires`, `never` or `prints`".into());
        }
        Ok(Test { name, answers, steps })
    }

    fn step(&self, table: Table, folder: &Path) -> Result<Step, String> {
        if table.name.is_some() || table.answers.is_some() || !table.step.is_empty() {
            return Err("a step has `name`, `answers` or steps, which belong to its test".into());
        }
        let until =
            |text: &str| parse_until(text, &self.options).map_err(|why| format!("`until`: {why}"));
        let clock = match (table.until, table.wait) {
            (None, None) => Clock::Until(Until::LastEvent),
            (Some(toml::Value::String(text)), None) => Clock::Until(until(&text)?),
            (Some(toml::Value::Datetime(date)), None) => Clock::Until(until(&date.to_string())?),
            (Some(number), None) => Clock::Until(until(&number.to_string())?),
            (None, Some(text)) => {
                Clock::Wait(parse_duration(&text).map_err(|why| format!("`wait`: {why}"))?)
            }
            (Some(_), Some(_)) => return Err("a step has both `until` and `wait`; keep one".into()),
        };
        let prints = match (table.prints, table.prints_file) {
            (None, None) => None,
            (lines, None) => Some(items(lines)),
            (None, Some(name)) => {
                Some(vec![read_source(&folder.join(name)).map_err(|it| it.to_string())?.text])
            }
            (Some(_), Some(_)) => {
                return Err("a step has both `prints` and `prints-file`; keep one".into());
            }
        };
        let input = items(table.input).into_iter().map(|text| {
            let split = text.split_once('=').filter(|_| !folder.join(&text).exists());
            let (template, name) = split
                .map_or((None, text.as_str()), |(template, name)| (Some(template.into()), name));
            InputArg { template, path: folder.join(name), ..InputArg::default() }
        });
        Ok(Step {
            input: input.collect(),
            facts: table.facts,
            clock,
            firings: self.firings(table.fires, table.never)?,
            prints: prints
                .map(|texts| texts.iter().flat_map(|it| it.lines()).map(String::from).collect()),
        })
    }

    fn firings(
        &self,
        fires: Option<Fires>,
        never: Option<List>,
    ) -> Result<BTreeMap<String, Option<u64>>, String> {
        let stated: Vec<_> = match fires {
            Some(Fires::Times(counts)) => {
                counts.into_iter().map(|(rule, count)| (rule, Some(count))).collect()
            }
            Some(Fires::AtAll(rules)) => {
                items(Some(rules)).into_iter().map(|rule| (rule, None)).collect()
            }
            None => Vec::new(),
        };
        let mut firings = BTreeMap::new();
        for (rule, count) in
            stated.into_iter().chain(items(never).into_iter().map(|rule| (rule, Some(0))))
        {
            let rule = rule.strip_prefix("MAIN::").unwrap_or(&rule);
            if !self.rule_names.contains(rule) {
                let near = nearest(rule, self.rule_names.iter().map(String::as_str));
                let hint = near.map(|near| format!("; did you mean `{near}`?"));
                return Err(format!("there is no rule `{rule}`{}", hint.unwrap_or_default()));
            }
            if firings.insert(rule.to_owned(), count).is_some() {
                return Err(format!(
                    "a step names `{rule}` twice; for a count, write `fires = {{ {rule} = 2 }}`"
                ));
            }
        }
        Ok(firings)
    }
}

impl Step {
    pub fn has_input(&self) -> bool {
        self.facts.is_some() || !self.input.is_empty()
    }

    fn expects(&self) -> bool {
        self.prints.is_some() || !self.firings.is_empty()
    }

    fn is_empty(&self) -> bool {
        !self.has_input() && !self.expects() && self.clock == Clock::Until(Until::LastEvent)
    }
}
