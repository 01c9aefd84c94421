//! `query`, `why` and `why-not`: their arguments, and their answers as text.

use std::fmt::Write;

use clap::Args;
use rete_dataflow::{Answer, Diagnosis, Explanation, Moment, Reason, Support};
use serde::de::DeserializeOwned;

use super::deployed::ProgramArgs;
use crate::Failure;
use crate::api::Question;
use crate::failure::{print, tell};

#[derive(Args)]
pub(super) struct AskArgs {
    #[command(flatten)]
    program: ProgramArgs,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

impl AskArgs {
    pub fn ask(&self, question: &Question) -> Result<(), Failure> {
        let json = self.program.connect()?.ask(question)?;
        match question {
            _ if self.json => print(&format!("{}\n", String::from_utf8_lossy(&json))),
            Question::Query(..) => show_matches(&parse(&json)?),
            Question::Why(_) => print(&explanation(&parse(&json)?)),
            Question::WhyNot(rule) => print(&diagnosis(rule, &parse(&json)?)),
        }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json)
        .map_err(|error| Failure::Mesh(format!("the peer's answer cannot be read: {error}")))
}

/// When an answer held, and then its notes.
fn moment(Moment { time, steps, waiting, notes }: &Moment) -> String {
    let mut text = format!("after step {steps}");
    time.iter().for_each(|time| text += &format!(", at time {time}"));
    if *waiting > 0 {
        text += &format!("\nnote: {waiting} more record(s) wait for the lateness to pass");
    }
    text + &listed(notes)
}

fn listed(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\nnote: {note}")).collect()
}

/// Standard output has one line for each match, and nothing else.
fn show_matches(answer: &Answer) -> Result<(), Failure> {
    let lines = answer.rows.iter().map(|row| {
        let bound =
            answer.columns.iter().zip(&row.values).map(|(name, value)| format!("{name}={value}"));
        let words = Vec::from_iter(row.facts.iter().cloned().chain(bound));
        if words.is_empty() { "yes\n".to_owned() } else { words.join(" ") + "\n" }
    });
    print(&lines.collect::<String>())?;
    let (shown, total) = (answer.rows.len() as u64, answer.total);
    let some =
        if shown < total { format!("the first {shown} (see --limit) of ") } else { String::new() };
    tell(format_args!("{some}{total} match(es) {}", moment(&answer.moment)));
    Ok(())
}

fn explanation(Explanation { id, reason, notes }: &Explanation) -> String {
    let mut text = format!("output {id}: ");
    branch(reason, "", &mut text);
    text.pop();
    text + &listed(notes) + "\n"
}

/// Writes a fact where the line stands, and what lies behind it below, after `margin`.
fn branch(reason: &Reason, margin: &str, text: &mut String) {
    let [rule, place, time] = [&reason.rule, &reason.place, &reason.time].map(Option::as_deref);
    let at = time.map(|time| format!(" at {time}")).unwrap_or_default();
    let fired = format!("rule {} ({}){at}", rule.unwrap_or_default(), place.unwrap_or_default());
    let from = match reason.from {
        Support::Input => "  <- input".into(),
        Support::Rule => format!("  <- {fired}"),
        Support::Above => format!("  <- {fired}, as above"),
        Support::Condition => String::new(),
        Support::Forgotten => "  <- older than the history".into(),
        Support::TooDeep => "  <- ...".into(),
    };
    _ = writeln!(text, "{}{from}", reason.fact.replace('\n', &format!("\n{margin}")));
    let count = reason.because.len() + reason.conditions.len();
    let fork =
        |index: usize| if index + 1 == count { ["└─ ", "   "] } else { ["├─ ", "│  "] };
    for (index, behind) in reason.because.iter().enumerate() {
        *text += &format!("{margin}{}", fork(index)[0]);
        branch(behind, &format!("{margin}{}", fork(index)[1]), text);
    }
    for (index, condition) in (reason.because.len()..).zip(&reason.conditions) {
        _ = writeln!(text, "{margin}{}{condition}  <- held", fork(index)[0]);
    }
}

pub(super) fn diagnosis(
    rule: &str,
    Diagnosis { moment: when, conditions, fails_at, fired, since }: &Diagnosis,
) -> String {
    let mut text = "     matches  condition\n".to_owned();
    for (number, step) in (1..).zip(conditions) {
        let count = step.matches.map_or("unknown".into(), |count| count.to_string());
        let facts =
            Vec::from_iter(step.facts.iter().map(|(name, count)| format!("{count} {name}")));
        let facts = if facts.is_empty() {
            String::new()
        } else {
            format!("  [in memory: {}]", facts.join(", "))
        };
        let mark = if *fails_at == Some(number) { "  <- none is left" } else { "" };
        _ = writeln!(text, "{number:>2} {count:>9}  {}{facts}{mark}", step.condition);
    }
    let verdict = match fails_at
        .and_then(|number| Some((number, conditions.get(number.checked_sub(1)?)?)))
    {
        Some((number, step)) => format!("has no match from condition {number} ({}) on", step.place),
        None if conditions.last().is_some_and(|step| step.matches.is_none()) => {
            "has an unknown number of matches".into()
        }
        None => "has matches".into(),
    };
    let since = since.as_deref().unwrap_or("its start");
    text + &format!(
        "{rule} has fired {fired} time(s) since {since}. It {verdict}, {}\n",
        moment(when)
    )
}
