//! What lies behind a fact, as a graph that lives only as long as some fact in memory leads to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rete_program::{Program, RuleId, TemplateId};
use rete_value::Value;
use rete_value::diagnostic::excerpt;
use rete_value::time::Stamp;

/// How many causes deep an explanation goes.
pub const MAX_DEPTH: u32 = 24;
/// A chain that has grown this long is cut back to [`MAX_DEPTH`], copying at most so many causes.
const CUT_AT: u32 = 4 * MAX_DEPTH;
const MAX_COPIES: usize = 2000;

#[derive(Clone)]
pub enum Origin {
    /// It came as input, or from `deffacts`.
    Given,
    /// It was there before the replay began.
    Unknown,
    /// It lies too deep.
    Cut,
    Made(Arc<Cause>),
}

/// One fact of a match.
#[derive(Clone)]
pub struct Premise {
    pub template: TemplateId,
    pub row: Vec<Value>,
    pub origin: Origin,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Firing(RuleId),
    /// An `aggregate`, a `for` or an `on` over this many matches or events, of which so many are shown.
    Gathering {
        count: usize,
        shown: usize,
        is_complete: bool,
    },
    /// A partial match on its way to another actor.
    Partial,
}

pub struct Cause {
    pub shape: Shape,
    pub stamp: Stamp,
    pub premises: Vec<Premise>,
    depth: u32,
}

/// What the actors of one replay tell each other, and whoever asked.
#[derive(Default)]
pub struct Findings {
    /// The causes of the facts that are on their way between actors, by round and digest.
    pub sent: BTreeMap<(Stamp, u64), Arc<Cause>>,
    /// The text of each item of output, with the firing that printed it or the fact that it shows.
    pub items: Vec<(Stamp, String, Option<Premise>, Origin)>,
}

impl Cause {
    pub fn new(shape: Shape, stamp: Stamp, premises: Vec<Premise>) -> Arc<Self> {
        let depth = 1 + premises.iter().map(|it| it.origin.depth()).max().unwrap_or(0);
        Arc::new(Self { shape, stamp, premises, depth })
    }
}

impl Premise {
    /// The fact as it is written; for a hidden one, its condition and what that has gathered.
    pub fn show(&self, program: &Program) -> String {
        let template = program.template(self.template);
        if template.is_named() {
            return template.show(&self.row);
        }
        let condition = excerpt(program.quote(template.span));
        let Origin::Made(cause) = &self.origin else { return condition };
        let Shape::Gathering { count, shown, .. } = cause.shape else { return condition };
        let things = if template.name == "on" { "event(s)" } else { "match(es)" };
        let some = if shown < count { format!(", the last {shown} shown") } else { String::new() };
        let mut text = format!("{condition} over {count} {things}{some}");
        if template.name == "aggregate" {
            let values = Vec::from_iter(self.row.iter().map(excerpt));
            text += &format!(", giving {}", values.join(", "));
        }
        text
    }
}

impl Origin {
    fn depth(&self) -> u32 {
        if let Self::Made(cause) = self { cause.depth } else { 0 }
    }

    /// Lets go of the far end of a long chain, such as that of a counter.
    pub fn shorten(&mut self) {
        if self.depth() >= CUT_AT {
            *self = self.cut(MAX_DEPTH, &mut HashMap::new());
        }
    }

    fn cut(&self, depth: u32, copies: &mut HashMap<(*const Cause, u32), Self>) -> Self {
        let Self::Made(cause) = self else { return self.clone() };
        let key = (Arc::as_ptr(cause), depth);
        match copies.get(&key) {
            Some(copy) => return copy.clone(),
            None if cause.depth <= depth => return self.clone(),
            None if depth == 0 || copies.len() >= MAX_COPIES => return Self::Cut,
            None => {}
        }
        let copy =
            |it: &Premise| Premise { origin: it.origin.cut(depth - 1, copies), ..it.clone() };
        let premises = cause.premises.iter().map(copy).collect();
        let copy = Self::Made(Cause::new(cause.shape, cause.stamp, premises));
        copies.insert(key, copy.clone());
        copy
    }
}
