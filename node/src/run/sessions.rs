//! What earlier runs have subscribed to under a `client-id`. MQTT has no way to ask the broker.

use crate::connect::Session;
use crate::failure::tell;
use crate::home::Home;

const FOLDER: &str = "sessions";

/// Where a session's file is kept and its name there, if it has one.
fn place(session: &Session) -> Option<(Home, String)> {
    Some((Home::find().ok().filter(|_| session.is_named())?, format!("{:016x}", session.key())))
}

/// Tells a session what the last run under its name has left.
pub(super) fn recall(session: &mut Session) {
    let read = |(home, name): (Home, String)| std::fs::read(home.path(FOLDER).join(name)).ok();
    let saved = place(session).and_then(read).unwrap_or_default();
    session.inherit(serde_json::from_slice(&saved).unwrap_or_default());
}

/// Notes what the broker has accepted, for the next run.
pub(super) fn remember(session: &Session) {
    let Some((home, name)) = place(session) else { return };
    let write = || {
        let topic_filters = serde_json::to_vec(&session.topic_filters())?;
        anyhow::Ok(std::fs::write(home.folder(FOLDER)?.join(&name), topic_filters)?)
    };
    if let Err(error) = write() {
        tell(format_args!(
            "warning: cannot write {}: {error:#}; a later run will not unsubscribe from these topics",
            home.path(FOLDER).join(&name).display()
        ));
    }
}
