//! Meshes of real `rete-peer` processes on loopback.

mod mesh {
    mod delivery;
    mod deployed;
    mod failures;
    mod flights;
    mod functions;
    mod http;
    mod keys;
    mod leaving;
    mod membership;
    mod moves;
    mod open_run;
    mod runs;
    mod storage;
    mod support;
    mod testnet;
    mod tokens;
}
