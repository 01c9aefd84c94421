//! A program's sinks: each reads the output like any other reader, from where the log says it was.

use rete_protocol::state::Progress;
use rete_rules::Report;
use tokio::time::sleep;

use super::{Holding, identity, key};
use crate::connect::{Courier, Letter, Route};
use crate::output::{self, FactsOf};
use crate::peer::api::{Cursor, Reading, Trouble, Wanted};
use crate::peer::{Door, TICK, Target};

/// Delivers until the program has stopped and all its output has arrived.
pub(super) async fn serve(holding: &Holding, route: &Route) {
    let Holding { peer, program, settings, .. } = holding;
    let progress = program.connectors.states.get(&key(route, true)).map(|state| state.progress);
    let Some(Progress::Sink { mut position, mut missed }) = progress else { return };
    let (id, door) = (program.epoch.program, Door(peer.clone()));
    let mut courier = Courier::new(route, &settings.tls, identity(&peer.state(), id));
    let facts = FactsOf::new(route.template.as_deref().unwrap_or_default());
    let mut tries = 0;
    loop {
        holding.note(route, true, None, Some(Progress::Sink { position, missed }));
        let mut reading = Reading::new(Cursor::after_item(position), Wanted::All);
        reading.tries = tries;
        let excerpt = match door.reports(Target::Deployed(&program.order.name), reading).await {
            Ok(answer) if answer.program == id => answer.excerpt,
            Ok(_) | Err(Trouble::Unknown(_)) => return,
            Err(_) => {
                tries += 1;
                sleep(TICK * tries.min(40)).await;
                continue;
            }
        };
        if excerpt.start.items > position {
            let name = &program.order.name;
            let (from, to) = (position + 1, excerpt.start.items);
            tracing::warn!(
                "program `{name}`, {route}: the items from {from} to {to} are no longer kept"
            );
            (missed, position) = (missed + to - position, to);
        }
        let reports: Vec<_> = excerpt.reports.iter().flat_map(|it| Report::decode(it)).collect();
        let due =
            reports.iter().flat_map(output::items).filter(|it| it.id > position && facts.has(it));
        let letters: Vec<_> = due.map(|item| Letter::from(&item)).collect();
        let note = |outcome: Result<&[Letter], _>| {
            let last = outcome.as_ref().ok().and_then(|arrived| arrived.last());
            position = last.map_or(position, |letter| letter.id);
            holding.note(route, true, outcome.err(), Some(Progress::Sink { position, missed }));
        };
        courier.deliver(&letters, note).await;
        (position, tries) = (position.max(excerpt.end.items), 0);
        if reports.iter().any(|report| report.ending.is_some()) {
            return holding.note(route, true, None, Some(Progress::Sink { position, missed }));
        }
    }
}
