//! A run as bytes, and under other rules.

use std::borrow::Cow;

use rete_dataflow::{Actor, Plan, Spec, Stage, Target, carry_over_and_fill};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::past::{Parts, Past, save};
use super::{Output, Rules, Run};

/// How the bytes begin. The version of their format follows, then a hash of the rest, and then CBOR.
const MAGIC: &[u8] = b"rete run";
const VERSION: u8 = 1;

/// Why a run has not been restored, or has kept its rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// The bytes are not what [`Run::save`] gave, or a later release gave them.
    #[error("{0}")]
    Unreadable(String),
    /// The other rules would lose some of its state, as the summary says.
    #[error("the change would lose something, so nothing is changed:\n{0}")]
    Lossy(String),
    /// Its state cannot be carried over at all.
    #[error("{0}")]
    Refused(String),
}

/// Whether a change of rules may drop facts, values, open windows, timers or partial matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Losses {
    /// Such a change is an error.
    Refuse,
    /// It goes ahead, as with `rete deploy --force`.
    Accept,
}

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    spec: Cow<'a, Spec>,
    actors: Vec<ByteBuf>,
    stage: Stage,
    output: Vec<(u64, Output)>,
    last_id: u64,
    ended: bool,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("writing to memory does not fail");
    bytes
}

fn decode(bytes: &[u8]) -> Result<Saved<'static>, String> {
    let (&version, rest) = bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first)
        .ok_or("these bytes are no saved run")?;
    if version != VERSION {
        return Err(format!(
            "the run was saved in format {version}, by a later release; upgrade to read it"
        ));
    }
    let whole = rest.split_first_chunk().filter(|(hash, body)| blake3::hash(body) == **hash);
    let (_, body): (&[u8; 32], _) =
        whole.ok_or("the saved run is cut short or damaged; use another copy")?;
    ciborium::from_reader(body).map_err(|error| format!("the saved run cannot be read: {error}"))
}

impl Run {
    /// Its whole state, with its rules and the output that has not been taken, but without its history.
    pub fn save(&mut self) -> Vec<u8> {
        self.save_with(&[])
    }

    /// The same for a binding that holds some `earlier` output.
    #[doc(hidden)]
    pub fn save_with(&mut self, earlier: &[(u64, Output)]) -> Vec<u8> {
        self.send();
        let body = encode(&Saved {
            spec: Cow::Borrowed(self.plan.spec()),
            actors: save(&self.actors).into_iter().map(ByteBuf::from).collect(),
            stage: self.feed.stage,
            output: [earlier, &self.output].concat(),
            last_id: self.last_id,
            ended: self.ended,
        });
        [MAGIC, &[VERSION], blake3::hash(&body).as_bytes(), &body].concat()
    }

    /// Goes on under other `rules`, as a deployed program does: facts stay, and so does the state of unchanged
    /// rules. New windows are filled from the history. Gives a summary of what was kept.
    pub fn change_rules(&mut self, rules: &Rules, losses: Losses) -> Result<String, StateError> {
        self.catch_up();
        self.check_open().map_err(|error| StateError::Refused(error.to_string()))?;
        let now = save(&self.actors);
        let (history, parts) =
            (self.past.history(&self.plan, &now), Vec::from_iter(now.iter().map(Vec::as_slice)));
        let carried =
            carry_over_and_fill(&[history], &parts, &rules.plan).map_err(StateError::Refused)?;
        if carried.loses && losses == Losses::Refuse {
            return Err(StateError::Lossy(carried.summary));
        }
        self.go_on_from(rules, carried.parts)?;
        self.send();
        Ok(carried.summary)
    }

    fn go_on_from(&mut self, rules: &Rules, parts: Parts) -> Result<(), StateError> {
        let actors =
            parts.iter().map(|part| Actor::restore(&rules.plan, part)).collect::<Result<_, _>>();
        self.install(actors.map_err(|error| StateError::Unreadable(error.to_string()))?);
        (self.plan, self.past) = (rules.plan.clone(), Past::new(rules.history, parts));
        Ok(())
    }
}

impl Rules {
    /// The run that [`Run::save`] gave these bytes for. If it had other rules, they are changed to these, unless
    /// that would lose something.
    pub fn restore(&self, bytes: &[u8]) -> Result<Run, StateError> {
        let Saved { spec, actors, stage, output, last_id, ended } =
            decode(bytes).map_err(StateError::Unreadable)?;
        let is_same = encode(&spec) == encode(self.plan.spec());
        let mut old = self.clone();
        if !is_same {
            let program = self.plan.compile(&spec, None).map_err(|error| {
                StateError::Refused(format!(
                    "the rules of the saved run need the functions that they had:\n{error}"
                ))
            })?;
            old.plan = Plan::of(program, &spec, Target { parallelism: 1 });
        }
        let mut run = Run::new(&old, stage);
        run.go_on_from(&old, actors.into_iter().map(ByteBuf::into_vec).collect())?;
        (run.output, run.last_id, run.ended) = (output, last_id, ended);
        if !is_same {
            run.change_rules(self, Losses::Refuse)?;
        }
        Ok(run)
    }
}
