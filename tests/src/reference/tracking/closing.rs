//! Which members the windows of `tumble`, `hop` and `session` have.

use super::aggregate::Member;
use crate::reference::clock::Clock;
use crate::reference::conditions::Closing;
use crate::reference::value::{Value, distinct};
use crate::reference::work::spend;

/// A window of one group.
pub struct Window {
    pub group: Vec<Value>,
    pub start: i64,
    pub end: i64,
    /// The places of its members, in order of arrival.
    pub places: Vec<usize>,
}

/// Every window that has members and has not closed.
pub fn open(closing: Closing, members: &[Member]) -> Vec<Window> {
    let counted = || members.iter().enumerate().filter(|(_, member)| !member.ends.is_empty());
    let mut windows = Vec::new();
    for group in distinct(counted().map(|(_, member)| member.group())) {
        let own = || counted().filter(|(_, member)| member.group() == group);
        let mut ends = distinct(own().flat_map(|(_, member)| member.ends.iter().copied()));
        ends.sort_unstable();
        let runs: Vec<_> = match closing {
            Closing::Hop(_) => ends.chunks(1).collect(),
            Closing::Session { gap } => ends.chunk_by(|a, b| b - a < gap).collect(),
        };
        spend(2 * members.len() * (runs.len() + 1));
        for run in runs {
            let inside = own().filter(|(_, it)| it.ends.iter().any(|end| run.contains(end)));
            windows.push(Window {
                group: group.to_vec(),
                start: match closing {
                    Closing::Hop(layout) => layout.start(run[0]),
                    Closing::Session { gap } => run[0] - gap,
                },
                end: run[run.len() - 1],
                places: inside.map(|(place, _)| place).collect(),
            });
        }
    }
    windows
}

/// Puts the last member into those of its windows that still take matches. Gives false if it has
/// windows, and all have closed.
pub fn admit(
    closing: Closing,
    members: &mut [Member],
    closed: &[(Vec<Value>, i64)],
    clock: &Clock,
) -> bool {
    let last = members.len() - 1;
    let time = members[last].time.expect("a window holds events");
    let group = members[last].group().to_vec();
    let takes =
        |end| !clock.reached(end) || (clock.closes(end) && !closed.contains(&(group.clone(), end)));
    match closing {
        Closing::Hop(layout) => {
            let own = layout.around(time).filter(|&(start, end)| start <= time && time < end);
            let ends: Vec<_> = own.map(|(_, end)| end).collect();
            members[last].ends = ends.iter().copied().filter(|&end| takes(end)).collect();
            ends.is_empty() || !members[last].ends.is_empty()
        }
        Closing::Session { gap } => {
            members[last].ends = vec![time + gap];
            let sessions = open(closing, members);
            let taken = sessions.iter().any(|it| it.places.contains(&last) && takes(it.end))
                && (members[last].has_new_event || takes(time + gap));
            members[last].ends.retain(|_| taken);
            taken
        }
    }
}
