//! What members ask of each other about the mesh and its log.

use rete_protocol::MemberId;
use rete_protocol::state::{Command, Outcome, Profile};
use serde::{Deserialize, Serialize};

use crate::peer::net::rpc::{Lane, Message};

/// From a newcomer to any member: have me admitted. One with stored state names its mesh.
#[derive(Clone, Serialize, Deserialize)]
pub struct Join(pub Profile, pub Option<MemberId>);

impl Message for Join {
    type Reply = Outcome;
    const NAME: &str = "join";
}

/// To the leader: put this in the log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Propose(pub Command);

impl Message for Propose {
    type Reply = Outcome;
    const NAME: &str = "propose";

    fn lane(&self) -> Lane {
        if let Command::Feed(_) = self.0 { Lane::Input } else { Lane::Control }
    }
}

/// To the leader: which version has the mesh state reached?
#[derive(Clone, Serialize, Deserialize)]
pub struct Version;

impl Message for Version {
    type Reply = u64;
    const NAME: &str = "version";
}

/// Are you there?
#[derive(Clone, Serialize, Deserialize)]
pub struct Ping;

impl Message for Ping {
    type Reply = ();
    const NAME: &str = "ping";
}

/// Who has founded the mesh that you are in?
#[derive(Clone, Serialize, Deserialize)]
pub struct Founder;

impl Message for Founder {
    type Reply = Option<MemberId>;
    const NAME: &str = "founder";
}

/// From the leader: the mesh has forgotten you.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dismiss;

impl Message for Dismiss {
    type Reply = ();
    const NAME: &str = "dismiss";
}
