//! The result of a change of rules.

use std::sync::Arc;

use super::compare::Comparison;
use super::summary::Summary;
use crate::actor::{Actor, Frontier};
use crate::plan::Plan;

/// The state of a program under its new rules.
#[derive(Clone, Debug)]
pub struct Carried {
    /// What [`Actor::restore`] takes, by the ids of the new plan's actors.
    pub parts: Vec<Vec<u8>>,
    /// A few lines for the user on what was kept, and on what was dropped and why.
    pub summary: String,
    /// Whether anything was dropped: facts, values, open windows, timers or partial matches.
    pub loses: bool,
    /// How far all of them have come.
    pub frontier: Frontier,
}

impl Carried {
    /// It has no parts yet.
    pub(super) fn of(summary: &Summary, frontier: Frontier) -> Self {
        Self { parts: Vec::new(), summary: summary.to_string(), loses: summary.loses(), frontier }
    }

    /// For a program that has not had its first step.
    pub(super) fn anew(comparison: &Comparison, new: &Arc<Plan>) -> Self {
        let parts = new.actors().iter().map(|actor| Actor::new(new, actor.id).save()).collect();
        Self { parts, ..Self::of(&Summary::new(comparison), Frontier::default()) }
    }
}
