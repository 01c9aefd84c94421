//! Why a rule does not fire: how many matches are left after each of its conditions.

use std::collections::BTreeMap;

use rete_lang::{Asked, Question};
use rete_program::without_module;
use serde::{Deserialize, Serialize};

use super::query::{Moment, Survey};
use super::replay::{History, Unanswered};

/// One condition of the rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// As it is written.
    pub condition: String,
    /// Its file and line.
    pub place: String,
    /// How many facts of each of its templates are in memory.
    pub facts: BTreeMap<String, u64>,
    /// The matches of the conditions up to and including it; none if that is not known, as a note says.
    pub matches: Option<u64>,
    /// Whether those are the matches over some time, and not those that hold now.
    pub over_time: bool,
}

/// The answer to `why-not`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// When it held.
    #[serde(flatten)]
    pub moment: Moment,
    /// The conditions, in the order in which they are written.
    pub conditions: Vec<Step>,
    /// The number, from 1, of the first condition from which on no match is left.
    pub fails_at: Option<usize>,
    /// How often the rule has fired in the replay behind this answer.
    pub fired: u64,
    /// The clock when that began; none at the program's start.
    pub since: Option<String>,
}

impl History<'_> {
    /// Counts the matches of `rule`, condition by condition.
    pub fn why_not(&self, rule: &str) -> Result<Diagnosis, Unanswered> {
        let Survey { program, asked, mut moment, counts, fired: (fired, since), facts, .. } =
            self.survey(Question::Rule(rule), 0)?;
        let branches = || program.rules.iter().filter(|it| it.name == without_module(rule));
        let step = |(Asked { last, follows_time, .. }, matches): (&Asked, _)| {
            let own = branches().flat_map(|it| it.patterns()).filter(|it| last.holds(it.span));
            let named = own.map(|it| it.template).filter(|&id| program.template(id).is_named());
            let count =
                |id| (program.template(id).name.clone(), facts.get(&id).copied().unwrap_or(0));
            Step {
                condition: program.quote(*last),
                place: program.place(*last),
                facts: named.map(count).collect(),
                matches,
                over_time: *follows_time,
            }
        };
        moment.notes.extend(counts.iter().find_map(|count| count.clone().err()));
        let conditions: Vec<_> =
            asked.iter().zip(counts.into_iter().map(Result::ok)).map(step).collect();
        // What holds no more may have held when a later condition, which follows time, matched.
        let empty = conditions.iter().rev().take_while(|step| step.matches == Some(0)).count();
        let fails_at = (empty > 0).then(|| conditions.len() - empty + 1);
        if fails_at.is_none() && branches().any(|it| !it.limits.is_empty()) {
            moment.notes.push(
                "its `once-per` or `throttle` may keep it from firing for these matches".into(),
            );
        }
        if branches().any(|it| it.effects.unsteady_tests) {
            moment.notes.push("its tests read the clock, a global that changes, or `random`. These counts run them now, but the rule ran them only once, when its facts came".into());
        }
        Ok(Diagnosis { moment, conditions, fails_at, fired, since })
    }
}
