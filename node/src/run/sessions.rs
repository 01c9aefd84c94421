//! What earlier runs have subscribed to under a `client-id`. MQTT has no way to ask the broker.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::connect::Session;
use crate::failure::tell;

fn path(session: &Session) -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
    session.is_named().then(|| state.join(format!("rete/sessions/{:016x}", session.key())))
}

/// Tells a session what the last run under its name has left.
pub(super) fn recall(session: &mut Session) {
    let saved = path(session).and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    session.inherit(serde_json::from_slice(&saved).unwrap_or_default());
}

/// Notes what the broker has accepted, for the next run.
pub(super) fn remember(session: &Session) {
    let Some(path) = path(session) else { return };
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
        std::fs::write(&path, serde_json::to_vec(&session.interests())?)
    };
    if let Err(error) = write() {
        tell(format_args!(
            "warning: cannot write {}: {error}; a later run will not unsubscribe from these topics",
            path.display()
        ));
    }
}
