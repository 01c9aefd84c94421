//! Meshes of real `rete-peer` processes on loopback.

mod mesh {
    mod brokers;
    mod browser;
    mod dashboard;
    mod delivery;
    mod deployed;
    mod failures;
    mod flights;
    mod functions;
    mod http;
    mod inspect;
    mod keys;
    mod leaving;
    mod membership;
    mod monitoring;
    mod moves;
    mod mqtt;
    mod open_run;
    mod openapi;
    mod outside;
    mod overview;
    mod reading;
    mod runs;
    mod sinks;
    mod stand_ins;
    mod storage;
    mod support;
    mod testnet;
    mod time;
    mod tokens;
    mod undelivered;
}
