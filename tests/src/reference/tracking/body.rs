//! The conditions inside an `aggregate` or a `for`, and those before it.

use std::rc::Rc;

use crate::reference::conditions::Condition;
use crate::reference::functions::{Bindings, values};
use crate::reference::matching::{Match, View, find_from};
use crate::reference::value::{Name, Value, distinct};

/// The conditions before some place in a rule.
#[derive(Clone, Default)]
pub struct Earlier {
    /// If the place is inside a dependent operator, what comes before that.
    pub enclosing: Option<Rc<Earlier>>,
    pub conditions: Vec<Condition>,
    /// Those of their variables that matter at this place.
    pub variables: Vec<Name>,
}

impl Earlier {
    /// The start of a dependent operator's conditions.
    pub fn inside(enclosing: &Rc<Self>) -> Self {
        let variables = enclosing.variables.clone();
        Self { enclosing: Some(enclosing.clone()), conditions: Vec::new(), variables }
    }

    /// The values that their matches give to the variables.
    pub fn rows(&self, view: View) -> Vec<Vec<Value>> {
        let starts = starts(self.enclosing.as_deref(), view).into_iter();
        let matches = starts.flat_map(|start| find_from(start, &self.conditions, view).matches);
        distinct(matches.map(|matched| values(&matched.bindings, &self.variables)))
    }
}

fn starts(earlier: Option<&Earlier>, view: View) -> Vec<Match> {
    let Some(earlier) = earlier else { return vec![Match::default()] };
    let start = |row: Vec<Value>| {
        let bindings: Bindings = earlier.variables.iter().cloned().zip(row).collect();
        Match { bindings, ..Match::default() }
    };
    earlier.rows(view).into_iter().map(start).collect()
}

pub struct Body {
    /// One conjunction for each choice that its `or`s allow.
    pub branches: Vec<Vec<Condition>>,
    pub earlier: Rc<Earlier>,
    /// Whether it needs an earlier variable that it does not bind first. It is then matched for
    /// each row of all the earlier variables that it mentions, and otherwise by itself.
    pub dependent: bool,
}

impl Body {
    /// Every match, with the number of its branch.
    pub fn matches(&self, view: View, failed: &mut bool) -> Vec<(usize, Match)> {
        let mut matches = Vec::new();
        for start in starts(self.dependent.then_some(&*self.earlier), view) {
            for (branch, conditions) in self.branches.iter().enumerate() {
                let found = find_from(start.clone(), conditions, view);
                *failed |= !found.failures.is_empty();
                matches.extend(found.matches.into_iter().map(|matched| (branch, matched)));
            }
        }
        matches
    }
}
