//! What a run gives back.

use rete_dataflow::{Ending, LineKind, Reject, Report};
use rete_program::{Program, TemplateId};
use rete_value::Value;
use rete_value::pack;

use super::Fact;

/// One thing that a [`Run`](super::Run) has to tell. They come in the order of their steps.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Output {
    /// All that one firing printed to `t`, with its line ends.
    Printed(String),
    /// All that one firing printed to `stderr`.
    Warned(String),
    /// A new fact of a template that was named with [`Builder::emit`](super::Builder::emit).
    Emitted(Fact),
    /// Tests or actions have failed, and the run goes on.
    Error {
        /// The rule, the place, the cause and the facts, for the first three errors of each place.
        message: Option<String>,
        /// How many errors this stands for.
        count: u64,
    },
    /// An input fact was not matched, and the run goes on.
    Rejected {
        /// The fact, as it is written in a program.
        fact: String,
        /// The cause.
        reason: String,
        /// Whether it is an event from before the clock.
        late: bool,
    },
    /// A rule has called `halt`. Nothing follows.
    Halted,
    /// A step has passed its [`Budget`](crate::Budget), as the text says. Nothing follows.
    Stopped(String),
}

impl Output {
    /// Whether it is numbered, for [`Run::why`](super::Run::why).
    pub fn has_id(&self) -> bool {
        matches!(self, Self::Printed(_) | Self::Emitted(_))
    }
}

fn rejected(Reject { fact, reason, late, .. }: Reject) -> Output {
    Output::Rejected { fact, reason, late }
}

fn emitted(program: &Program, line: &str) -> Output {
    let (template, row): (TemplateId, Vec<Value>) =
        pack::from_line(line).expect("a matcher of this process has packed it");
    Output::Emitted(Fact::of_row(program.template(template), row))
}

/// All that `report` holds.
pub(super) fn unpack(program: &Program, mut report: Report) -> Vec<Output> {
    let mut out = Vec::new();
    let mut rejects = std::mem::take(&mut report.lines.rejects).into_iter().peekable();
    for (line, text) in report.lines.iter() {
        while let Some(earlier) = rejects.next_if(|reject| reject.stamp <= line.stamp) {
            out.push(rejected(earlier));
        }
        match line.kind {
            LineKind::Printed => out.push(Output::Printed(text.to_owned())),
            LineKind::Warned => out.push(Output::Warned(text.to_owned())),
            LineKind::Emitted => out.extend(text.lines().map(|line| emitted(program, line))),
            LineKind::Error => {
                let message = (!text.is_empty()).then(|| text.to_owned());
                out.push(Output::Error { message, count: line.count });
            }
            LineKind::Halt | LineKind::Overrun => {}
        }
    }
    out.extend(rejects.map(rejected));
    out.extend(match report.ending {
        Some(Ending::Halted) => Some(Output::Halted),
        Some(Ending::Overrun(why) | Ending::Broken(why)) => Some(Output::Stopped(why)),
        Some(Ending::Done) | None => None,
    });
    out
}
