//! `rete.toml`: a program's rules, inputs, sinks and options in one file. Its keys are the flags, and the same parser
//! reads them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use toml::{Table, Value};

use super::files::read_source;
use super::input::Origin;
use super::options::{Cli, Command};
use crate::Failure;
use crate::connect::Route;
use crate::input::{InputArg, Options};

const FILE: &str = "rete.toml";
/// The commands that read it. A key that only another of them knows is passed over.
const COMMANDS: [&str; 5] = ["run", "deploy", "check", "graph", "resend"];
/// What must be meant each time.
const ONLY_FLAGS: [&str; 3] = ["force", "dry-run", "help"];

struct Project {
    folder: PathBuf,
    table: Table,
}

/// The command in the process's arguments, with all that a project file adds.
pub(super) fn parse() -> Result<Command, Failure> {
    let mut words = Vec::from_iter(std::env::args_os());
    let given = Cli::command().ignore_errors(true).try_get_matches_from(&words).ok();
    let Some(((name, given), path)) =
        given.as_ref().and_then(|it| Some((it.subcommand()?, find(it.subcommand()?, &mut words)?)))
    else {
        return Ok(Cli::parse_from(words).command);
    };
    let (text, wrong) =
        (read_source(&path)?.text, |why| Failure::Usage(format!("{}: {why}", path.display())));
    let table = text.parse().map_err(|it: toml::de::Error| wrong(it.to_string()))?;
    let mut project =
        Project { folder: path.parent().map(Path::to_owned).unwrap_or_default(), table };
    let [inputs, sinks] =
        ["input", "sink"].map(|key| project.table.remove(key).map(list).unwrap_or_default());
    words.splice(2..2, project.words(name, given).map_err(wrong)?);
    let mut command = Cli::parse_from(words).command;
    let inputs = || numbered("input", inputs, |it| project.input(it)).map_err(wrong);
    let sinks = || numbered("sink", sinks, sink).map_err(wrong);
    match &mut command {
        Command::Run(args) => args.add(inputs()?, sinks()?),
        Command::Deploy(args) => args.run.add(inputs()?, sinks()?),
        Command::Resend(args) => args.sink = sinks()?,
        _ => {}
    }
    Ok(command)
}

/// The project file of a command, which is then taken out of its `words`.
fn find((name, given): (&str, &ArgMatches), words: &mut Vec<OsString>) -> Option<PathBuf> {
    let usual = || Some(PathBuf::from(FILE)).filter(|it| it.is_file());
    match name {
        _ if !COMMANDS.contains(&name) => None,
        "resend" => usual().filter(|_| !given.contains_id("sink")),
        _ => {
            let Some(mut files) = given.get_many::<PathBuf>("files") else { return usual() };
            let named = files.find(|it| {
                it.extension().is_some_and(|it| it == "toml") || it.join(FILE).is_file()
            })?;
            words.remove(2 + words[2..].iter().position(|it| it == named)?);
            Some(if named.is_dir() { named.join(FILE) } else { named.clone() })
        }
    }
}

fn list(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}

fn numbered<T>(
    what: &str,
    items: Vec<Value>,
    read: impl Fn(Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    items
        .into_iter()
        .zip(1..)
        .map(|(it, number)| read(it).map_err(|why| format!("{what} {number}: {why}")))
        .collect()
}

/// `text` with each `${NAME}` or `${NAME:-DEFAULT}` taken from the environment. `$${` stands for `${`.
/// What the environment gives passes through `quoted`.
fn expand(mut text: &str, quoted: fn(String) -> String) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = after;
            continue;
        }
        let (inside, rest) = after
            .split_once('}')
            .ok_or("a `${` is never closed; write `$${` for those two signs")?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |it| (it.0, Some(it.1)));
        let value = std::env::var(name)
            .ok()
            .filter(|it| !it.is_empty())
            .map(quoted)
            .or(default.map(String::from));
        expanded.extend([
            before,
            &value.ok_or_else(|| {
                format!(
                    "the variable {name} is not set; export it, or write `${{{name}:-DEFAULT}}`"
                )
            })?,
        ]);
        text = rest;
    }
    Ok(expanded + text)
}

fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => expand(text, std::convert::identity),
        Value::Array(_) | Value::Table(_) => Err("expected one value".into()),
        Value::Datetime(time) => Ok(time.to_string()),
        other => Ok(other.to_string()),
    }
}

/// The values of a flag. A table gives `KEY=VALUE` for each entry, with dots for what is nested.
fn values(value: &Value) -> Result<Vec<String>, String> {
    let entry = |(key, it): (&String, &Value)| {
        Ok(Vec::from_iter(
            values(it)?
                .iter()
                .map(|rest| format!("{key}{}{rest}", if it.is_table() { '.' } else { '=' })),
        ))
    };
    match value {
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Table(entries) => {
            entries.iter().map(entry).collect::<Result<Vec<_>, String>>().map(|it| it.concat())
        }
        one => Ok(vec![text(one)?]),
    }
}

fn flag<'a>(command: &'a clap::Command, key: &str) -> Option<&'a Arg> {
    command
        .get_arguments()
        .find(|it| it.get_long() == Some(&key.replace('_', "-")) && !ONLY_FLAGS.contains(&key))
}

fn unknown<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = rete_dataflow::nearest(key, known).map(|it| format!("; did you mean `{it}`?"));
    let hint = "; the keys are the flags of `rete run --help`, and those for the whole program stand above the first table";
    format!("`{key}` is no key here{}", near.as_deref().unwrap_or(hint))
}

/// The words for one key, each checked by the flag's own parser.
fn flag_words(flag: &Arg, values: Vec<String>) -> Result<Vec<String>, String> {
    let name = flag.get_long().unwrap_or_default();
    match (flag.get_action(), &Vec::from_iter(values.iter().map(String::as_str))[..]) {
        (ArgAction::SetTrue, [truth @ ("true" | "false")]) => {
            return Ok(Vec::from_iter((*truth == "true").then(|| format!("--{name}"))));
        }
        (ArgAction::SetTrue, _) => return Err(format!("`{name}` is true or false")),
        (ArgAction::Append, _) | (_, [_]) => {}
        _ => return Err(format!("`{name}` takes one value")),
    }
    let words = Vec::from_iter(values.iter().map(|it| format!("--{name}={it}")));
    let alone = Arg::new("it")
        .long(name.to_owned())
        .action(ArgAction::Append)
        .value_parser(flag.get_value_parser().clone());
    match clap::Command::new("")
        .no_binary_name(true)
        .arg(alone.value_delimiter(flag.get_value_delimiter()))
        .try_get_matches_from(&words)
    {
        Ok(_) => Ok(words),
        Err(error) => {
            let message =
                error.to_string().replace(&format!("'--{name} <it>'"), &format!("`{name}`"));
            Err(message
                .split("\n\nFor more")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .trim_end()
                .into())
        }
    }
}

/// The options for reading that a table has as keys. Where it stands, `others` are keys too.
pub(super) fn reading_options(table: &Table, others: &[&str]) -> Result<Options, String> {
    let mut words = Vec::new();
    let command = Options::augment_args(clap::Command::new("").no_binary_name(true));
    for (key, value) in table {
        let known =
            || command.get_arguments().filter_map(Arg::get_long).chain(others.iter().copied());
        let flag = flag(&command, key).ok_or_else(|| unknown(key, known()))?;
        words.extend(flag_words(flag, values(value).map_err(|why| format!("`{key}`: {why}"))?)?);
    }
    command
        .try_get_matches_from(words)
        .and_then(|it| Options::from_arg_matches(&it))
        .map_err(|it| it.to_string())
}

/// Takes `[TEMPLATE=]PLACE` and the password out of a table that has the place under `key`.
fn ends(table: &mut Table, key: &str) -> Result<(Option<String>, String, Option<String>), String> {
    let mut take = |key| {
        table.remove(key).map(|it| text(&it).map_err(|why| format!("`{key}`: {why}"))).transpose()
    };
    Ok((
        take("template")?,
        take(key)?.ok_or_else(|| format!("it needs a key `{key}`"))?,
        take("password")?,
    ))
}

fn route(template: Option<String>, url: &str, password: Option<String>) -> Result<Route, String> {
    let mut route = url.parse::<Route>()?.or_password(password.as_deref());
    route.template = template.or(route.template);
    Ok(route)
}

fn json(value: Value) -> Result<serde_json::Value, String> {
    Ok(match value {
        Value::Array(items) => items.into_iter().map(json).collect::<Result<_, _>>()?,
        Value::Table(entries) => entries
            .into_iter()
            .map(|(key, it)| Ok((key, json(it)?)))
            .collect::<Result<_, String>>()?,
        Value::String(text) => expand(&text, |it| it.replace('{', "{{").replace('}', "}}"))?.into(),
        Value::Datetime(_) => text(&value)?.into(),
        other => serde_json::json!(other),
    })
}

fn sink(value: Value) -> Result<Route, String> {
    let Value::Table(mut table) = value else { return text(&value)?.parse() };
    let (template, url, password) = ends(&mut table, "to")?;
    let mut route = route(template, &url, password)?;
    for (key, value) in table {
        match (&*key, value) {
            ("headers", Value::Table(headers)) => {
                route.headers = headers
                    .into_iter()
                    .map(|(name, it)| Ok((name, text(&it)?)))
                    .collect::<Result<_, String>>()?
            }
            ("body", body @ (Value::Table(_) | Value::Array(_))) => route.body = Some(json(body)?),
            ("headers" | "body", _) => {
                return Err(format!("`{key}` is a table, as in {key} = {{ name = \"text\" }}"));
            }
            _ => return Err(unknown(&key, ["template", "to", "password", "headers", "body"])),
        }
    }
    Ok(route)
}

impl Project {
    fn path(&self, path: &str) -> PathBuf {
        if path == "-" { path.into() } else { self.folder.join(path) }
    }

    /// The words for its keys, but for those that have one value and are `given` as flags.
    fn words(&self, name: &str, given: &ArgMatches) -> Result<Vec<OsString>, String> {
        let cli = Cli::command();
        let commands = || COMMANDS.iter().filter_map(|it| cli.find_subcommand(it));
        let mut words = Vec::new();
        for (key, value) in &self.table {
            let values = || values(value).map_err(|why| format!("`{key}`: {why}"));
            let Some(flag) = cli.find_subcommand(name).and_then(|it| flag(it, key)) else {
                if key == "rules" && name != "resend" {
                    words.splice(..0, values()?.iter().map(|it| self.path(it).into()));
                } else if key != "rules" && commands().all(|it| flag(it, key).is_none()) {
                    return Err(unknown(
                        key,
                        commands()
                            .flat_map(|it| it.get_arguments())
                            .filter_map(Arg::get_long)
                            .chain(["rules"]),
                    ));
                }
                continue;
            };
            let is_given =
                given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
            let is_for_run = name == "deploy"
                && ["until", "sink-timeout"].contains(&flag.get_long().unwrap_or_default());
            if is_for_run || is_given && !matches!(flag.get_action(), ArgAction::Append) {
                continue;
            }
            let place = |value: String| match value.split_once('=').filter(|_| key == "emit") {
                Some((template, file)) => format!("{template}={}", self.path(file).display()),
                None if flag.get_value_names().is_some_and(|it| it[0] == "FILE") => {
                    self.path(&value).display().to_string()
                }
                None => value,
            };
            words.extend(
                flag_words(flag, values()?.into_iter().map(place).collect())?
                    .into_iter()
                    .map(OsString::from),
            );
        }
        match self.table.contains_key("rules") {
            true => Ok(words),
            false => {
                Err("it names no rules; add `rules = \"rules.clp\"` above the first table".into())
            }
        }
    }

    fn input(&self, value: Value) -> Result<Origin, String> {
        let mut table = match value {
            Value::Table(table) => table,
            Value::String(short) => match short.split_once('=').filter(|it| !it.0.contains('/')) {
                Some((template, from)) => Table::from_iter([
                    ("template".into(), template.into()),
                    ("from".into(), from.into()),
                ]),
                None => Table::from_iter([("from".into(), short.into())]),
            },
            _ => return Err("expected a table with `template` and `from`".into()),
        };
        let (template, from, password) = ends(&mut table, "from")?;
        let options = reading_options(&table, &["template", "from", "password"])?;
        if !from.contains("://") {
            return Ok(Origin::File(InputArg { template, path: self.path(&from), options }));
        }
        let mut route = route(template, &from, password)?;
        route.reading = options;
        Ok(Origin::Broker(route))
    }
}
