//! Puts the parts of a peer together, each on those before it.

use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::cluster::heartbeats::{self, News};
use super::cluster::{self, Cluster, joining, rejoining};
use super::http::HttpServer;
use super::jobs::{self, Jobs};
use super::monitor::Monitor;
use super::net::transport::Gossip;
use super::setup::Setup;
use super::{balancing, connectors, leaving, store};

/// A peer whose tasks are running.
pub struct Running {
    pub(super) cluster: Arc<Cluster>,
    jobs: Arc<Jobs>,
    pub(super) monitor: Monitor,
    pub(super) tasks: JoinSet<()>,
}

impl Running {
    /// Starts the tasks of a peer that is in no mesh yet, or only by its stored state.
    pub async fn start(setup: Setup, gossip: mpsc::Receiver<Gossip>) -> Result<Self> {
        let (cluster, mut tasks) = (Arc::new(Cluster::open(setup).await?), JoinSet::new());
        let store = store::start(&cluster, &mut tasks).await?;
        let jobs = jobs::start(&store, &mut tasks)?;
        let monitor = Monitor::start(&jobs, &mut tasks);
        cluster::start(&cluster, gossip, &mut tasks)?;
        let hosted = jobs.clone();
        let news = move || News {
            counters: hosted.counters(),
            outputs: hosted.outputs(),
            stalled: store.stalls.programs(),
        };
        tasks.spawn(heartbeats::publish(cluster.clone(), news));
        tasks.spawn(balancing::run(jobs.clone(), monitor.events.clone()));
        tasks.spawn(connectors::run(jobs.clone()));
        Ok(Self { cluster, jobs, monitor, tasks })
    }

    /// What clients can ask of this peer.
    pub fn server(&self) -> HttpServer {
        HttpServer::new(self.jobs.clone(), self.monitor.clone())
    }

    /// Rejoins the stored mesh, or else joins one through one of these addresses, or else founds one.
    pub async fn enter(&self, bootstrap: &[String]) -> Result<()> {
        let enter = async {
            match (self.cluster.state().founder, bootstrap) {
                (Some(_), _) => rejoining::rejoin(&self.cluster, bootstrap).await?,
                (None, []) => joining::found(&self.cluster).await?,
                (None, _) => joining::join(&self.cluster, bootstrap).await?,
            }
            anyhow::Ok(())
        };
        tokio::select! { biased; error = self.cluster.fatal_error() => return Err(error), entered = enter => entered? }
        self.cluster.membership.beat_now();
        Ok(())
    }

    /// Serves until `stop` or the mesh asks it to leave, and then until it has handed over its work.
    pub async fn serve(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let cluster = &self.cluster;
        let serving = async {
            tokio::select! {
                () = stop => {}
                () = cluster.until(|state| cluster.is_leaving(state)) => {}
                () = cluster.dismissal() => bail!(
                    "the mesh let this peer go while it did not answer; start it again to rejoin"
                ),
            }
            leaving::go(&self.jobs).await;
            Ok(())
        };
        tokio::select! {
            biased;
            error = cluster.fatal_error() => Err(error),
            result = serving => result,
            // Going on without one of them would leave a member that looks alive and does nothing.
            ended = self.tasks.join_next() => bail!("a task of this peer ended, which is a bug: {ended:?}"),
        }
    }
}
