//! Specs that were stored in format version 1.
//!
//! Saved actors fit only the plan that they were saved under. Version 1 planned a program that calls
//! `halt` like any other, and built other nodes for some negations, runs and aggregates. So a program
//! keeps that plan until it is next deployed, which carries its state over.

use rete_value::time::SECOND;
use serde::{Deserialize, Serialize};

use super::Spec;

/// The format version of a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(u8);

impl Default for Version {
    fn default() -> Self {
        Self(2)
    }
}

impl Version {
    /// That of a stored spec which names none.
    pub(crate) fn first() -> Self {
        Self(1)
    }

    /// Whether the plan must be the one that version 1 made.
    pub(crate) fn keeps_first_plan(self) -> bool {
        self == Self::first()
    }
}

impl Spec {
    /// Itself as the next deployment takes it. Version 1 stored its default of `idle` like a choice.
    pub fn remembered(self) -> Self {
        let has_old_default = self.version == Version::first() && self.idle == Some(5 * SECOND);
        let idle = self.idle.filter(|_| !has_old_default);
        Self { idle, auto_idle: self.auto_idle || has_old_default, ..self }
    }
}
