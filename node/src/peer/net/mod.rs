//! How bytes get to other peers. Nothing here knows what a member or a program is.

pub mod control;
pub mod data;
pub mod stream;
pub mod swarm;
