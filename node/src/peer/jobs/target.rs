//! How a client names a program, and what it is told if that cannot serve it.

use std::sync::Arc;
use std::time::Duration;

use rete_protocol::state::{MeshState, Program, Stop};
use tokio::time::timeout;

use super::leases::LEASE;
use crate::api::{ApiError, suggestion};
use crate::peer::cluster::Cluster;
use crate::peer::store::Store;

/// How a client names a program.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A run, by the random number that its client chose.
    Run(u64),
    /// A deployed program, by its name.
    Deployed(&'a str),
}

impl Target<'_> {
    /// The program in this state of the mesh.
    pub(in crate::peer) fn find(self, state: &MeshState) -> Option<Arc<Program>> {
        match self {
            Self::Run(ticket) => state.program_of(ticket).filter(|it| !it.config.deployed).cloned(),
            Self::Deployed(name) => {
                state.program_named(name).filter(|it| it.config.deployed).cloned()
            }
        }
    }

    /// The same, after a look at the latest state if this peer's has none.
    pub(in crate::peer) async fn resolve(
        self,
        cluster: &Cluster,
    ) -> Result<Arc<Program>, ApiError> {
        if self.find(&cluster.state()).is_none() {
            cluster.catch_up().await.map_err(busy)?;
        }
        let state = cluster.state();
        self.find(&state).ok_or_else(|| self.unknown(&state))
    }

    fn unknown(self, state: &MeshState) -> ApiError {
        let Self::Deployed(name) = self else {
            return ApiError::Failed(format!(
                "the mesh has ended this run, as it heard nothing from its client for {} s; run it again",
                LEASE.as_secs()
            ));
        };
        let configs = state.programs.values().map(|it| &it.config).filter(|it| it.deployed);
        let hint = suggestion(name, configs.map(|config| config.name.as_str()));
        ApiError::Unknown(format!(
            "no program named `{name}` is deployed{hint} (`rete status` lists them)"
        ))
    }
}

/// What a client is told of a program that has stopped.
pub fn stopped(program: &Program, stop: &Stop) -> ApiError {
    let message = format!("program `{}` has stopped: {}", program.config.name, stop.reason);
    if stop.by_rules { ApiError::Input(message) } else { ApiError::Failed(message) }
}

/// For what may work later.
pub fn busy(error: anyhow::Error) -> ApiError {
    ApiError::Busy(format!("{error:#}"))
}

/// Gives up in time for the client to hear why.
pub async fn within<T>(
    store: &Store,
    limit: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = || store.blocker().unwrap_or_else(|| "the mesh is slow to answer".into());
    timeout(limit, work).await.unwrap_or_else(|_| Err(ApiError::Busy(late())))
}
