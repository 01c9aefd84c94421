//! Meshes of real `rete-peer` processes on loopback.

mod mesh {
    mod brokers;
    mod browser;
    mod capacity;
    mod dashboard;
    mod decisions;
    mod defaults;
    mod delivery;
    mod deployed;
    mod envelopes;
    mod failures;
    mod flights;
    mod functions;
    mod http;
    mod inspect;
    mod kafka;
    mod keys;
    mod leaving;
    mod losses;
    mod membership;
    mod monitoring;
    mod moves;
    mod mqtt;
    mod open_run;
    mod openapi;
    mod outside;
    mod overview;
    mod reading;
    mod redeploying;
    mod requests;
    mod runaways;
    mod runs;
    mod sinks;
    mod sleeping;
    mod stand_ins;
    mod stopping;
    mod storage;
    mod support;
    mod testnet;
    mod time;
    mod tokens;
    mod undelivered;
    mod upgrading;
}
