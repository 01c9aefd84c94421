//! Which keys let a peer in: the current one lets anyone in, and a former one only a member.

use std::collections::BTreeSet;

use rete_protocol::MemberId;
use rete_protocol::state::Secret;
use serde::{Deserialize, Serialize};

use crate::secrets::MeshKey;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// The newest first. There is always one.
    keys: Vec<Secret>,
    /// Who may come with a former key. A connection proves an id, so no stranger can pass for one of them.
    members: BTreeSet<MemberId>,
    /// The one that this peer was started with. It may be too old to let anyone in.
    given: Secret,
}

impl Keyring {
    /// That of a mesh whose key has never changed.
    pub fn new(key: &MeshKey) -> Self {
        Self {
            keys: vec![Secret(key.bytes())],
            members: BTreeSet::new(),
            given: Secret(key.bytes()),
        }
    }

    /// Itself for a peer that starts with `key`, if that is or was the mesh's.
    pub fn resume(self, key: &MeshKey) -> Option<Self> {
        let given = Secret(key.bytes());
        (self.given == given || self.keys.contains(&given)).then_some(Self { given, ..self })
    }

    /// The next one, unless the current key is not among `keys`: it is then newer than all of them.
    pub fn follow(&self, keys: &[Secret], members: BTreeSet<MemberId>) -> Option<Self> {
        keys.contains(&self.keys[0]).then(|| Self {
            keys: keys.to_vec(),
            members,
            given: self.given,
        })
    }

    pub fn current(&self) -> MeshKey {
        MeshKey::of(self.keys[0].0)
    }

    /// All, the newest first.
    pub fn keys(&self) -> impl Iterator<Item = MeshKey> {
        self.keys.iter().map(|it| MeshKey::of(it.0))
    }

    pub fn has_member(&self, id: MemberId) -> bool {
        self.members.contains(&id)
    }

    /// Whether a peer may connect that has shown `key`.
    pub fn admits(&self, id: MemberId, key: &MeshKey) -> bool {
        *key == self.current() || (self.has_member(id) && self.keys().any(|it| it == *key))
    }
}
