//! `rete-peer`: one member of a mesh.
//!
//! A peer is a stack of parts. Each owns its state, calls only those below it, and talks to its like on other
//! peers by messages that it declares and serves itself. From the top:
//!
//! | module | job |
//! | --- | --- |
//! | `process` | a peer as a process: its ports, threads and signals |
//! | `data_dir`, `discovery` | which of its user's folders it takes, by the mesh that it is sent to |
//! | `roaming` | following its machine to another network |
//! | `running`, `leaving` | putting the parts together, and going with nothing lost |
//! | `http` | what clients see |
//! | `addresses`, `access` | where it can be reached, and the key and token that this takes |
//! | `balancing` | the leader's readings of the load, and the moves that follow |
//! | `monitor` | what operators see: the status, events, the overview and metrics |
//! | `connectors` | the subscriptions and sinks of deployed programs |
//! | `jobs` | taking input in; running the actors that are here, moving them and checkpointing them |
//! | `store` | the feeds and checkpoints that lie beside the log |
//! | `cluster` | the log and its leader; joining, heartbeats and failure detection |
//! | `raft` | openraft's storage and network |
//! | `storage` | the data folder |
//! | `net` | libp2p, the streams to each peer, and the calls over them |
//!
//! Tasks on one or two tokio threads do all the talking. Rules are compiled and matched on other threads,
//! so no program can delay a heartbeat.

mod access;
mod addresses;
mod balancing;
mod cluster;
mod connectors;
mod data_dir;
mod discovery;
mod http;
mod jobs;
mod leaving;
mod lock;
mod monitor;
mod net;
mod options;
mod process;
mod raft;
mod roaming;
mod running;
mod setup;
mod storage;
mod store;

pub use http::HttpServer;
pub use jobs::target::Target;
pub use net::transport::{Duplex, Gossip, Network, Transport};
pub use options::{LogFormat, Options};
pub use process::run;
pub use running::Running;
pub use setup::{InputSetup, OutputSetup, Setup};
pub use storage::Folder;
